//! Where the servers are, and how to sign in to them.

use std::{cell::OnceCell, path::PathBuf, time::Duration};

use muster_net::{Credentials, ServerUrl};
use muster_server_kit::ClientTlsSettings;

use super::Remote;
use crate::operate::{
    failure::{Exit, Failure},
    input,
};

/// A flag's value, or else a variable's. Unlike clap, and like the SDK, this takes an empty variable for an unset one.
pub(in crate::operate) fn or_variable<T: Clone + From<String>>(
    flag: &Option<T>,
    variable: &str,
) -> Option<T> {
    flag.clone().or_else(|| input::variable(variable).map(T::from))
}

// URLs are taken as text, since clap would quote a bad one with its password.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(in crate::operate) struct RegistryFlags {
    /// The registry's nodes, tried in turn [default: MUSTER_REGISTRY_URL, or http://localhost:8761]
    #[arg(long, value_name = "URL[,URL]")]
    registry: Option<String>,
    #[command(flatten)]
    pub(in crate::operate) access: ConnectionFlags,
}

impl RegistryFlags {
    pub(in crate::operate) fn open(&self) -> Result<Remote, Failure> {
        let urls = or_variable(&self.registry, "MUSTER_REGISTRY_URL");
        let urls = urls.as_deref().unwrap_or("http://localhost:8761");
        self.access.open(urls, "the registry", "--registry or MUSTER_REGISTRY_URL")
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(in crate::operate) struct ConfigFlags {
    /// The config servers, tried in turn [default: MUSTER_CONFIG_URL, or http://localhost:8888]
    #[arg(long, value_name = "URL[,URL]")]
    config_url: Option<String>,
    #[command(flatten)]
    access: ConnectionFlags,
}

impl ConfigFlags {
    pub(in crate::operate) fn open(&self) -> Result<Remote, Failure> {
        self.access.open_config(&self.config_url)
    }
}

#[derive(clap::Args)]
pub(in crate::operate) struct ConnectionFlags {
    /// Sign in as this user, with MUSTER_PASSWORD or else a prompt [default: MUSTER_TOKEN, or MUSTER_USER]
    #[arg(short, long, value_name = "NAME")]
    user: Option<String>,
    /// Trust these authorities, in place of the system's [default: MUSTER_CLIENT_TLS_CA]
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Show this certificate chain [default: MUSTER_CLIENT_TLS_CERT]
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key [default: MUSTER_CLIENT_TLS_KEY]
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// How long to wait for each answer
    #[arg(long, value_name = "TIME", value_parser = positive_time, default_value = "10s")]
    timeout: Duration,
    /// Kept, so that a command that calls two servers asks for the password once.
    #[arg(skip)]
    login: OnceCell<Credentials>,
}

pub(in crate::operate) fn positive_time(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let sane = Duration::from_millis(1)..=Duration::from_secs(24 * 60 * 60);
    sane.contains(&time).then_some(time).ok_or_else(|| "it must be from 1ms to 24h".into())
}

impl ConnectionFlags {
    /// `flag` is the value of `--config-url`.
    pub(in crate::operate) fn open_config(&self, flag: &Option<String>) -> Result<Remote, Failure> {
        let urls = or_variable(flag, "MUSTER_CONFIG_URL");
        let urls = urls.as_deref().unwrap_or("http://localhost:8888");
        self.open(urls, "the config server", "--config-url or MUSTER_CONFIG_URL")
    }

    pub(in crate::operate) fn tls_settings(&self) -> ClientTlsSettings {
        ClientTlsSettings {
            ca: or_variable(&self.tls_ca, "MUSTER_CLIENT_TLS_CA"),
            cert: or_variable(&self.tls_cert, "MUSTER_CLIENT_TLS_CERT"),
            key: or_variable(&self.tls_key, "MUSTER_CLIENT_TLS_KEY"),
            ..ClientTlsSettings::default()
        }
    }

    /// `what` names the server in errors, and `given_by` is where its URLs came from.
    pub(in crate::operate) fn open(
        &self,
        urls: &str,
        what: &'static str,
        given_by: &'static str,
    ) -> Result<Remote, Failure> {
        let urls = ServerUrl::parse_list(urls)
            .map_err(|error| Exit::Usage.because(format!("{given_by}: {error}")))?;
        let tls = self.tls_settings().load().map_err(|error| {
            Exit::Usage
                .because(error)
                .hint("Check --tls-ca, --tls-cert and --tls-key, or their variables.")
        })?;
        let credentials = match (self.login.get(), &self.user) {
            (Some(login), _) => Some(login.clone()),
            (None, Some(user)) => {
                let login = Credentials::basic(user, &input::password(user, "MUSTER_PASSWORD")?);
                Some(self.login.get_or_init(|| login).clone())
            }
            (None, None) => Credentials::from_env().map_err(|error| Exit::Usage.because(error))?,
        };
        let urls = urls.into_iter().map(|url| url.or_credentials(credentials.as_ref()));
        Remote::new(urls, tls, self.timeout, what, given_by)
    }
}
