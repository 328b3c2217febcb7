//! A database's URL, as JDBC drivers or the databases' own tools write it. No message quotes it: it may hold a password.

use std::{collections::HashMap, fmt};

use anyhow::{Context, bail, ensure};
use muster_net::{Address, Secret};
use muster_server_kit::ClientTlsSettings;
use percent_encoding::percent_decode_str;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Postgres,
    MySql,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TlsMode {
    Off,
    /// If the server offers it, with any certificate.
    Preferred,
    /// With any certificate.
    Required,
    VerifyCa,
    VerifyFull,
}

#[derive(Debug)]
pub(super) struct Database {
    pub(super) dialect: Dialect,
    /// They are tried in turn.
    pub(super) hosts: Vec<Address>,
    pub(super) name: String,
    pub(super) user: Option<String>,
    pub(super) password: Option<Secret>,
    pub(super) tls_mode: TlsMode,
    pub(super) tls: ClientTlsSettings,
    /// The rest are PostgreSQL's.
    pub(super) schemas: Option<String>,
    pub(super) options: Option<String>,
    pub(super) needs_primary: bool,
    /// Whether the database chooses the parameters' types. Otherwise they are `varchar`, as in JDBC.
    pub(super) infers_types: bool,
}

/// The URL's parameters, by their names in lower case.
struct Parameters(HashMap<String, String>);

impl Database {
    /// The files in `tls` take the place of those that the URL names.
    pub(super) fn parse(url: &str, tls: &ClientTlsSettings) -> anyhow::Result<Self> {
        let (url, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let scheme = scheme.to_lowercase();
        // A mode such as `loadbalance:` may follow the driver's name.
        let (dialect, port) = match scheme.trim_start_matches("jdbc:").split(':').next() {
            Some("postgresql" | "postgres") => (Dialect::Postgres, 5432),
            Some("mysql" | "mariadb") => (Dialect::MySql, 3306),
            _ => {
                bail!("it must start with postgresql://, mysql:// or mariadb://, after any `jdbc:`")
            }
        };
        let (authority, name) = rest.split_once('/').unwrap_or((rest, ""));
        ensure!(!name.contains('@'), "write a / in the password as %2F");
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let hosts = if hosts.is_empty() { "localhost" } else { hosts };
        let hosts = hosts.split(',').map(|host| Address::of_authority(host.trim(), port, false));

        let pairs = form_urlencoded::parse(query.as_bytes());
        let mut given =
            Parameters(pairs.map(|(key, it)| (key.to_lowercase(), it.into())).collect());
        let tls = given.tls_files(tls);
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let in_login = |text| Some(decode(text)).filter(|text| !text.is_empty());
        let database = Self {
            dialect,
            hosts: hosts.collect::<Result<_, _>>().context("a host is malformed")?,
            name: decode(name),
            user: given.take(&["user"]).or(in_login(user)),
            password: given.take(&["password"]).or(in_login(password)).map(Into::into),
            tls_mode: given.tls_mode(dialect, tls.ca.is_some())?,
            tls,
            schemas: given.take(&["currentschema"]),
            options: given.take(&["options"]),
            needs_primary: matches!(
                given.take(&["targetservertype", "target_session_attrs"]).as_deref(),
                Some("primary" | "master" | "read-write")
            ),
            infers_types: given.take(&["stringtype"]).is_some_and(|it| it == "unspecified"),
        };
        // The others tune a JDBC driver, but these would have changed whom it trusts or reaches.
        given.take(&["enabledtlsprotocols", "tlsversions", "enabledsslprotocolsuites"]);
        let is_guard = |key: &&String| {
            ["ssl", "tls", "socketfactory", "channelbinding"].iter().any(|it| key.contains(it))
        };
        if let Some(key) = given.0.keys().find(is_guard) {
            bail!("Muster has no parameter `{key}`, and will not connect less safely without it");
        }
        Ok(database)
    }
}

impl Parameters {
    /// Removes all of these, and returns the first that has a value.
    fn take(&mut self, names: &[&str]) -> Option<String> {
        let values = Vec::from_iter(names.iter().filter_map(|name| self.0.remove(*name)));
        values.into_iter().find(|value| !value.is_empty())
    }

    fn switch(&mut self, name: &str) -> Option<bool> {
        let value = self.0.remove(name)?.to_lowercase();
        Some(matches!(&*value, "" | "true" | "yes" | "1"))
    }

    fn tls_files(&mut self, settings: &ClientTlsSettings) -> ClientTlsSettings {
        let mut file = |names: &[&str]| {
            let location = self.take(names).filter(|location| location != "system")?;
            let path = location.strip_prefix("file://").or(location.strip_prefix("file:"));
            Some(std::path::PathBuf::from(path.unwrap_or(&location)))
        };
        let ca =
            file(&["sslrootcert", "serversslcert", "trustcertificatekeystoreurl", "truststore"]);
        let key = file(&["sslkey", "clientcertificatekeystoreurl", "keystore"]);
        let cert = file(&["sslcert"]).or(key.clone());
        let ca_password = self.take(&["trustcertificatekeystorepassword", "truststorepassword"]);
        let password =
            self.take(&["sslpassword", "clientcertificatekeystorepassword", "keystorepassword"]);
        let settings = settings.clone();
        ClientTlsSettings {
            ca: settings.ca.or(ca),
            ca_password: settings.ca_password.or(ca_password.map(Into::into)),
            cert: settings.cert.or(cert),
            key: settings.key.or(key),
            password: settings.password.or(password.map(Into::into)),
            ..settings
        }
    }

