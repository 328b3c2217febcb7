//! Reads `spring.security.oauth2.resourceserver`: how bearer tokens are verified.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use muster_net::Secret;
use muster_oauth::{
    Algorithm, AuthorityClaim, ClaimMapping, ClientCredentials, Endpoint, IntrospectionEndpoint,
    JwtPolicy, KeySource,
};
use serde::Deserialize;

use super::{Common, Reading, login_keys};
use crate::{access::Tokens, resources::Cached};

pub(super) const PREFIX: &str = "spring.security.oauth2.resourceserver";
const MAX_CLOCK_SKEW: Duration = Duration::from_hours(1);

#[derive(Default, Deserialize)]
struct JwtKeys {
    issuer_uri: Option<String>,
    jwk_set_uri: Option<Endpoint>,
    public_key_location: Option<String>,
    audiences: Option<Vec<String>>,
    jws_algorithms: Option<Vec<String>>,
    /// Spring Boot 2 had this one.
    jws_algorithm: Option<Vec<String>>,
    principal_claim_name: Option<String>,
    authority_prefix: Option<String>,
    authorities_claim_name: Option<String>,
    authorities_claim_delimiter: Option<String>,
    #[serde(default)]
    authorities_claim_expressions: Vec<String>,
}

#[derive(Deserialize)]
struct OpaqueKeys {
    introspection_uri: Endpoint,
    client_id: String,
    client_secret: Option<Secret>,
}

pub(super) fn read(reading: &Reading<'_, '_>, common: &Common) -> anyhow::Result<Option<Tokens>> {
    let (jwt_prefix, opaque_prefix) = (format!("{PREFIX}.jwt"), format!("{PREFIX}.opaquetoken"));
    let opaque = |endpoint, id, secret| {
        let client = ClientCredentials { id, secret, in_form: false };
        Tokens::Opaque(Cached::new((endpoint, client, common.extend(ClaimMapping::default()))))
    };
    let keys = match (
        login_keys(reading, &jwt_prefix)?,
        login_keys(reading, &opaque_prefix)?,
        &common.okta,
    ) {
        (None, None, None) => return Ok(None),
        (Some(_), Some(_), _) => bail!(
            "the file has both `{jwt_prefix}` and `{opaque_prefix}`, and Java code chose between them. Name the other \
             one in --ignore-spring-keys"
        ),
        (None, Some(OpaqueKeys { introspection_uri, client_id, client_secret }), _) => {
            return Ok(Some(opaque(
                IntrospectionEndpoint::At(introspection_uri),
                client_id,
                client_secret,
            )));
        }
        (None, None, Some(okta)) if okta.has_opaque_tokens() && okta.client_secret.is_some() => {
            let id = okta.client_id.clone().context("`okta.oauth2.client-id` is missing")?;
            let endpoint = IntrospectionEndpoint::OfIssuer(okta.issuer.clone());
            return Ok(Some(opaque(endpoint, id, okta.client_secret.clone())));
        }
        (keys, None, _) => keys.unwrap_or_default(),
    };
    jwt(keys, reading, common).map(Some).with_context(|| format!("`{jwt_prefix}`"))
}

fn jwt(mut keys: JwtKeys, reading: &Reading<'_, '_>, common: &Common) -> anyhow::Result<Tokens> {
    let mapping = common.extend(mapping(&keys, reading)?);
    if let Some(okta) = &common.okta {
        keys.issuer_uri.get_or_insert_with(|| okta.issuer.clone());
        keys.audiences.get_or_insert_with(|| vec![okta.audience()]);
    }
    // In Spring's order of precedence.
    let source = match (keys.jwk_set_uri, &keys.issuer_uri, &keys.public_key_location) {
        (Some(endpoint), ..) => KeySource::KeySet(endpoint),
        (None, Some(issuer), _) => {
            issuer.parse::<Endpoint>().context("`issuer-uri`")?;
            KeySource::Issuer(issuer.clone())
        }
        (None, None, Some(location)) => {
            KeySource::file(reading.surroundings.classpath.locate(location))?
        }
        (None, None, None) => {
            bail!("it needs `issuer-uri`, `jwk-set-uri` or `public-key-location`")
        }
    };
    let algorithms = match keys.jws_algorithms.or(keys.jws_algorithm) {
        Some(names) if !names.is_empty() => {
            names.iter().map(|name| algorithm(name)).collect::<Result<_, _>>()?
        }
        _ if matches!(source, KeySource::Issuer(_)) => Vec::new(),
        _ => vec![Algorithm::RS256],
    };
    let clock_skew = common.own.clock_skew.unwrap_or(JwtPolicy::DEFAULT_CLOCK_SKEW);
    ensure!(clock_skew <= MAX_CLOCK_SKEW, "`muster.gateway.clock-skew` may be at most 1h");
    let audiences = keys.audiences.unwrap_or_default();
    let policy =
        JwtPolicy { keys: source, issuer: keys.issuer_uri, audiences, algorithms, clock_skew };
    Ok(Tokens::Jwt(Cached::new((policy, mapping))))
}

fn algorithm(name: &str) -> anyhow::Result<Algorithm> {
    name.parse().ok().filter(|_| !name.starts_with("HS")).with_context(|| {
        format!("there is no algorithm {name}; there are RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384 and EdDSA")
    })
}

fn mapping(keys: &JwtKeys, reading: &Reading<'_, '_>) -> anyhow::Result<ClaimMapping> {
    let mut claim = AuthorityClaim::scopes();
    // An empty prefix is a setting, though it binds as none.
    let is_empty =
        || reading.reader.bind::<String>(&format!("{PREFIX}.jwt.authority-prefix")).is_ok();
    if let Some(prefix) = keys.authority_prefix.clone().or_else(|| is_empty().then(String::new)) {
        claim.prefix = prefix;
    }
    if let Some(name) = &keys.authorities_claim_name {
        claim.names = vec![name.clone()];
    }
    if let Some(regex) = &keys.authorities_claim_delimiter {
        claim.delimiter = plain_delimiter(regex)?;
    }
    let mut authorities = Vec::new();
    for expression in &keys.authorities_claim_expressions {
        authorities.push(AuthorityClaim::new(&claim_name(expression)?, &claim.prefix));
    }
    if authorities.is_empty() {
        authorities.push(claim);
    }
    Ok(ClaimMapping {
        name: keys.principal_claim_name.as_deref().unwrap_or("sub").to_owned(),
        authorities,
    })
}

fn plain_delimiter(regex: &str) -> anyhow::Result<String> {
    match regex.as_bytes() {
        br"\s" | br"\s+" => Ok(" ".to_owned()),
        [b'\\', escaped] if escaped.is_ascii_punctuation() => Ok(char::from(*escaped).into()),
        _ if regex.contains(|c| r"\.[]{}()*+?^$|".contains(c)) => {
            bail!("`authorities-claim-delimiter` must match one fixed text")
        }
        _ => Ok(regex.to_owned()),
    }
}

/// The claim that an expression such as `[realm_access][roles]` picks, as `realm_access.roles`.
fn claim_name(expression: &str) -> anyhow::Result<String> {
    let inner = expression.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let steps = inner.unwrap_or(expression).split("][").map(|step| step.trim().trim_matches('\''));
    let name = steps.collect::<Vec<_>>().join(".");
    ensure!(
        name.chars().all(|c| c.is_alphanumeric() || "_-.:/".contains(c)),
        "each of `authorities-claim-expressions` may only pick a claim, as [realm_access][roles] does"
    );
    Ok(name)
}
