//! Reads `muster.gateway.access`, and Spring Security's keys for the ways of logging in that the rules rely on.

use anyhow::{Context, bail, ensure};
use muster_net::Secret;
use muster_properties::{Reader, Setting};
use muster_server_kit::{User, Users};
use serde::{Deserialize, de::DeserializeOwned};

use super::{Reading, values::Verb};
use crate::{
    access::{Access, Allow, Basic, Principal, Rule, Rules},
    pattern::Pattern,
};

const RULES: &str = "muster.gateway.access";
const USER: &str = "spring.security.user";

/// The keys of the logins that the gateway checks, once there are rules.
pub(super) const SUPPORTED: [&str; 1] = [USER];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleKeys {
    path: Vec<String>,
    methods: Option<Vec<Verb>>,
    allow: Who,
    authorities: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Who {
    Anyone,
    Authenticated,
    Nobody,
}

#[derive(Deserialize)]
struct UserKeys {
    name: Option<String>,
    password: Option<Secret>,
    #[serde(default)]
    roles: Vec<String>,
}

/// Whether the file has rules, sound or not.
pub(super) fn is_stated(reader: &Reader<'_>) -> bool {
    !matches!(reader.get::<Vec<RuleKeys>>(RULES), Ok(None))
}

/// `None` if the file has no rules.
pub(super) fn read(reading: &mut Reading<'_, '_>) -> anyhow::Result<Option<Access>> {
    let Some(rules) = reading.reader.get::<Vec<RuleKeys>>(RULES)? else { return Ok(None) };
    let mut list = Vec::new();
    for (place, keys) in rules.into_iter().enumerate() {
        list.extend(reading.note(rule(keys).with_context(|| format!("`{RULES}[{place}]`"))));
    }
    let basic = basic(reading)?;
    let needs_login = |rule: &Rule| matches!(rule.allow, Allow::Authenticated | Allow::AnyOf(_));
    ensure!(
        basic.is_some() || !list.iter().any(needs_login),
        "a rule in `{RULES}` allows `authenticated`, but nobody can log in. Set the keys under one of {}, and leave \
         them out of --ignore-spring-keys",
        SUPPORTED.join(", ")
    );
    Ok(Some(Access { rules: Rules { list, base: reading.table.base.clone() }, basic }))
}

fn rule(keys: RuleKeys) -> anyhow::Result<Rule> {
    let RuleKeys { path, methods, allow, authorities } = keys;
    // An empty list would make a rule match nothing, and leave its paths to a later one.
    ensure!(!path.is_empty(), "`path` is empty");
    ensure!(methods.as_ref().is_none_or(|it| !it.is_empty()), "`methods` is empty");
    let allow = match (allow, authorities) {
        (Who::Anyone, None) => Allow::Anyone,
        (Who::Nobody, None) => Allow::Nobody,
        (Who::Authenticated, None) => Allow::Authenticated,
        (Who::Authenticated, Some(authorities)) => Allow::AnyOf(authorities),
        (_, Some(_)) => bail!("`authorities` goes only with `allow: authenticated`"),
    };
    Ok(Rule {
        paths: path.iter().map(|text| Pattern::path(text)).collect::<Result<_, _>>()?,
        methods: methods.map(|methods| methods.into_iter().map(|it| it.0).collect()),
        allow,
    })
}

/// The keys of one way of logging in, unless `--ignore-spring-keys` turns it off.
fn login_keys<T: DeserializeOwned>(
    reading: &Reading<'_, '_>,
    prefix: &str,
) -> anyhow::Result<Option<T>> {
    let all = Setting { key: prefix.to_owned(), origin: String::new() };
    if reading.surroundings.server.ignores(&all) {
        return Ok(None);
    }
    Ok(reading.reader.get(prefix)?)
}

fn basic(reading: &Reading<'_, '_>) -> anyhow::Result<Option<Basic>> {
    let Some(UserKeys { name, password, roles }) = login_keys(reading, USER)? else {
        return Ok(None);
    };
    let (name, server) = (name.as_deref().unwrap_or("user"), &reading.surroundings.server);
    let user = password.and_then(|password| User::from_spring(name, password.expose()));
    // With `--spring-config` this user is the administrator too, whose password a variable may give.
    let user = user.or_else(|| {
        let password = server.password.clone().filter(|_| server.user.as_deref() == Some(name))?;
        Some(User { name: name.to_owned(), password: Some(password), ..User::default() })
    });
    let user = user.with_context(|| {
        format!("`{USER}.password` is missing, or is encoded other than by {{noop}}, {{bcrypt}} or {{argon2}}")
    })?;
    let authorities = roles.iter().map(|role| format!("ROLE_{role}")).collect();
    let users = Users::only(user).with_context(|| format!("`{USER}`"))?;
    Ok(Some(Basic { users, principal: Principal { authorities } }))
}
