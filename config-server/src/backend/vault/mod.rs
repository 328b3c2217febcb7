//! Vault's key-value engine, with secrets named as Spring Cloud Config names them.

mod client;
mod login;
mod references;
mod values;

use std::{iter::zip, time::Duration};

use anyhow::ensure;
use futures_util::future::try_join_all;
use http::{HeaderValue, StatusCode};
use muster_net::HttpLink;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

use self::{
    client::{Client, Reply, SEAL_STATUS},
    login::{Credentials, LOOKUP_SELF, Login},
};
use super::{Backend, Outcomes, Trouble, highest_first};
use crate::{
    cipher::Cipher,
    environment::PropertySource,
    error::{Fault, ReadError},
    selector::Selector,
    settings::{VaultLogin, VaultSettings},
};

/// How many secrets are read at once.
const CONNECTIONS: usize = 16;
const DEFAULT_PROFILE: &str = "default";

pub(crate) struct Vault {
    client: Client,
    settings: VaultSettings,
    /// `None` if each client brings its own token.
    method: Option<VaultLogin>,
    location: String,
    /// The engine's part of the API's path, up to a secret's name.
    engine: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    /// Where the secret is in the engine.
    path: String,
    /// How much of that is the settings' `path`, and then the application's name, unless the secret is shared.
    name_start: usize,
    application_end: Option<usize>,
    /// Being a part of the key, it keeps what one client has read from all others.
    client_token: Option<HeaderValue>,
}

#[derive(Default)]
pub(crate) struct Session {
    links: Vec<HttpLink>,
    credentials: Credentials,
}

/// A secret's fields as a JSON object, if the secret exists.
type Entry = Option<Box<str>>;

impl Vault {
    pub(crate) fn new(mut settings: VaultSettings, cipher: &Cipher) -> anyhow::Result<Self> {
        ensure!(matches!(settings.kv_version, 1 | 2), "`kv_version` must be 1 or 2");
        ensure!(!settings.profile_separator.is_empty(), "`profile_separator` must not be empty");
        for secret in [&mut settings.token, &mut settings.role_id, &mut settings.secret_id] {
            secret.take_if(|secret| secret.expose().trim().is_empty());
            cipher.decrypt_setting(secret)?;
        }
        settings.mount = settings.mount.trim().trim_matches('/').to_owned();
        ensure!(!settings.mount.is_empty(), "`mount` must not be empty");
        let folders = settings.path.trim().split('/').filter(|folder| !folder.is_empty());
        settings.path = folders.flat_map(|folder| [folder, "/"]).collect();
        let client = Client::new(&settings)?;
        let mount = &settings.mount;
        Ok(Self {
            method: login::method(&settings)?,
            location: format!("{}/v1/{mount}", client.url),
            engine: format!("{mount}/{}", if settings.kv_version == 2 { "data/" } else { "" }),
            client,
            settings,
        })
    }

    pub(crate) fn takes_client_tokens(&self) -> bool {
        self.method.is_none()
    }

    fn login(&self) -> Option<Login<'_>> {
        Some(Login { client: &self.client, settings: &self.settings, method: self.method? })
    }

    /// The token to read with for a selector, if it is not the server's. `Err` if there is none to read with: the server
    /// itself, which follows changes and answers operators, never uses a client's.
    fn client_token(&self, selector: &Selector) -> Result<Option<HeaderValue>, ()> {
        match self.method {
            Some(_) => Ok(None),
            None => selector.token().cloned().map(Some).ok_or(()),
        }
    }

    /// Gets each path with its client's token, or else the server's.
    async fn get_all(
        &self,
        session: &mut Session,
        paths: &[(String, Option<&HeaderValue>)],
    ) -> Result<Vec<Reply>, Trouble> {
        let own = session.credentials.token.as_ref().map(|token| &token.header);
        let shares = paths.chunks(paths.len().div_ceil(CONNECTIONS));
        session.links.resize_with(CONNECTIONS, || self.client.link());
        let gets = zip(&mut session.links, shares).map(|(link, share)| async move {
            let mut replies = Vec::with_capacity(share.len());
            for (path, token) in share {
                replies.push(self.client.get(link, path, token.or(own)).await?);
            }
            Ok(replies)
        });
        let replies = try_join_all(Vec::from_iter(gets)).await;
        // The other requests were cut short.
        let replies = replies.inspect_err(|_| session.links.clear())?;
        Ok(replies.into_iter().flatten().collect())
    }

    async fn get(&self, session: &mut Session, path: &str) -> Result<Reply, Trouble> {
        Ok(self.get_all(session, &[(path.to_owned(), None)]).await?.remove(0))
    }

    /// Checks that the server's token works, and logs in again if not. Says whether it did that.
    async fn verify(&self, login: &Login<'_>, session: &mut Session) -> Result<bool, Trouble> {
        // If every read needs the shared secret, that is the truest test. Not every token may look itself up.
        let VaultSettings { path, default_key, labels, .. } = &self.settings;
        let is_shared = !default_key.is_empty() && !labels;
        let probe = if is_shared {
            format!("{}{path}{default_key}", self.engine)
        } else {
            LOOKUP_SELF.into()
        };
        let mut reply = self.get(session, &probe).await?;
        let was_denied = reply.is_denied();
        if was_denied {
            login.log_in(&mut session.credentials).await?;
            reply = self.get(session, &probe).await?;
        }
        if reply.is_denied() && reply.notes().errors.is_some() {
            let complaint = reply.complaint();
            return Err(Trouble::Refusal(format!(
                "the server's token may not read {probe}: {complaint}"
            )));
        }
        _ = self.entry(&probe, &reply)?;
        Ok(was_denied)
    }

    fn entry(&self, path: &str, reply: &Reply) -> Result<Result<Entry, ReadError>, Trouble> {
        #[derive(Deserialize)]
        struct Data<T> {
            data: T,
        }

        if reply.status.is_success() {
            let fields = match self.settings.kv_version {
                2 if path != LOOKUP_SELF => reply.parse::<Data<Data<&RawValue>>>()?.data.data,
                _ => reply.parse::<Data<&RawValue>>()?.data,
            };
            return Ok(Ok(Some(fields.get()).filter(|it| it.starts_with('{')).map(Box::from)));
        }
        let notes = reply.notes();
        let is_vaults = notes.errors.is_some() || notes.request_id.is_some();
        let cannot = |why: &str| format!("cannot read {path} in Vault: {why}");
        let mistake = match reply.status {
            StatusCode::FORBIDDEN | StatusCode::NOT_FOUND if !is_vaults => {
                return Err(reply.foreign());
            }
            StatusCode::FORBIDDEN => {
                return Ok(Err(ReadError::Refused(cannot(&reply.complaint()))));
            }
            StatusCode::NOT_FOUND if notes.errors.is_some_and(|it| !it.is_empty()) => {
                reply.complaint()
            }
            StatusCode::NOT_FOUND
                if notes.warnings.iter().flatten().any(|it| it.contains("versioned K/V")) =>
            {
                "the engine has version 2, so set `kv_version: 2`".to_owned()
            }
            StatusCode::NOT_FOUND => return Ok(Ok(None)),
            _ => return Ok(Err(ReadError::unavailable(cannot(&reply.complaint())))),
        };
        // Spring takes these two for a secret that does not exist, and so serves nothing, in silence.
        match self.method {
            Some(_) => Err(Trouble::Outage(mistake)),
            None => Ok(Err(ReadError::unavailable(cannot(&mistake)))),
        }
    }
}

