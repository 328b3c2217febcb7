//! The `MUSTER_*` variables that say where the servers are, and how to be let in.

use std::{env, path::Path};

use super::ConnectError;
use crate::net::{ClientTls, Credentials, Dialer, InvalidAddress, ServerUrl, Servers};

/// Gives a variable's value, if it has one.
pub(super) type Lookup<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

/// A value that is not Unicode is kept, to fail where it is used: ignoring it would mean a default that nobody chose.
pub(crate) fn variable_value(name: &str) -> Option<String> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

/// Where some servers are: given in code, or else left to a variable.
#[derive(Default)]
pub(crate) struct Urls(pub(crate) Option<Result<Vec<ServerUrl>, InvalidAddress>>);

/// The three places that a list of servers can come from.
pub(super) struct UrlSetting {
    in_code: &'static str,
    variable: &'static str,
    default: &'static str,
}

impl UrlSetting {
    pub(super) const REGISTRY: Self = Self {
        in_code: "the registry's URL",
        variable: "MUSTER_REGISTRY_URL",
        default: "http://localhost:8761",
    };
    pub(super) const CONFIG: Self = Self {
        in_code: "the config server's URL",
        variable: "MUSTER_CONFIG_URL",
        default: "http://localhost:8888",
    };
}

impl Urls {
    pub(super) fn resolve(
        self,
        UrlSetting { in_code, variable, default }: UrlSetting,
        lookup: Lookup<'_>,
        credentials: Option<&Credentials>,
        dialer: &Dialer,
    ) -> Result<Servers, ConnectError> {
        let (setting, urls) = match self.0 {
            Some(given) => (in_code, given),
            None => {
                (variable, ServerUrl::parse_list(lookup(variable).as_deref().unwrap_or(default)))
            }
        };
        let urls = urls.map_err(|error| ConnectError::setting(setting, error))?;
        Servers::new(urls.into_iter().map(|url| url.or_credentials(credentials)), dialer)
            .ok_or_else(|| ConnectError::setting(setting, "it lists no server"))
    }
}

impl Credentials {
    /// `MUSTER_TOKEN`, or else `MUSTER_USER` with `MUSTER_PASSWORD`.
    pub fn from_env() -> Result<Option<Self>, ConnectError> {
        credentials(&variable_value)
    }
}

pub(super) fn credentials(lookup: Lookup<'_>) -> Result<Option<Credentials>, ConnectError> {
    match ["MUSTER_TOKEN", "MUSTER_USER", "MUSTER_PASSWORD"].map(lookup) {
        [Some(token), ..] => Credentials::bearer(&token)
            .map(Some)
            .map_err(|_| ConnectError::setting("MUSTER_TOKEN", "it holds a control character")),
        [None, Some(user), Some(password)] => Ok(Some(Credentials::basic(&user, &password))),
        [None, None, None] => Ok(None),
        [None, ..] => Err(half_given("MUSTER_USER and MUSTER_PASSWORD")),
    }
}

impl ClientTls {
    /// Trusts `MUSTER_CLIENT_TLS_CA`, and shows `MUSTER_CLIENT_TLS_CERT` with `MUSTER_CLIENT_TLS_KEY`, as far as they
    /// are set. A [`Muster`](super::Muster) does this by itself; call it for a client or a lock backend built alone.
    pub fn from_env() -> Result<Self, ConnectError> {
        client_tls(&variable_value)
    }
}

pub(super) fn client_tls(lookup: Lookup<'_>) -> Result<ClientTls, ConnectError> {
    let [ca, chain, key] =
        ["MUSTER_CLIENT_TLS_CA", "MUSTER_CLIENT_TLS_CERT", "MUSTER_CLIENT_TLS_KEY"].map(lookup);
    if chain.is_some() != key.is_some() {
        return Err(half_given("MUSTER_CLIENT_TLS_CERT and MUSTER_CLIENT_TLS_KEY"));
    }
    let [ca, chain, key] = [&ca, &chain, &key].map(|file| file.as_deref().map(Path::new));
    ClientTls::new(ca, chain.zip(key))
        .map_err(|error| ConnectError::setting("MUSTER_CLIENT_TLS_*", error))
}

fn half_given(pair: &'static str) -> ConnectError {
    ConnectError::setting(pair, "set both or neither")
}
