//! The values last applied, on disk, for a start while no server answers.

use std::{
    fs::{DirBuilder, File},
    io::{self, ErrorKind, Read, Write},
    path::{Path, PathBuf},
};

use muster_proto::config::{Environment, Selector};
use prost::Message;
use tokio::task::spawn_blocking;

use crate::net::Servers;

/// Opens the file, and holds the version of its format. A [`Stored`] follows.
const HEADER: &[u8] = b"muster config cache 1\n";

#[derive(Message)]
struct Stored {
    /// Where the values came from, so that an application pointed at other servers does not start from them.
    #[prost(string, repeated, tag = "1")]
    servers: Vec<String>,
    #[prost(message, optional, tag = "2")]
    environment: Option<Environment>,
}

/// Failures are logged and go no further: an application works without its cache.
pub(super) struct Cache {
    folder: PathBuf,
    path: PathBuf,
    servers: Vec<String>,
}

impl Cache {
    pub(super) fn new(folder: &Path, selector: &Selector, servers: &Servers) -> Self {
        let parts = [&selector.application, &selector.profiles.join(","), &selector.label];
        let parts =
            parts.map(|part| form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>());
        let servers = servers.links().iter().map(|link| link.url().address().to_string()).collect();
        Self {
            folder: folder.to_owned(),
            path: folder.join(format!("{}.cache", parts.join("@"))),
            servers,
        }
    }

    pub(super) async fn read(self) -> Option<Environment> {
        let reading = spawn_blocking(move || {
            let read = self.read_blocking().inspect_err(|error| {
                if error.kind() != ErrorKind::NotFound {
                    tracing::warn!(path = %self.path.display(), %error, "cannot use the cached configuration");
                }
            });
            read.ok()
        });
        reading.await.ok()?
    }

    pub(super) async fn write(self, environment: Environment) {
        let writing = spawn_blocking(move || {
            if let Err(error) = self.write_blocking(environment) {
                tracing::warn!(path = %self.path.display(), %error, "cannot cache the configuration");
            }
        });
        _ = writing.await;
    }

    fn read_blocking(&self) -> io::Result<Environment> {
        let mut file = File::open(&self.path)?;
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&file.metadata()?) & 0o022 != 0 {
            return Err(io::Error::other("users other than its owner can write to it"));
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let body = bytes
            .strip_prefix(HEADER)
            .ok_or_else(|| io::Error::other("its format is not one that this version reads"))?;
        match Stored::decode(body) {
            Ok(Stored { servers, environment: Some(environment) })
                if servers.iter().any(|server| self.servers.contains(server)) =>
            {
                Ok(environment)
            }
            Ok(Stored { environment: Some(_), .. }) => {
                Err(io::Error::other("it came from other servers"))
            }
            _ => Err(io::Error::other("it is damaged")),
        }
    }

    fn write_blocking(&self, environment: Environment) -> io::Result<()> {
        let mut folders = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
        folders.recursive(true).create(&self.folder)?;
        // A temporary file is created for its owner alone.
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(HEADER)?;
        file.write_all(
            &Stored { servers: self.servers.clone(), environment: Some(environment) }
                .encode_to_vec(),
        )?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        Ok(())
    }
}