impl Backend for Vault {
    type Key = Key;
    type Entry = Entry;
    type Session = Session;

    fn location(&self) -> &str {
        &self.location
    }

    fn refresh_rate(&self) -> Option<Duration> {
        self.settings.refresh_rate
    }

    fn keys<'a>(&'a self, selector: &'a Selector) -> impl Iterator<Item = Key> {
        let VaultSettings { path, default_key, profile_separator: separator, .. } = &self.settings;
        let Ok(client_token) = self.client_token(selector) else { return Vec::new().into_iter() };
        let shared = Some(default_key.as_str()).filter(|key| !key.is_empty());
        let applications = highest_first(shared.into_iter().chain(selector.applications()));
        let label = selector.label().unwrap_or(&self.settings.default_label);
        let mut keys = Vec::new();
        for profile in highest_first([DEFAULT_PROFILE].into_iter().chain(selector.profiles())) {
            let ending = match profile {
                _ if self.settings.labels => format!("{separator}{profile}{separator}{label}"),
                DEFAULT_PROFILE => String::new(),
                _ => format!("{separator}{profile}"),
            };
            keys.extend(applications.iter().map(|&application| Key {
                path: format!("{path}{application}{ending}"),
                name_start: path.len(),
                application_end: (Some(application) != shared).then_some(application.len()),
                client_token: client_token.clone(),
            }));
        }
        keys.into_iter()
    }

    fn properties(&self, key: &Key, entry: &Entry) -> Result<PropertySource, ReadError> {
        let VaultSettings { mount, full_key_path, profile_separator, .. } = &self.settings;
        let own = &key.path[key.name_start..];
        let name =
            if *full_key_path { format!("vault:{mount}/{own}") } else { format!("vault:{own}") };
        let values = values::flatten(entry.as_deref().unwrap_or("{}")).map_err(|message| {
            Fault { commit: None, file: name.clone(), line: None, message: message.into() }
        })?;
        // With `-` as the separator, `pay` and the profile `api` lead to the secret of `pay-api`.
        let ends = own.match_indices(profile_separator.as_str()).map(|(end, _)| end);
        let longer =
            ends.chain([own.len()]).filter(|&end| key.application_end.is_some_and(|own| end > own));
        let namesakes = longer.map(|end| own[..end].to_owned()).filter(|name| !name.contains(','));
        let mut source = PropertySource::new(name, values).secret();
        source.namesakes = namesakes.collect();
        Ok(source)
    }

    async fn read(&self, session: &mut Session, keys: &[&Key]) -> Outcomes<Entry> {
        let login = self.login();
        if let Some(login) = &login {
            login.keep_alive(&mut session.credentials).await?;
        }
        let paths =
            keys.iter().map(|key| ([&*self.engine, &key.path].concat(), key.client_token.as_ref()));
        let paths = Vec::from_iter(paths);
        let mut replies = self.get_all(session, &paths).await?;
        // Vault answers alike for a token that has ended, and for one secret that its policy leaves out.
        if let Some(login) = &login
            && replies.iter().any(Reply::is_denied)
            && self.verify(login, session).await?
        {
            replies = self.get_all(session, &paths).await?;
        }
        zip(&paths, &replies).map(|((path, _), reply)| self.entry(path, reply)).collect()
    }

    async fn check(&self, session: &mut Session) -> Result<(), Trouble> {
        #[derive(Deserialize)]
        struct Seal {
            sealed: bool,
        }

        if let Some(login) = self.login() {
            login.keep_alive(&mut session.credentials).await?;
            return self.verify(&login, session).await.map(drop);
        }
        let Seal { sealed } = self.get(session, SEAL_STATUS).await?.parse()?;
        if sealed { Err(Trouble::Outage("Vault is sealed".into())) } else { Ok(()) }
    }

    fn renewal(session: &Session) -> Option<Instant> {
        session.credentials.token.as_ref()?.renew_at
    }
}
