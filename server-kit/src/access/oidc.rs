//! People whom an OpenID Connect provider vouches for, and the grants that their groups give them.

use std::{
    path::PathBuf,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, ensure};
use http::StatusCode;
use muster_net::{Dialer, Secret, cause::WithCauses};
use muster_oauth::{
    AuthorityClaim, ClaimMapping, Endpoint, Error, JwtPolicy, JwtVerifier, Principal,
};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Grants;
use crate::HttpError;

/// Without `name_claim`, the first of these that a token has names its person.
const NAME_CLAIMS: [&str; 3] = ["preferred_username", "email", "sub"];
const MAX_NAME_BYTES: usize = 256;

/// The `oidc` section, which is the same on every server.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct OidcSettings {
    /// The provider, exactly as its tokens name it. Without one, no provider's token is accepted.
    pub issuer: Option<String>,
    /// What a token's `aud` must hold, so that one which was issued for another system is refused.
    pub audience: Option<String>,
    /// The authorities that the provider's certificate is checked against, in place of the system's.
    pub ca: Option<PathBuf>,
    /// The claim that names a person in logs and in the journal.
    pub name_claim: Option<String>,
    /// The claim that lists a person's groups. A nested one is named like `realm_access.roles`.
    pub groups_claim: String,
    /// What each group may do. Any other group gets nothing.
    pub groups: Vec<Group>,
    /// The dashboard's id as a client of the provider.
    pub client_id: Option<String>,
    /// The dashboard's secret, unless it is a public client.
    pub client_secret: Option<Secret>,
    /// What the dashboard asks for besides `openid`.
    pub scopes: Vec<String>,
}

impl Default for OidcSettings {
    fn default() -> Self {
        Self {
            issuer: None,
            audience: None,
            ca: None,
            name_claim: None,
            groups_claim: "groups".into(),
            groups: Vec::new(),
            client_id: None,
            client_secret: None,
            scopes: vec!["profile".into()],
        }
    }
}

/// One entry of `oidc.groups`.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Group {
    /// Exactly as the provider writes it.
    pub name: String,
    /// Its members have every grant.
    pub admin: bool,
    /// What they may do otherwise.
    pub grants: Grants,
}

/// Verifies the tokens of the configured provider.
#[derive(Debug)]
pub(super) struct Provider {
    verifier: JwtVerifier,
    name_claim: Option<String>,
}

/// The bearer of a valid token.
pub(super) struct Person {
    pub(super) name: String,
    pub(super) principal: Principal,
    /// When the token stops being accepted.
    pub(super) expiry: Option<Instant>,
}

impl Provider {
    /// `None` if no provider is set. It is not contacted here, so one that is down stops no server.
    pub(super) fn new(settings: &OidcSettings, dialer: Dialer) -> anyhow::Result<Option<Self>> {
        let OidcSettings { issuer, audience, groups_claim, groups, client_id, .. } = settings;
        let Some(issuer) = issuer else {
            let is_unused = audience.is_none() && groups.is_empty() && client_id.is_none();
            ensure!(is_unused, "oidc.issuer: give the provider's URL");
            return Ok(None);
        };
        issuer.parse::<Endpoint>().context("oidc.issuer")?;
        let audience = audience.clone().filter(|audience| !audience.trim().is_empty()).context(
            "oidc.audience: give the `aud` of the tokens that are meant for Muster, or those that the provider \
             issues for any other system would be accepted",
        )?;
        // Scopes have spaces between them. Any other text is one group, whose name may hold spaces.
        let delimiter = if matches!(groups_claim.as_str(), "scope" | "scp") { " " } else { "\0" };
        let groups =
            AuthorityClaim { delimiter: delimiter.into(), ..AuthorityClaim::new(groups_claim, "") };
        let policy = JwtPolicy { audiences: vec![audience], ..JwtPolicy::of_issuer(issuer) };
        let mapping = ClaimMapping { authorities: vec![groups], ..ClaimMapping::default() };
        let verifier = JwtVerifier::new(policy, mapping, dialer);
        Ok(Some(Self { verifier, name_claim: settings.name_claim.clone() }))
    }

    pub(super) async fn verify(&self, token: &str) -> Result<Person, HttpError> {
        let invalid = |reason: &str| HttpError::new(StatusCode::UNAUTHORIZED, reason);
        let principal = match self.verifier.known(token.as_bytes()) {
            Some(principal) => principal,
            None => self.verifier.verify(token).await.map_err(|error| match error {
                Error::Invalid(reason) => invalid(reason),
                other => HttpError::new(StatusCode::SERVICE_UNAVAILABLE, WithCauses(&other)),
            })?,
        };
        let name = match &self.name_claim {
            Some(claim) => principal.claim(claim),
            None => NAME_CLAIMS.iter().find_map(|claim| principal.claim(claim)),
        };
        let is_sound = |name: &String| {
            (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control)
        };
        let name = name.filter(is_sound).ok_or_else(|| invalid("the token names nobody"))?;
        let expiry = principal.claims().get("exp").and_then(serde_json::Value::as_f64);
        let expiry = expiry.ok_or_else(|| invalid("the token never expires"))?;
        // The verifier accepts it through the whole of its last second.
        let end = Duration::from_secs(expiry as u64)
            .saturating_add(JwtPolicy::DEFAULT_CLOCK_SKEW + Duration::from_secs(1));
        let left = end.saturating_sub(UNIX_EPOCH.elapsed().unwrap_or_default());
        Ok(Person { name, principal, expiry: Instant::now().checked_add(left) })
    }
}
