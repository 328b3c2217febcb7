//! One registration with a provider: the authorization code flow with PKCE, and renewing and revoking what it gives.

use std::{
    borrow::Cow,
    net::IpAddr,
    pin::Pin,
    sync::{Arc, OnceLock},
};

use futures_util::future::BoxFuture;
use jsonwebtoken::get_current_timestamp;
use muster_net::{Dialer, client_of};
use oauth2::{
    AsyncHttpClient, AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    ExtraTokenFields, HttpRequest, HttpResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl,
    RefreshToken, RequestTokenError, Scope, StandardRevocableToken, StandardTokenResponse,
    TokenResponse, TokenUrl,
    basic::{
        BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse,
        BasicTokenType,
    },
};
use serde::{Deserialize, Serialize};

use super::session::Session;
use crate::{
    discovery::{Endpoints, Provider},
    error::Error,
    jwt::{Decoder, JwtPolicy},
    keys::KeySource,
    principal::{ClaimMapping, Claims, Principal},
    transport::{ClientCredentials, Endpoint},
};

/// Claims that are about the ID token itself, and would only take room in a cookie.
const TOKEN_CLAIMS: [&str; 9] =
    ["at_hash", "aud", "azp", "c_hash", "exp", "iat", "jti", "nbf", "nonce"];

/// A server's registration as a client of a provider.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Registration {
    /// Tells it from the server's other registrations.
    pub id: String,
    /// The client's id and secret.
    pub client: ClientCredentials,
    /// With `openid` the login is OpenID Connect. Without, the user's claims come from the user info endpoint alone.
    pub scopes: Vec<String>,
    /// Further parameters of the request to log in.
    pub parameters: Vec<(String, String)>,
    /// It is asked for the endpoints that are not stated.
    pub issuer: Option<String>,
    /// The endpoints that are stated.
    pub endpoints: Endpoints,
    /// It is applied to the claims of the ID token and the user info.
    pub mapping: ClaimMapping,
    /// Whether a logout ends the user's session at the provider too. The cookies then hold the ID token as well.
    pub logs_out_at_provider: bool,
}

impl Registration {
    /// Whether it uses OpenID Connect.
    pub fn is_open_id(&self) -> bool {
        self.scopes.iter().any(|scope| scope == "openid")
    }

    /// What a cookie names it by. Servers that share keys then still refuse the sessions of each other's clients.
    pub(super) fn identity(&self) -> String {
        let token_endpoint = || self.endpoints.token.as_ref().map(ToString::to_string);
        let provider = self.issuer.clone().or_else(token_endpoint).unwrap_or_default();
        format!("{} {} {provider}", self.id, self.client.id)
    }
}

/// What a browser keeps while it is at the provider.
#[derive(Deserialize, Serialize)]
pub(super) struct Attempt {
    pub(super) state: String,
    pub(super) redirect_uri: RedirectUrl,
    nonce: String,
    verifier: PkceCodeVerifier,
}

#[derive(Debug, Deserialize, Serialize)]
struct IdToken {
    id_token: Option<String>,
}

impl ExtraTokenFields for IdToken {}

type Tokens = StandardTokenResponse<IdToken, BasicTokenType>;
type Flow = oauth2::Client<
    BasicErrorResponse,
    Tokens,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
>;

/// Sends the requests that the `oauth2` crate makes.
struct TokenEndpoint(Arc<Provider>, Endpoint);

impl<'c> AsyncHttpClient<'c> for TokenEndpoint {
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<HttpResponse, Error>> + Send + 'c>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(self.0.transport.send(&self.1, request))
    }
}

#[derive(Debug)]
pub(super) struct Client {
    pub(super) registration: Registration,
    pub(super) identity: String,
    provider: Arc<Provider>,
    dialer: Dialer,
    id_tokens: OnceLock<Decoder>,
}

impl Client {
    pub(super) fn new(registration: Registration, dialer: Dialer) -> Self {
        let Registration { issuer, endpoints, .. } = registration.clone();
        let provider = Arc::new(Provider::new(issuer, endpoints, dialer.clone()));
        let identity = registration.identity();
        Self { registration, identity, provider, dialer, id_tokens: OnceLock::new() }
    }

    fn flow(&self) -> Flow {
        let ClientCredentials { id, secret, in_form } = &self.registration.client;
        let place = if *in_form { AuthType::RequestBody } else { AuthType::BasicAuth };
        let flow = Flow::new(ClientId::new(id.clone())).set_auth_type(place);
        match secret {
            Some(secret) => flow.set_client_secret(ClientSecret::new(secret.expose().to_owned())),
            None => flow,
        }
    }

