//! `okta.oauth2`, which Okta's starter turns into defaults for Spring Security's own keys.

use muster_net::Secret;
use muster_oauth::AuthorityClaim;
use serde::Deserialize;

pub(super) const PREFIX: &str = "okta.oauth2";

#[derive(Deserialize)]
pub(super) struct Okta {
    pub(super) issuer: String,
    pub(super) client_id: Option<String>,
    pub(super) client_secret: Option<Secret>,
    pub(super) scopes: Option<Vec<String>>,
    pub(super) redirect_uri: Option<String>,
    pub(super) post_logout_redirect_uri: Option<String>,
    audience: Option<String>,
    acr_values: Option<String>,
    groups_claim: Option<String>,
}

impl Okta {
    pub(super) fn audience(&self) -> String {
        self.audience.as_deref().unwrap_or("api://default").to_owned()
    }

    pub(super) fn groups(&self) -> AuthorityClaim {
        AuthorityClaim::new(self.groups_claim.as_deref().unwrap_or("groups"), "")
    }

    /// An organisation's own server, whose access tokens only it can verify, has an issuer with no path. Auth0's ends
    /// with a slash.
    pub(super) fn has_opaque_tokens(&self) -> bool {
        self.issuer.matches('/').count() == 2
    }

    /// For the request to log in. Auth0 gives a JWT only for an audience.
    pub(super) fn parameters(&self) -> Vec<(String, String)> {
        let all = [("audience", &self.audience), ("acr_values", &self.acr_values)];
        all.into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value.clone()?)))
            .collect()
    }
}
