//! Reads `muster.gateway.access`, and Spring Security's keys for the ways of logging in that the rules rely on.

mod login;
mod okta;
mod tokens;

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::{
    HeaderName,
    header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING},
};
use indexmap::IndexMap;
use muster_net::Secret;
use muster_oauth::{AuthorityClaim, ClaimMapping, Principal};
use muster_properties::{Reader, Setting};
use muster_server_kit::{User, Users};
use serde::{Deserialize, de::DeserializeOwned};

pub(super) use self::login::token_relay;
use self::okta::Okta;
use super::{Reading, values::Verb};
use crate::{
    access::{Access, Allow, Basic, Rule, Rules},
    pattern::Pattern,
};

const RULES: &str = "muster.gateway.access";
const USER: &str = "spring.security.user";

/// The keys of the logins that the gateway checks, once there are rules.
pub(super) const SUPPORTED: [&str; 4] = [USER, tokens::PREFIX, login::PREFIX, okta::PREFIX];

/// The keys beside the rules, for what else a security chain did in Java.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct OwnKeys {
    claim_headers: IndexMap<String, String>,
    authorities: Vec<AuthorityKeys>,
    clock_skew: Option<Duration>,
    post_logout_redirect_uri: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct AuthorityKeys {
    claim: String,
    #[serde(default)]
    prefix: String,
}

/// What both tokens and logins depend on.
struct Common {
    own: OwnKeys,
    okta: Option<Okta>,
}

impl Common {
    /// Adds the claims that give authorities besides Spring's own.
    fn extend(&self, mut mapping: ClaimMapping) -> ClaimMapping {
        let own = self.own.authorities.iter().map(|it| AuthorityClaim::new(&it.claim, &it.prefix));
        mapping.authorities.extend(own.chain(self.okta.as_ref().map(Okta::groups)));
        mapping
    }
}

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
    let own: OwnKeys = reading.reader.bind("muster.gateway")?;
    let Some(rules) = reading.reader.get::<Vec<RuleKeys>>(RULES)? else {
        ensure!(
            own == OwnKeys::default(),
            "`claim-headers`, `authorities`, `clock-skew` and `post-logout-redirect-uri` need rules in `{RULES}`"
        );
        return Ok(None);
    };
    let mut list = Vec::new();
    for (place, keys) in rules.into_iter().enumerate() {
        list.extend(reading.note(rule(keys).with_context(|| format!("`{RULES}[{place}]`"))));
    }
    let common = Common { own, okta: login_keys(reading, okta::PREFIX)? };
    let (basic, tokens) = (basic(reading), tokens::read(reading, &common));
    let (login, claim_headers) = (login::read(reading, &common), claim_headers(&common.own));
    let (basic, tokens, login, claim_headers) = match (basic, tokens, login, claim_headers) {
        (Ok(basic), Ok(tokens), Ok(login), Ok(headers)) => (basic, tokens, login, headers),
        (basic, tokens, login, headers) => {
            let mut errors =
                [basic.err(), tokens.err(), login.err(), headers.err()].into_iter().flatten();
            let first = errors.next().expect("one of them failed");
            errors.for_each(|error| _ = reading.note::<()>(Err(error)));
            return Err(first);
        }
    };
    if basic.is_some() && tokens.is_some() {
        reading.table.warnings.push(format!(
            "`{USER}` can log in with Basic, though Spring Boot leaves that user out beside a resource server. To turn \
             it off, name it in --ignore-spring-keys"
        ));
    }
    let needs_login = |rule: &Rule| matches!(rule.allow, Allow::Authenticated | Allow::AnyOf(_));
    ensure!(
        basic.is_some() || tokens.is_some() || login.is_some() || !list.iter().any(needs_login),
        "a rule in `{RULES}` allows `authenticated`, but nobody can log in. Set the keys under one of {}, and leave \
         them out of --ignore-spring-keys",
        SUPPORTED.join(", ")
    );
    let rules = Rules { list, base: reading.table.base.clone() };
    Ok(Some(Access { rules, basic, tokens, login, claim_headers }))
}

fn claim_headers(own: &OwnKeys) -> anyhow::Result<Vec<(HeaderName, String)>> {
    let read = |(name, claim): (&String, &String)| {
        let header =
            name.parse().ok().filter(|it| ![HOST, CONTENT_LENGTH, TRANSFER_ENCODING].contains(it));
        let header = header
            .with_context(|| format!("`muster.gateway.claim-headers` cannot fill `{name}`"))?;
        Ok((header, claim.clone()))
    };
    own.claim_headers.iter().map(read).collect()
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
    Ok(Some(Basic { users, principal: Principal::new(name, authorities) }))
}
