//! Following a Spring server's files, and the config server that they import, after the start.

use std::{
    future::pending,
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use muster_net::Dialer;
use muster_properties::{Environment, Layer, Setting};
use muster_sdk::{
    config::{BoxError, ConfigFile, Snapshot, Source},
    telemetry::SpringTracing,
};

use super::{
    local::LocalFiles,
    remote::{Import, refuse_other_imports},
};
use crate::ServerSettings;

/// The config server may still be Spring's, which cannot be watched.
const POLL: Duration = Duration::from_secs(5);

/// Where a server's Spring settings came from.
#[derive(Clone, Debug)]
pub struct SpringOrigin {
    pub(super) file: PathBuf,
    pub(super) profiles: Vec<String>,
    /// The last answer of the config server, which is kept while that server is unreachable.
    pub(super) imported: Vec<Layer>,
    /// The settings that outrank the files.
    pub(super) higher: Box<ServerSettings>,
    pub(super) harmless: Vec<Setting>,
    pub(super) tracing: SpringTracing,
}

impl SpringOrigin {
    /// The file that `--spring-config` names.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// The harmless keys that were ignored at the start, if the server [claims](super::SpringFile::claim) keys and so
    /// logs these with its own.
    pub fn harmless(&self) -> &[Setting] {
        &self.harmless
    }

    /// What its keys said about traces at the start.
    pub fn tracing(&self) -> &SpringTracing {
        &self.tracing
    }

    /// All of the Spring server's keys, variables included, as they change.
    pub fn source(&self, dialer: Dialer) -> impl Source + use<> {
        SpringSource {
            origin: self.clone(),
            dialer,
            watched: Vec::new(),
            import: None,
            failing: false,
        }
    }
}

struct SpringSource {
    origin: SpringOrigin,
    dialer: Dialer,
    /// Used only to notice saves.
    watched: Vec<ConfigFile>,
    import: Option<Import>,
    failing: bool,
}

impl Source for SpringSource {
    fn name(&self) -> String {
        self.origin.file.display().to_string()
    }

    async fn load(&mut self) -> Result<Snapshot, BoxError> {
        let SpringOrigin { file, profiles, .. } = &self.origin;
        // The watches are set up before the final read, so that a save between the two is not missed.
        if let Ok(files) = LocalFiles::read(file, profiles).await {
            let watch = |path| ConfigFile::new(path).profiles(&files.profiles);
            self.watched = files.paths.iter().chain([file]).map(watch).collect();
        }
        for file in &mut self.watched {
            _ = file.load().await;
        }
        let files = LocalFiles::read(file, profiles).await?;
        refuse_other_imports(&files)?;
        self.import = Import::of(&files, &self.origin.higher)?;
        match &self.import {
            None => self.origin.imported.clear(),
            Some(import) => {
                if let Ok(layers) = import.fetch(&self.dialer).await {
                    self.origin.imported = layers;
                }
            }
        }
        Ok(Snapshot::new(files.layers(self.origin.imported.clone())))
    }

    async fn changed(&mut self) {
        let Self { origin, dialer, watched, import, failing } = self;
        let mut saves: FuturesUnordered<_> = watched.iter_mut().map(Source::changed).collect();
        let import_changed = async {
            let Some(import) = import else { return pending().await };
            let known = Environment::new(origin.imported.clone());
            loop {
                tokio::time::sleep(POLL).await;
                let fetched = import.fetch(dialer).await.map(Environment::new);
                let was_failing = std::mem::replace(failing, fetched.is_err());
                match fetched {
                    Ok(now) if !now.changed_keys(&known).is_empty() => return,
                    Err(error) if !was_failing => {
                        tracing::warn!("keeping the config server's last settings: {error:#}");
                    }
                    _ => {}
                }
            }
        };
        tokio::select! {
            Some(()) = saves.next() => {}
            () = import_changed => {}
        }
    }
}