    fn tls_mode(&mut self, dialect: Dialect, has_authorities: bool) -> anyhow::Result<TlsMode> {
        let named =
            self.take(&["sslmode", "ssl-mode"]).map(|it| it.to_lowercase().replace('_', "-"));
        // PostgreSQL's driver pays no heed to `ssl=false`, nor to MySQL's `useSSL`.
        let is_on = match (dialect, self.switch("ssl"), self.switch("usessl")) {
            (Dialect::Postgres, ssl, _) => ssl.filter(|&is_on| is_on),
            (Dialect::MySql, ssl, use_ssl) => use_ssl.or(ssl),
        };
        let is_required = self.switch("requiressl");
        let verifies = self.switch("verifyservercertificate");
        let mut trusts_all = self.switch("trustservercertificate") == Some(true);
        match self.take(&["sslfactory"]).as_deref().and_then(|class| class.rsplit('.').next()) {
            Some("NonValidatingFactory") => trusts_all = true,
            None | Some("LibPQFactory" | "DefaultJavaSSLFactory") => {}
            Some(_) => bail!("`sslfactory` names a Java class, which Muster cannot run"),
        }
        let mode = match (named.as_deref(), is_on) {
            (Some("disable" | "disabled"), _) | (None, Some(false)) => TlsMode::Off,
            (Some("allow" | "prefer" | "preferred"), _) => TlsMode::Preferred,
            (Some("require" | "required" | "trust"), _) => TlsMode::Required,
            (Some("verify-ca"), _) => TlsMode::VerifyCa,
            (Some("verify-full" | "verify-identity"), _) => TlsMode::VerifyFull,
            (Some(_), _) => {
                bail!("`sslmode` must be disable, prefer, require, verify-ca or verify-full")
            }
            (None, _) if verifies == Some(true) => TlsMode::VerifyCa,
            (None, _) if has_authorities && verifies.is_none() => TlsMode::VerifyFull,
            (None, Some(true)) if dialect == Dialect::Postgres => TlsMode::VerifyFull,
            (None, _) if is_on.or(is_required) == Some(true) => TlsMode::Required,
            (None, _) => TlsMode::Preferred,
        };
        Ok(if trusts_all { mode.min(TlsMode::Required) } else { mode })
    }
}

/// Without credentials and parameters.
impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.dialect == Dialect::Postgres { "postgresql" } else { "mysql" };
        let hosts = Vec::from_iter(self.hosts.iter().map(Address::to_string)).join(",");
        write!(f, "{scheme}://{hosts}/{}", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> anyhow::Result<Database> {
        Database::parse(url, &ClientTlsSettings::default())
    }

    #[test]
    fn credentials_leave_the_url() {
        for (url, shown) in [
            ("postgres://ann:p%40ss@db/config", "postgresql://db:5432/config"),
            (
                " JDBC:PostgreSQL://a:1,[::1]/my%20db?user=ann&password=p%40ss\n",
                "postgresql://a:1,[::1]:5432/my db",
            ),
            (
                "jdbc:mariadb:sequential://db/?password=p@ss&user=ann&useUnicode=true",
                "mysql://db:3306/",
            ),
        ] {
            let database = parse(url).unwrap();
            assert_eq!(database.to_string(), shown);
            assert_eq!(database.user.as_deref(), Some("ann"));
            assert_eq!(database.password.unwrap().expose(), "p@ss");
        }
    }

    #[test]
    fn each_drivers_words_for_tls_are_understood() {
        use TlsMode::*;
        for (driver, query, mode) in [
            ("postgresql", "useSSL=false", Preferred),
            ("postgresql", "ssl", VerifyFull),
            ("postgresql", "ssl=true&sslmode=require", Required),
            ("postgresql", "ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory", Required),
            ("postgresql", "sslrootcert=/ca.pem", VerifyFull),
            ("mysql", "useSSL=false&serverTimezone=UTC", Off),
            ("mysql", "useSSL=true", Required),
            ("mysql", "useSSL=true&verifyServerCertificate=true", VerifyCa),
            ("mysql", "sslMode=VERIFY_IDENTITY&enabledTLSProtocols=TLSv1.2", VerifyFull),
            ("mariadb", "sslMode=trust", Required),
        ] {
            let database = parse(&format!("jdbc:{driver}://db/a?{query}")).unwrap();
            assert_eq!(database.tls_mode, mode, "{query}");
        }
    }

    #[test]
    fn a_refused_url_is_not_quoted() {
        for url in [
            "jdbc:oracle:thin:ann/hunter2@db",
            "mysql://ann:12/hunter2@db/a",
            "mysql://ann:hunter2?@db/a",
            "mysql://db/a?sslMode=hunter2",
            "mysql://db/a?password=hunter2&socketFactory=x",
            "postgresql://db/a?sslhostnameverifier=hunter2",
        ] {
            assert!(!format!("{:#}", parse(url).unwrap_err()).contains("hunter2"), "{url}");
        }
    }
}
