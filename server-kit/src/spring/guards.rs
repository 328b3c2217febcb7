//! What kept callers out of the old server must keep them out of ours, or else ours does not start.

use anyhow::{bail, ensure};
use muster_properties::{Layer, Setting};

use crate::ServerSettings;

/// Where Spring keeps the ways of logging in that we lack.
const LOGIN_PREFIXES: [&str; 5] =
    ["spring.security", "security", "spring.ldap", "keycloak", "okta"];
/// Keys under those that turn nobody away by themselves.
const HARMLESS: [&str; 7] = [
    "spring.security.user.roles",
    "security.basic.realm",
    "security.enable-csrf",
    "security.user.role",
    "spring.security.filter",
    "security.ignored",
    "security.sessions",
];

/// The guards that the Spring file asks for.
pub(super) struct Guards {
    pub(super) login: bool,
    pub(super) tls: bool,
    pub(super) client_certificates: bool,
    /// No key under these may go unread.
    pub(super) prefixes: Vec<&'static str>,
}

impl Default for Guards {
    fn default() -> Self {
        Self {
            login: false,
            tls: false,
            client_certificates: false,
            prefixes: LOGIN_PREFIXES.to_vec(),
        }
    }
}

impl Guards {
    /// Checks the final settings, in which a variable or flag may have supplied what the file could not.
    pub(super) fn enforce(
        &self,
        ignored: &[Setting],
        variables: &Layer,
        settings: &mut ServerSettings,
    ) -> anyhow::Result<()> {
        let under = |setting: &Setting, prefixes: &[&str]| {
            prefixes.iter().any(|prefix| setting.is_under(prefix))
        };
        let keys = ignored
            .iter()
            .filter(|setting| under(setting, &self.prefixes) && !under(setting, &HARMLESS));
        let variables = variables.properties().keys().filter(|name| {
            name.strip_prefix("SPRING_SECURITY_")
                .is_some_and(|rest| !rest.starts_with("USER_") && !rest.starts_with("FILTER_"))
        });
        let unmet: Vec<_> = keys
            .map(|Setting { key, origin }| format!("{key} ({origin})"))
            .chain(variables.cloned())
            .collect();
        if !unmet.is_empty() {
            bail!(
                "these settings guard access, and Muster has no equivalent: {}. Give callers credentials through `users` \
                 in --settings, and then remove them",
                unmet.join(", ")
            );
        }
        ensure!(
            !self.tls || settings.tls.cert.is_some(),
            "server.ssl turns TLS on but names no PEM file. Convert the key store with `openssl pkcs12 -in STORE.p12 \
             -nodes -out server.pem` (for JKS, first `keytool -importkeystore -srckeystore STORE.jks -destkeystore \
             STORE.p12 -deststoretype PKCS12`), and set MUSTER_TLS_CERT and MUSTER_TLS_KEY to the result"
        );
        ensure!(
            !self.client_certificates || settings.tls.client_ca.is_some(),
            "server.ssl.client-auth is `need`, but no PEM file names the authorities to trust. Export them from the \
             trust store with `keytool -list -rfc -keystore STORE`, and set MUSTER_TLS_CLIENT_CA to the result"
        );
        if self.login {
            ensure!(
                settings.user.is_none() || settings.password.is_some(),
                "spring.security.user.password is missing, or is encoded other than by {{noop}}, {{bcrypt}} or {{argon2}}. \
                 Give the password in MUSTER_PASSWORD"
            );
            if std::mem::take(&mut settings.allow_anonymous) {
                tracing::warn!(
                    "the Spring file asks for a password, so --allow-anonymous has no effect"
                );
            }
        }
        Ok(())
    }
}
