//! The `MUSTER_*` variables that say where the servers are.

use muster_net::{Credentials, Dialer, InvalidAddress, Lookup, ServerUrl, Servers};

use super::ConnectError;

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