    /// The URL at which a browser logs in, and what it must bring back.
    pub(super) async fn begin(&self, redirect_uri: &str) -> Result<(String, Attempt), Error> {
        let redirect_uri = RedirectUrl::new(redirect_uri.to_owned())
            .map_err(|_| Error::Invalid("the redirect URI is not a URL"))?;
        let endpoint = self.provider.endpoint("authorization", |it| &it.authorization).await?;
        let flow = self.flow().set_auth_uri(AuthUrl::from_url(endpoint.0.clone()));
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let nonce = random_text();
        let mut request = flow
            .authorize_url(CsrfToken::new_random)
            .add_scopes(self.registration.scopes.iter().cloned().map(Scope::new))
            .set_redirect_uri(Cow::Borrowed(&redirect_uri))
            .set_pkce_challenge(challenge);
        if self.registration.is_open_id() {
            request = request.add_extra_param("nonce", &nonce);
        }
        for (name, value) in &self.registration.parameters {
            request = request.add_extra_param(name, value);
        }
        let (url, state) = request.url();
        Ok((url.into(), Attempt { state: state.into_secret(), redirect_uri, nonce, verifier }))
    }

    /// Exchanges the code that a browser has brought back for a session, which is always a new one.
    pub(super) async fn finish(
        &self,
        attempt: Attempt,
        code: &str,
        from: IpAddr,
    ) -> Result<Session, Error> {
        let _place = self.provider.transport.admit(client_of(from))?;
        let endpoint = self.provider.endpoint("token", |it| &it.token).await?;
        let flow = self.flow().set_token_uri(TokenUrl::from_url(endpoint.0.clone()));
        let request = flow
            .exchange_code(AuthorizationCode::new(code.to_owned()))
            .set_redirect_uri(Cow::Owned(attempt.redirect_uri))
            .set_pkce_verifier(attempt.verifier);
        let send = TokenEndpoint(self.provider.clone(), endpoint.clone());
        let tokens = request.request_async(&send).await.map_err(refusal)?;

        let mut session = Session::new(random_text(), &self.identity, &self.registration.scopes);
        take_tokens(&mut session, &tokens);
        if self.registration.is_open_id() {
            let id_token = tokens.extra_fields().id_token.as_deref();
            let id_token = id_token.ok_or(Error::Invalid("the provider gave no ID token"))?;
            self.take_id_token(&mut session, id_token, Some(&attempt.nonce)).await?;
        }
        self.take_user_info(&mut session).await?;
        if self.principal(&session).name().is_empty() {
            return Err(Error::Invalid("the user lacks the claim that is to be its name"));
        }
        Ok(session)
    }

