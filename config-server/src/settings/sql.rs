//! The settings of an SQL source.

use std::{path::PathBuf, time::Duration};

use muster_net::Secret;
use muster_server_kit::ClientTlsSettings;
use serde::{Deserialize, Serialize};

/// A table of properties in PostgreSQL, MySQL or MariaDB.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SqlSettings {
    /// Such as `postgresql://db/config` or `mysql://db/config`, with or without `jdbc:` in front.
    pub url: Secret,
    /// The database user, unless the URL names one.
    pub username: Option<String>,
    /// That user's password.
    pub password: Option<Secret>,
    /// A file that holds the password. It is read for each connection.
    pub password_file: Option<PathBuf>,
    /// Selects key and value, with a `?` each for application, profile and label. The default reads Spring's table.
    pub query: Option<String>,
    /// The same for the rows that have no profile, with a `?` each for application and label.
    pub query_without_profile: Option<String>,
    /// The label of a request that has none. The default is `master`, as in Spring.
    pub default_label: String,
    /// Whom to trust, and the certificate to show, in place of what the URL names.
    pub tls: ClientTlsSettings,
    /// How long the database may take over a login or a query. The default is 5 s.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// Runs each query at most this often, instead of for every request.
    #[serde(with = "humantime_serde")]
    pub refresh_rate: Option<Duration>,
}

impl SqlSettings {
    /// Spring's query, which in MySQL would select two strings.
    pub(crate) const QUERY: &str =
        r#"SELECT "KEY", "VALUE" from PROPERTIES where APPLICATION=? and PROFILE=? and LABEL=?"#;
    pub(crate) const QUERY_WITHOUT_PROFILE: &str = r#"SELECT "KEY", "VALUE" from PROPERTIES where APPLICATION=? and PROFILE is null and LABEL=?"#;
}

impl Default for SqlSettings {
    fn default() -> Self {
        Self {
            url: Secret::default(),
            username: None,
            password: None,
            password_file: None,
            query: None,
            query_without_profile: None,
            default_label: "master".into(),
            tls: ClientTlsSettings::default(),
            timeout: Duration::from_secs(5),
            refresh_rate: None,
        }
    }
}
