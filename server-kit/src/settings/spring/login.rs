//! The old server's login. Spring's one user carries over. Any other login is Java code or a library that Muster
//! lacks, so a file that shows one stops the start until the operator has dealt with it.

use muster_net::Secret;
use muster_properties::Setting;
use serde_json::json;

use super::{SpringFile, is_under_any, list};
use crate::{ServerSettings, User};

/// Where Spring keeps the ways of logging in that Muster lacks.
const UNSUPPORTED: [&str; 5] = ["spring.security", "security", "spring.ldap", "keycloak", "okta"];
/// The keys that [`map_user`] reads.
const USER: [&str; 6] = [
    "spring.security.user.name",
    "spring.security.user.password",
    "spring.security.basic.enabled",
    "security.user.name",
    "security.user.password",
    "security.basic.enabled",
];
/// Keys that turn nobody away by themselves, but that only a server with Spring Security has.
const SPRING_SECURITY_HINTS: [&str; 7] = [
    "spring.security.user.roles",
    "spring.security.filter",
    "security.basic.realm",
    "security.enable-csrf",
    "security.user.role",
    "security.ignored",
    "security.sessions",
];
/// Credentials that a server publishes for its callers, and the settings of libraries and code that check logins.
const OTHER_HINTS: [&str; 11] = [
    "eureka.instance.metadata-map.password",
    "eureka.instance.metadata-map.user.password",
    "spring.boot.admin.client.instance.metadata.user.password",
    "spring.cloud.azure.active-directory",
    "azure.activedirectory",
    "jhipster.security",
    "auth0",
    "cas",
    "jwt",
    "sa-token",
    "shiro",
];

/// What the Spring file says about logging in.
#[derive(Default)]
pub(super) struct Login {
    /// It has Spring's one user.
    has_user: bool,
    /// Keys for a login that Muster lacks.
    unsupported: Vec<Setting>,
    /// Keys that suggest a login in Java code.
    hints: Vec<Setting>,
    /// The server's credentials do not guard its main port.
    serves_everyone: bool,
}

impl SpringFile<'_> {
    /// Says that `key` shows that the old server asked for a login, for the reason given. The start then needs
    /// credentials.
    pub fn shows_login(&mut self, key: &str, reason: &str) {
        self.login.hints.push(Setting { key: key.to_owned(), origin: reason.to_owned() });
    }

    /// Says that the server is a gateway, whose credentials cannot stand in for a login in front of its routes. It
    /// must then judge [`ServerSettings::login_keys`] itself.
    pub fn serves_everyone(&mut self) {
        self.login.serves_everyone = true;
    }
}

/// Call this before anything else is read. A key that a placeholder refers to counts as read, and would be missed here.
pub(super) fn map(spring: &mut SpringFile<'_>) -> anyhow::Result<()> {
    let switched_on = map_user(spring)?;
    for setting in spring.unread_with_variables() {
        if is_under_any(&setting, &SPRING_SECURITY_HINTS) {
            spring.login.hints.extend((switched_on != Some(false)).then_some(setting));
        } else if is_under_any(&setting, &OTHER_HINTS) {
            spring.login.hints.push(setting);
        } else if is_under_any(&setting, &UNSUPPORTED) && !is_under_any(&setting, &USER) {
            spring.login.unsupported.push(setting);
        }
    }
    Ok(())
}

/// Spring's one user could do everything, and so becomes the administrator. Returns Spring Boot 1's switch for logins.
fn map_user(spring: &mut SpringFile<'_>) -> anyhow::Result<Option<bool>> {
    // Spring Boot 1 had these keys without `spring.`.
    let either = |key: &str| -> anyhow::Result<Option<String>> {
        Ok(spring
            .get(&format!("spring.security.{key}"))?
            .or(spring.get(&format!("security.{key}"))?))
    };
    let (name, password) = (either("user.name")?, either("user.password")?);
    let switched_on =
        either("basic.enabled")?.map(|enabled| !enabled.eq_ignore_ascii_case("false"));
    if name.is_none() && password.is_none() && switched_on != Some(true) {
        return Ok(switched_on);
    }
    spring.login.has_user = true;
    let name = name.unwrap_or_else(|| "user".to_owned());
    // Without a password the start fails and says so, unless a variable gives one.
    let user =
        password.and_then(|password| User::from_spring(&name, &password)).unwrap_or_default();
    if let Some(hash) = user.password_hash {
        spring
            .set("users", json!([{ "name": name, "password_hash": hash.expose(), "admin": true }]));
    } else {
        spring.set("user", name);
        spring.set("password", user.password.as_ref().map(Secret::expose));
    }
    Ok(switched_on)
}

impl Login {
    /// Checks the final settings, in which a variable or flag may have supplied what the file could not. Returns each
    /// problem.
    pub(super) fn enforce(mut self, settings: &mut ServerSettings) -> Vec<String> {
        let shows_login = self.has_user || !self.unsupported.is_empty() || !self.hints.is_empty();
        let has_credentials = settings.has_credentials();
        self.unsupported.retain(|setting| !settings.ignores(setting));
        self.hints.retain(|setting| !settings.ignores(setting));
        settings.login_keys = self.unsupported.iter().chain(&self.hints).cloned().collect();
        let mut problems = Vec::new();
        // A gateway's access rules may come from another source, so it judges these keys with its routes.
        if !self.serves_everyone && !self.unsupported.is_empty() {
            problems.push(format!(
                "these settings guard access, and Muster has no equivalent: {}. First give callers credentials through \
                 `users` in --settings. Only then, or if the old server let everyone in, name the keys or their prefix \
                 in --ignore-spring-keys",
                list(&self.unsupported)
            ));
        }
        if !self.serves_everyone && !self.hints.is_empty() && !has_credentials {
            problems.push(format!(
                "the old server seems to have had a login in Java code, which does not carry over: {}. Set MUSTER_USER \
                 and MUSTER_PASSWORD to what its clients send, or list `users` in --settings. If it let everyone in, \
                 name the keys in --ignore-spring-keys",
                list(&self.hints)
            ));
        }
        if self.has_user && settings.user.is_some() && settings.password.is_none() {
            problems.push(
                "spring.security.user.password is missing, or is encoded other than by {noop}, {bcrypt} or {argon2}. \
                 Give the password in MUSTER_PASSWORD"
                    .to_owned(),
            );
        }
        // The migration guide's commands pass this flag, and it must not disable the credentials that replace the
        // login.
        if shows_login && has_credentials && std::mem::take(&mut settings.allow_anonymous) {
            tracing::warn!("the Spring file asks for a login, so --allow-anonymous has no effect");
        }
        problems
    }
}
