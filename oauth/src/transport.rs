//! Requests to a provider, with limits on their time, size and number.

use std::{
    fmt,
    hash::{Hash, Hasher},
    str::FromStr,
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{
    HeaderValue, Method, Request, Response, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT},
};
use muster_net::{
    Address, Credentials, Dialer, HttpLink, Secret, SharePermit, Shares, open_file_limit,
};
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::{Instant, timeout};
use url::{Position, Url};

use crate::error::{BoxError, Error};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RESPONSE_BYTES: usize = 1 << 20;
/// So a provider that hangs holds no more than this many connections and callers.
const MAX_REQUESTS: usize = 1024;
/// Shorter than servers' own limits, since a `POST` is not repeated if its connection closes under it.
const MAX_IDLE: Duration = Duration::from_secs(2);

/// The URL of one of a provider's endpoints.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Endpoint(pub(crate) Url);

/// Text that is no [`Endpoint`].
#[derive(Debug, thiserror::Error)]
#[error("expected an http:// or https:// URL with no credentials in it")]
pub struct InvalidEndpoint;

impl FromStr for Endpoint {
    type Err = InvalidEndpoint;

    fn from_str(text: &str) -> Result<Self, InvalidEndpoint> {
        let is_sound =
            |url: &Url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@');
        text.parse().ok().filter(is_sound).map(Self).ok_or(InvalidEndpoint)
    }
}

impl TryFrom<String> for Endpoint {
    type Error = InvalidEndpoint;

    fn try_from(text: String) -> Result<Self, InvalidEndpoint> {
        text.parse()
    }
}

/// Without its query, which may hold a secret.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0[..Position::AfterPath])
    }
}

/// How a server proves to a provider which client it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientCredentials {
    /// The client's id.
    pub id: String,
    /// A public client has none.
    pub secret: Option<Secret>,
    /// Whether the secret goes in the form, and not in an `Authorization` header.
    pub in_form: bool,
}

impl Hash for ClientCredentials {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.id.hash(hasher);
    }
}

#[derive(Debug)]
pub(crate) struct Transport {
    dialer: Dialer,
    /// With the time at which each was last used.
    idle: Mutex<Vec<(HttpLink, Instant)>>,
    places: Shares,
}

impl Transport {
    pub(crate) fn new(dialer: Dialer) -> Self {
        let places = Shares::new(MAX_REQUESTS.min(open_file_limit() / 4));
        Self { dialer, idle: Mutex::default(), places }
    }

    /// A place for requests that `party` causes. One party gets half of them at most, so its flood leaves room for others.
    pub(crate) fn admit(&self, party: impl fmt::Display) -> Result<SharePermit, Error> {
        let place = self.places.of(&party.to_string()).try_acquire();
        place.ok_or_else(|| {
            Error::unavailable("the provider", format!("{party} has its share of waiting requests"))
        })
    }

    /// Gets JSON, showing an access token if one is given.
    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        endpoint: &Endpoint,
        token: Option<&str>,
    ) -> Result<T, Error> {
        let mut request = Request::new(Vec::new());
        if let Some(token) = token {
            let bearer =
                Credentials::bearer(token).map_err(|it| Error::unavailable(endpoint, it))?;
            request.headers_mut().insert(AUTHORIZATION, bearer.header().clone());
        }
        let body = successful(endpoint, self.send(endpoint, request).await?)?;
        serde_json::from_slice(&body).map_err(|error| Error::unavailable(endpoint, error))
    }

    /// Posts a token as introspection and revocation take it, and returns the response's body.
    pub(crate) async fn post_token(
        &self,
        endpoint: &Endpoint,
        client: &ClientCredentials,
        token: &str,
    ) -> Result<Vec<u8>, Error> {
        let mut request = Request::new(Vec::new());
        *request.method_mut() = Method::POST;
        let form_type = HeaderValue::from_static("application/x-www-form-urlencoded");
        request.headers_mut().insert(CONTENT_TYPE, form_type);
        let mut fields = vec![("token", token)];
        match client.secret.as_ref().map(Secret::expose) {
            Some(secret) if !client.in_form => {
                // RFC 6749, section 2.3.1, encodes both before Basic does.
                let [id, secret] = [&client.id, secret]
                    .map(|it| String::from_iter(form_urlencoded::byte_serialize(it.as_bytes())));
                let basic = Credentials::basic(&id, &secret);
                request.headers_mut().insert(AUTHORIZATION, basic.header().clone());
            }
            secret => {
                fields.push(("client_id", &client.id));
                fields.extend(secret.map(|secret| ("client_secret", secret)));
            }
        }
        *request.body_mut() =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish().into();
        successful(endpoint, self.send(endpoint, request).await?)
    }

    /// Sends a request to `endpoint`, whatever its own URI is. A response that asks for a later try is an error.
    pub(crate) async fn send(
        &self,
        endpoint: &Endpoint,
        request: Request<Vec<u8>>,
    ) -> Result<Response<Vec<u8>>, Error> {
        let sent = timeout(TIMEOUT, self.exchange(&endpoint.0, request)).await;
        let sent = sent.unwrap_or_else(|_| Err(format!("no answer in {TIMEOUT:?}").into()));
        let response = sent.map_err(|error| Error::unavailable(endpoint, error))?;
        let status = response.status();
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            return Err(Error::unavailable(endpoint, format!("it answered {status}")));
        }
        Ok(response.map(Vec::from))
    }

    fn exchange<'a>(
        &'a self,
        url: &'a Url,
        mut request: Request<Vec<u8>>,
    ) -> BoxFuture<'a, Result<Response<Bytes>, BoxError>> {
        Box::pin(async move {
            *request.uri_mut() = url[Position::BeforePath..Position::AfterQuery].parse()?;
            let headers = request.headers_mut();
            // Without the scheme's own port, since a provider may build its issuer from this.
            headers.insert(HOST, url.authority().parse()?);
            headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
            headers.insert(USER_AGENT, HeaderValue::from_static("muster"));

            let (host, port) =
                url.host_str().zip(url.port_or_known_default()).ok_or(InvalidEndpoint)?;
            let mut link = self.link(Address::new(host, port, url.scheme() == "https"));
            let response = link.fetch(request.map(Bytes::from), MAX_RESPONSE_BYTES).await?;
            self.idle.lock().push((link, Instant::now()));
            Ok(response)
        })
    }

    fn link(&self, address: Address) -> HttpLink {
        let mut idle = self.idle.lock();
        idle.retain(|(_, used)| used.elapsed() < MAX_IDLE);
        match idle.iter().rposition(|(link, _)| *link.url().address() == address) {
            Some(place) => idle.remove(place).0,
            None => HttpLink::new(address.into(), self.dialer.clone()),
        }
    }
}

fn successful(endpoint: &Endpoint, response: Response<Vec<u8>>) -> Result<Vec<u8>, Error> {
    match response.status() {
        status if status.is_success() => Ok(response.into_body()),
        status => Err(Error::Refused(format!("{endpoint} answered {status}"))),
    }
}
