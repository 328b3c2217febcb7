//! Follows the settings file for changes to `users` and `oidc.groups`, so that neither needs a restart.

use std::{io::ErrorKind, path::PathBuf, sync::Arc, time::Duration};

use anyhow::bail;
use muster_properties::saved::{self, Stamp};
use muster_proto::journal::{Problem, Severity};
use serde_json::Value;
use tokio::{task::spawn_blocking, time::sleep};

use crate::{Journal, Overrides, ServerSettings, access::Authenticator};

const INTERVAL: Duration = Duration::from_millis(500);
const RELOADED: [&str; 2] = ["users", "oidc.groups"];

pub(crate) struct Reloader {
    file: PathBuf,
    settings: ServerSettings,
    authenticator: Arc<Authenticator>,
    /// Those of [`RELOADED`] that the file has had.
    listed: Vec<&'static str>,
    /// All else that it had when it was first read.
    rest: Option<Overrides>,
}

impl Reloader {
    /// `None` if the server has no settings file.
    pub(crate) fn new(
        settings: &ServerSettings,
        authenticator: &Arc<Authenticator>,
    ) -> Option<Self> {
        Some(Self {
            file: settings.settings_file.clone()?,
            settings: settings.clone(),
            authenticator: authenticator.clone(),
            listed: Vec::new(),
            rest: None,
        })
    }

    /// A file that cannot be used changes nothing, and is a problem of the server at `url` until it is mended.
    pub(crate) async fn run(mut self, journal: Journal, url: String) {
        let mut last_seen = None;
        loop {
            let (file, seen) = (self.file.clone(), last_seen);
            let look = spawn_blocking(move || {
                let stamp = Stamp::of(&file);
                let read = match seen {
                    // The server has only just started from it, so it is whole.
                    None => Some(std::fs::read(&file)),
                    Some(seen) => (seen != stamp).then(|| saved::read(&file)),
                };
                let is_unfinished = |error: &std::io::Error| error.kind() == ErrorKind::WouldBlock;
                read.filter(|read| !read.as_ref().is_err_and(is_unfinished)).map(|it| (stamp, it))
            });
            if let Ok(Some((stamp, bytes))) = look.await {
                last_seen = Some(stamp);
                let outcome = bytes.map_err(Into::into).and_then(|bytes| self.apply(&bytes));
                let problem = outcome.err().map(|error| {
                    let file = self.file.display();
                    let cause = format!("keeps its users, since {file} cannot be used: {error:#}");
                    tracing::error!("the server {cause}");
                    let cause = format!("The server at {url} {cause}");
                    Problem::new(Severity::Warning, "settings_invalid", &url, cause)
                        .at_instance(&url)
                });
                journal.raise("settings", problem.into_iter().collect());
            }
            sleep(INTERVAL).await;
        }
    }

    fn apply(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        let (mut rest, mut lists, mut listed) =
            (Overrides::default(), Overrides::default(), Vec::new());
        rest.add_bytes(&self.file, bytes)?;
        for path in RELOADED {
            match rest.take(path).filter(|list| *list != Value::Null) {
                Some(list) => {
                    lists.set(path, list);
                    listed.push(path);
                }
                // An empty file or a misspelt key would otherwise lock the whole fleet out.
                None if self.listed.contains(&path) => {
                    bail!("`{path}` is gone; to empty it, write `[]`")
                }
                None => {}
            }
        }
        let (read, mut settings) = (lists.into_server_settings()?, self.settings.clone());
        if listed.contains(&"users") {
            settings.users = read.users;
        }
        if listed.contains(&"oidc.groups") {
            settings.oidc.groups = read.oidc.groups;
        }
        if self.authenticator.reload(settings.members()?)? {
            tracing::info!(file = %self.file.display(), "reloaded the users and groups");
        }
        if *self.rest.get_or_insert_with(|| rest.clone()) != rest {
            tracing::warn!(
                "changes to settings other than `users` and `oidc.groups` need a restart"
            );
        }
        self.listed = listed;
        Ok(())
    }
}