    /// Has the provider confirm a session. Any error but [`Error::Unavailable`] means that the session is over.
    pub(super) fn renew(&self, mut session: Session) -> BoxFuture<'_, Result<Session, Error>> {
        Box::pin(async move {
            let _place = self.provider.transport.admit("the renewal of sessions")?;
            let Some(refresh_token) = session.refresh_token.clone().map(RefreshToken::new) else {
                let now = get_current_timestamp();
                let is_live = session.token_expiry.is_none_or(|expiry| now < expiry);
                if !is_live || !self.take_user_info(&mut session).await? {
                    return Err(Error::Invalid("there is no token to renew the session with"));
                }
                session.mark_renewed(now);
                return Ok(session);
            };
            let endpoint = self.provider.endpoint("token", |it| &it.token).await?;
            let flow = self.flow().set_token_uri(TokenUrl::from_url(endpoint.0.clone()));
            let send = TokenEndpoint(self.provider.clone(), endpoint.clone());
            let request = flow.exchange_refresh_token(&refresh_token);
            let tokens = request.request_async(&send).await.map_err(refusal)?;
            take_tokens(&mut session, &tokens);

            let claims = async {
                let id_token = tokens.extra_fields().id_token.as_deref();
                if let Some(id_token) = id_token.filter(|_| self.registration.is_open_id()) {
                    self.take_id_token(&mut session, id_token, None).await?;
                }
                self.take_user_info(&mut session).await
            };
            match claims.await {
                // The old refresh token may be spent, so the new one is kept even with the old claims.
                Ok(_) | Err(Error::Unavailable { .. }) => Ok(session),
                Err(error) => Err(error),
            }
        })
    }

    /// Only the ID token of a login has a `nonce` to check. That of a renewal must be the same user's.
    async fn take_id_token(
        &self,
        session: &mut Session,
        id_token: &str,
        nonce: Option<&str>,
    ) -> Result<(), Error> {
        let Registration { client, issuer, logs_out_at_provider, .. } = &self.registration;
        let keys = self.provider.endpoint("key set", |it| &it.keys).await?;
        let decoder = self.id_tokens.get_or_init(|| {
            let any = JwtPolicy::new(KeySource::KeySet(keys.clone()));
            let policy =
                JwtPolicy { issuer: issuer.clone(), audiences: vec![client.id.clone()], ..any };
            Decoder::new(policy, self.dialer.clone())
        });
        let (mut claims, _) = decoder.decode(id_token).await?;
        let is_expected = match nonce {
            Some(nonce) => claims.get("nonce").is_some_and(|own| own == nonce),
            None => claims.get("sub") == session.id_claims.get("sub"),
        };
        let is_for_us = match claims.get("azp") {
            Some(party) => *party == *client.id,
            None => claims["aud"].as_array().is_none_or(|audiences| audiences.len() == 1),
        };
        if !is_expected || !is_for_us || !["sub", "exp"].iter().all(|it| claims.contains_key(*it)) {
            return Err(Error::Invalid("the ID token is not for this login"));
        }
        claims.retain(|name, _| !TOKEN_CLAIMS.contains(&name.as_str()));
        session.id_claims = claims;
        session.id_token = logs_out_at_provider.then(|| id_token.to_owned());
        Ok(())
    }

    /// Returns whether the provider has an endpoint for it.
    async fn take_user_info(&self, session: &mut Session) -> Result<bool, Error> {
        let Some(endpoint) = &self.provider.endpoints().await?.user_info else { return Ok(false) };
        let token = Some(session.access_token.as_str());
        let mut claims: Claims = self.provider.transport.get(endpoint, token).await?;
        if session.id_claims.get("sub").is_some_and(|user| claims.get("sub") != Some(user)) {
            return Err(Error::Invalid("the user info is another user's"));
        }
        claims.retain(|name, value| session.id_claims.get(name) != Some(value));
        session.user_info = claims;
        Ok(true)
    }

    /// With the authorities that Spring Security gives.
    pub(super) fn principal(&self, session: &Session) -> Principal {
        let kind = if self.registration.is_open_id() { "OIDC_USER" } else { "OAUTH2_USER" };
        let scopes = session.scopes.iter().map(|scope| format!("SCOPE_{scope}"));
        let claims = session.id_claims.clone().into_iter().chain(session.user_info.clone());
        self.registration
            .mapping
            .principal(claims.collect(), scopes.chain([kind.to_owned()]).collect())
    }

    /// Ends the token that a session is renewed with, so that no copy of its cookies can be.
    pub(super) async fn revoke(&self, session: &Session) -> Result<(), Error> {
        let endpoint = self.provider.endpoint("revocation", |it| &it.revocation).await?;
        let token = session.refresh_token.as_ref().unwrap_or(&session.access_token);
        self.provider
            .transport
            .post_token(endpoint, &self.registration.client, token)
            .await
            .map(drop)
    }

    /// The URL at which a browser ends its session at the provider, and is then sent to `afterwards`.
    pub(super) async fn logout_url(&self, session: &Session, afterwards: &str) -> Option<String> {
        let id_token = session.id_token.as_ref()?;
        let mut url = self.provider.endpoints().await.ok()?.end_session.clone()?.0;
        url.query_pairs_mut()
            .append_pair("id_token_hint", id_token)
            .append_pair("post_logout_redirect_uri", afterwards);
        Some(url.into())
    }
}

/// What a response leaves out stays as it was.
fn take_tokens(session: &mut Session, tokens: &Tokens) {
    let now = get_current_timestamp();
    session.access_token = tokens.access_token().secret().clone();
    session.token_expiry =
        tokens.expires_in().map(|lifetime| now.saturating_add(lifetime.as_secs()));
    if let Some(token) = tokens.refresh_token() {
        session.refresh_token = Some(token.secret().clone());
    }
    if let Some(scopes) = tokens.scopes() {
        session.scopes = scopes.iter().map(|scope| scope.to_string()).collect();
    }
    session.mark_renewed(now);
}

fn refusal(error: RequestTokenError<Error, BasicErrorResponse>) -> Error {
    match error {
        RequestTokenError::Request(error) => error,
        other => Error::Refused(other.to_string()),
    }
}

fn random_text() -> String {
    CsrfToken::new_random().into_secret()
}
