//! The settings that every server has, and the values that are derived from them.

use std::{
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use muster_net::{Credentials, Dialer, Listener, Secret, ServerUrl};
use muster_properties::Setting;
use serde::{Deserialize, Serialize};

use super::{ClientTlsSettings, TlsSettings};
use crate::{OidcSettings, SpringOrigin, User, access::Members};

/// The settings that every server has.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    /// `host:port`, a host or a port. The defaults are loopback and the server's usual port.
    pub listen: Option<String>,
    /// The URL at which others reach this server. By default it is worked out from `listen`.
    pub advertise: Option<ServerUrl>,
    /// Put before every HTTP path. gRPC stays at the root.
    pub path_prefix: String,
    /// Where the server keeps its data. The default is `muster/<binary>-<port>` in the user's data folder.
    pub data_dir: Option<PathBuf>,
    /// Registry nodes to register with.
    pub registry: Vec<ServerUrl>,
    /// The service name to register under. The default is the binary's name.
    pub name: Option<String>,
    /// With `password`, makes one administrator. The server also shows these credentials to its peers and its registry.
    pub user: Option<String>,
    /// The administrator's password.
    pub password: Option<Secret>,
    /// Another password that is accepted for the administrator, and never sent, while one replaces the other.
    pub second_password: Option<Secret>,
    /// Further users, each with its own grants.
    pub users: Vec<User>,
    /// An OpenID Connect provider whose tokens are accepted, and the grants of its groups.
    pub oidc: OidcSettings,
    /// Gives every grant to everyone.
    pub allow_anonymous: bool,
    /// TLS on the server's port.
    pub tls: TlsSettings,
    /// TLS on the connections that the server makes.
    pub client_tls: ClientTlsSettings,
    /// Bounds on what clients may use.
    pub limits: Limits,
    /// Keys of the Spring file, or prefixes of them, that must not stop the start although Muster has no equivalent.
    pub ignore_spring_keys: Vec<String>,
    /// The files that these settings were read from. They may hold secrets, so a server never serves them.
    #[serde(skip)]
    pub files: Vec<PathBuf>,
    /// The one of them that is followed for changes to `users` and `oidc.groups`.
    #[serde(skip)]
    pub settings_file: Option<PathBuf>,
    /// The Spring keys and variables that show a login, other than those in `ignore_spring_keys`.
    #[serde(skip)]
    pub login_keys: Vec<Setting>,
    /// What `--spring-config` read, for a server that goes on following it.
    #[serde(skip)]
    pub spring: Option<SpringOrigin>,
}

/// Bounds that every server has.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Connections past this many are closed at once.
    pub max_connections: usize,
    /// How long a client may take to send an HTTP body, or one gRPC message.
    #[serde(with = "humantime_serde")]
    pub body_timeout: Duration,
    /// How long a shutdown waits for requests under way.
    #[serde(with = "humantime_serde")]
    pub shutdown_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_connections: Listener::DEFAULT_MAX_CONNECTIONS,
            body_timeout: Duration::from_secs(10),
            shutdown_timeout: Duration::from_secs(10),
        }
    }
}

/// Reads `host:port`, a host, or a port on loopback.
pub(crate) fn socket_address(
    setting: &str,
    text: &str,
    default_port: u16,
) -> anyhow::Result<SocketAddr> {
    let text = text.trim();
    if let Ok(port) = text.parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let candidates = text.to_socket_addrs().or_else(|_| (text, default_port).to_socket_addrs());
    // IPv4 first, since `localhost` often resolves to both and clients are given 127.0.0.1.
    let address = candidates.ok().and_then(|candidates| candidates.min_by_key(SocketAddr::is_ipv6));
    address.with_context(|| {
        format!("{setting}: {text:?} is not an address; use the form 127.0.0.1:{default_port}")
    })
}

impl ServerSettings {
    /// The address in `listen`.
    pub fn listen_address(&self, default_port: u16) -> anyhow::Result<SocketAddr> {
        socket_address("listen", self.listen.as_deref().unwrap_or("127.0.0.1"), default_port)
    }

    /// The path prefix: empty, or like `/config`.
    pub fn prefix(&self) -> anyhow::Result<String> {
        let inner = self.path_prefix.trim().trim_matches('/');
        let plain = inner.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.~".contains(c));
        ensure!(plain, "path_prefix: use only letters, digits and / - _ . ~");
        Ok(if inner.is_empty() { String::new() } else { format!("/{inner}") })
    }

    /// Whether `ignore_spring_keys` covers a key.
    pub fn ignores(&self, setting: &Setting) -> bool {
        self.ignore_spring_keys.iter().any(|prefix| !prefix.is_empty() && setting.is_under(prefix))
    }

    /// Whether there is an administrator, a user or a provider. Without any, only listening on loopback guards a server.
    pub fn has_credentials(&self) -> bool {
        self.user.is_some() || !self.users.is_empty() || self.oidc.issuer.is_some()
    }

    /// Notes that these settings were read from `file`, which the server then follows, and never serves.
    pub fn read_from(&mut self, file: Option<&Path>) {
        self.settings_file = file.map(Path::to_owned);
        self.files.extend(self.settings_file.clone());
    }

    /// The administrator's name and password.
    fn administrator(&self) -> anyhow::Result<Option<(&str, &Secret)>> {
        match (&self.user, &self.password) {
            (Some(user), Some(password)) => Ok(Some((user, password))),
            (None, None) => Ok(None),
            _ => bail!("set both user and password (MUSTER_USER and MUSTER_PASSWORD), or neither"),
        }
    }

    /// The administrator, if there is one, and then the entries of `users`.
    fn all_users(&self) -> anyhow::Result<Vec<User>> {
        let administrator = self.administrator()?.map(|(name, password)| User {
            name: name.to_owned(),
            password: Some(password.clone()),
            second_password: self.second_password.clone(),
            admin: true,
            ..User::default()
        });
        Ok(administrator.into_iter().chain(self.users.iter().cloned()).collect())
    }

    pub(crate) fn members(&self) -> anyhow::Result<Members> {
        let asks_for_certificates = self.tls.client_authorities().is_some();
        ensure!(
            asks_for_certificates || self.users.iter().all(|user| user.certificate.is_empty()),
            "a user's `certificate` needs tls.client_ca, or no client is asked for one"
        );
        Ok(Members {
            users: self.all_users()?,
            groups: self.oidc.issuer.is_some().then(|| self.oidc.groups.clone()),
            allow_anonymous: self.allow_anonymous,
        })
    }

    /// Opens connections to the OpenID Connect provider. It is seldom part of the fleet, so `client_tls` does not apply.
    pub fn oidc_dialer(&self) -> anyhow::Result<Dialer> {
        let tls = ClientTlsSettings { ca: self.oidc.ca.clone(), ..ClientTlsSettings::default() };
        Ok(Dialer::new(tls.load().context("oidc.ca")?))
    }

    /// What the server shows to other Muster servers, unless their URLs have credentials.
    pub fn own_credentials(&self) -> anyhow::Result<Option<Credentials>> {
        Ok(self
            .administrator()?
            .map(|(user, password)| Credentials::basic(user, password.expose())))
    }
}
