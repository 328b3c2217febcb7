//! Git's "smart" protocol over HTTP: logins, redirects and proxies.

use std::{
    env,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http::{HeaderName, Request, header, response::Parts};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    body::Incoming,
    client::conn::http1::{self, SendRequest},
};
use hyper_util::rt::TokioIo;
use muster_net::{Credentials, Secret};
use tokio_util::task::AbortOnDropHandle;
use url::{Origin, Position, Url};

use super::{Transport, dial, proxy::Proxy, tls, within};
use crate::{
    git::{
        error::{FetchError, quote},
        remote::address_of,
    },
    settings::GitSettings,
};

const LIST_PATH: &str = "/info/refs";
const LIST_QUERY: &str = "service=git-upload-pack";
const MAX_REDIRECTS: usize = 10;
/// How much of a body that is of no use is read, in order to keep its connection.
const MAX_SKIPPED: usize = 64 << 10;
/// Some hosts answer only a client whose name starts with `git/`.
const USER_AGENT: &str = concat!("git/2.0 (muster ", env!("CARGO_PKG_VERSION"), ")");

pub(super) struct HttpLink {
    settings: Arc<GitSettings>,
    /// The repository's URL, after any redirects.
    base: Url,
    /// What is sent with each request.
    login: Option<Credentials>,
    connection: Option<Connection>,
    body: Option<Incoming>,
}

struct Connection {
    origin: Origin,
    sender: SendRequest<Full<Bytes>>,
    /// The proxy that takes each request. One that only opened a tunnel is not kept.
    proxy: Option<Proxy>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl HttpLink {
    /// Asks for the list of references. As in git, only this request follows redirects, and credentials are first sent
    /// when the host asks for them.
    pub(super) async fn open(transport: &mut Transport, own: Url) -> Result<Self, FetchError> {
        let (user, password) = (transport.username.as_deref(), transport.password.as_ref());
        let credentials = (user.is_some() || password.is_some()).then(|| {
            Credentials::basic(user.unwrap_or("git"), password.map_or("", Secret::expose))
        });
        let settings = Arc::clone(&transport.settings);
        let timeout = settings.timeout;
        let mut link =
            Self { settings, base: own.clone(), login: None, connection: None, body: None };
        for _ in 0..=MAX_REDIRECTS + 1 {
            let is_own = may_log_in(&own, &link.base);
            link.login = credentials.clone().filter(|_| is_own && transport.expects_login);
            let url = link.url(LIST_PATH, Some(LIST_QUERY));
            let head = within(timeout, link.request(&url, None)).await?;
            match head.status.as_u16() {
                301..=303 | 307 | 308 => link.base = redirect(&url, &head)?,
                401 if !is_own => {
                    let host = address_of(&url);
                    let message = format!("redirected to {host}, which asks for credentials");
                    return Err(FetchError::Forbidden(message));
                }
                // Azure DevOps answers 203, with a page to sign in on.
                401 | 203 if is_own && link.login.is_none() && credentials.is_some() => {
                    check_schemes(&head)?;
                    transport.expects_login = true;
                }
                _ => return link.check(&head, "advertisement").map(|()| link),
            }
        }
        Err(anyhow!("the remote redirected more than {MAX_REDIRECTS} times").into())
    }

    pub(super) async fn send(&mut self, request: Bytes) -> Result<(), FetchError> {
        let head = self.request(&self.url("/git-upload-pack", None), Some(request)).await?;
        self.check(&head, "result").map_err(|error| match error {
            // The repository was there a moment ago.
            FetchError::Absent(status) => anyhow!("the remote answered {status}").into(),
            other => other,
        })
    }

    pub(super) async fn receive(&mut self) -> Result<Option<Bytes>, FetchError> {
        let Some(body) = &mut self.body else { return Ok(None) };
        let frame = body.frame().await.transpose().context("cannot receive")?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    fn url(&self, path: &str, query: Option<&str>) -> Url {
        let mut url = self.base.clone();
        url.set_path(&[self.base.path().trim_end_matches('/'), path].concat());
        url.set_query(query);
        url
    }

    /// Fails unless the response is git's own, of the given kind.
    fn check(&self, head: &Parts, kind: &str) -> Result<(), FetchError> {
        let (status, retry_after) = (head.status, retry_after(head));
        let content_type = text(head, header::CONTENT_TYPE).to_ascii_lowercase();
        Err(match status.as_u16() {
            200 if content_type.starts_with(&format!("application/x-git-upload-pack-{kind}")) => {
                return Ok(());
            }
            200 => {
                let content_type = quote(content_type.as_bytes());
                anyhow!("the remote answered with {content_type:?}, and not as a git host").into()
            }
            401 | 203 if self.login.is_some() => {
                FetchError::Login("the remote refused the credentials".into())
            }
            401 => FetchError::Forbidden("authentication failed: no credentials are set".into()),
            403 => FetchError::Forbidden(format!("the remote answered {status}")),
            404 | 410 => FetchError::Absent(status.to_string()),
            407 => Proxy::refusal(status),
            429 => FetchError::Throttled { status, retry_after },
            503 if retry_after.is_some() => FetchError::Throttled { status, retry_after },
            _ => anyhow!("the remote answered {status}").into(),
        })
    }

    /// Sends a `GET`, or a `POST` of `body`, and keeps the response's body for [`receive`](Self::receive).
    async fn request(&mut self, url: &Url, body: Option<Bytes>) -> Result<Parts, FetchError> {
        let mut response = None;
        if let Some(mut connection) = self.connection.take()
            && let Some(last) = self.body.take()
            && connection.origin == url.origin()
            && Limited::new(last, MAX_SKIPPED).collect().await.is_ok()
        {
            // The host may have closed it. No request of a fetch changes anything, so it is safe to send one again.
            let outcome = connection.send(url, self.login.as_ref(), body.clone()).await;
            response = outcome.ok().map(|response| (connection, response));
        }
        let (connection, response) = match response {
            Some(answered) => answered,
            None => {
                let mut connection = Connection::open(url, &self.settings).await?;
                let response = connection.send(url, self.login.as_ref(), body).await?;
                (connection, response)
            }
        };
        let (head, body) = response.into_parts();
        (self.connection, self.body) = (Some(connection), Some(body));
        Ok(head)
    }
}

impl Connection {
    async fn open(url: &Url, settings: &GitSettings) -> Result<Self, FetchError> {
        let address = address_of(url);
        let setting = settings.proxy.as_ref().map(Secret::expose);
        let mut proxy = Proxy::choose(&address, setting, |name| env::var(name).ok())?;
        let mut io = match &proxy {
            Some(proxy) => proxy.connect(settings).await?,
            None => dial(&address, settings.timeout).await?,
        };
        if address.is_secure() {
            if let Some(proxy) = proxy.take() {
                proxy.tunnel(&mut io, &address).await?;
            }
            io = tls::connect(io, &address, settings.skip_tls_verification).await?;
        }
        let (sender, driver) = http1::Builder::new()
            .title_case_headers(true)
            .handshake(TokioIo::new(io))
            .await
            .context("cannot start HTTP")?;
        let _driver = AbortOnDropHandle::new(tokio::spawn(driver));
        Ok(Self { origin: url.origin(), sender, proxy, _driver })
    }

    async fn send(
        &mut self,
        url: &Url,
        login: Option<&Credentials>,
        body: Option<Bytes>,
    ) -> anyhow::Result<http::Response<Incoming>> {
        let start =
            if self.proxy.is_some() { Position::BeforeScheme } else { Position::BeforePath };
        let target = &url[start..Position::AfterQuery];
        let mut request = match body {
            Some(_) => Request::post(target)
                .header(header::CONTENT_TYPE, "application/x-git-upload-pack-request")
                .header(header::ACCEPT, "application/x-git-upload-pack-result"),
            // A cache on the way would hide a push.
            None => Request::get(target)
                .header(header::ACCEPT, "*/*")
                .header(header::PRAGMA, "no-cache"),
        };
        request = request
            .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort])
            .header(header::USER_AGENT, USER_AGENT);
        if let Some(login) = login {
            request = request.header(header::AUTHORIZATION, login.header());
        }
        if let Some(login) = self.proxy.as_ref().and_then(|proxy| proxy.login.as_ref()) {
            request = request.header(header::PROXY_AUTHORIZATION, login.header());
        }
        let request = request.body(Full::new(body.unwrap_or_default()))?;
        self.sender.ready().await?;
        self.sender.send_request(request).await.context("the remote sent no HTTP response")
    }
}

/// Credentials go only where the settings point, or to the same host over TLS in place of plain HTTP.
fn may_log_in(own: &Url, url: &Url) -> bool {
    url.origin() == own.origin()
        || (url.host() == own.host() && own.scheme() == "http" && url.scheme() == "https")
}

/// The repository's new URL. A redirect that leads to no repository, such as one to a login page, is not followed.
fn redirect(from: &Url, head: &Parts) -> anyhow::Result<Url> {
    let location = head.headers.get(header::LOCATION).context("a redirect has no location")?;
    let mut url = from
        .join(&String::from_utf8_lossy(location.as_bytes()))
        .context("a redirect's location is malformed")?;
    // These may be secrets. Removing them fails only for a URL with no host, which is refused below.
    let _ = (url.set_username(""), url.set_password(None));
    let shown = quote(url[..Position::AfterPath].as_bytes());
    ensure!(
        url.scheme() == "https" || url.scheme() == from.scheme(),
        "the remote redirected to {shown}, which is not HTTPS"
    );
    let path = url.path().strip_suffix(LIST_PATH).map(str::to_owned);
    let path =
        path.with_context(|| format!("the remote redirected to {shown}, which is no repository"))?;
    url.set_path(&path);
    Ok(url)
}

/// Fails if the host names the ways to log in, and Basic is not among them.
fn check_schemes(head: &Parts) -> Result<(), FetchError> {
    let challenges = head.headers.get_all(header::WWW_AUTHENTICATE).iter();
    let offered = challenges.map(|value| value.as_bytes()).collect::<Vec<_>>().join(&b',');
    let mut schemes = offered.split(|byte| b", ".contains(byte));
    if offered.is_empty() || schemes.any(|scheme| scheme.eq_ignore_ascii_case(b"basic")) {
        return Ok(());
    }
    let offered = quote(&offered);
    let message = format!("authentication failed: the remote offers {offered}, and not Basic");
    Err(FetchError::Forbidden(message))
}

fn retry_after(head: &Parts) -> Option<Duration> {
    let value = text(head, header::RETRY_AFTER);
    let date = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    value.parse().ok().map(Duration::from_secs).or_else(date)
}

fn text(head: &Parts, name: HeaderName) -> &str {
    head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn head(name: HeaderName, value: &str) -> Parts {
        http::Response::builder().header(name, value).body(()).unwrap().into_parts().0
    }

    #[test]
    fn a_redirect_must_lead_to_a_repository_and_keep_tls() {
        let from = Url::parse("https://git.test/a/info/refs?service=git-upload-pack").unwrap();
        for (location, expected) in [
            ("/a.git/info/refs", Some("https://git.test/a.git")),
            ("//me:hunter2@other.test/b/info/refs", Some("https://other.test/b")),
            ("/login?next=/a/info/refs", None),
            ("http://git.test/a/info/refs", None),
            ("file:///a/info/refs", None),
            ("mailto:a/info/refs", None),
            ("https://me:hunter2@git.test/login?token=hunter2", None),
            ("https://[", None),
        ] {
            let url = redirect(&from, &head(header::LOCATION, location));
            assert_eq!(url.as_ref().ok().map(Url::as_str), expected, "{location}");
            assert!(!format!("{url:?}").contains("hunter2"));
        }
    }

    #[test]
    fn credentials_stay_with_their_host() {
        for (own, url, expected) in [
            ("https://git.test/a", "https://GIT.test:443/b", true),
            ("http://git.test:8080/a", "https://git.test/a", true),
            ("https://git.test/a", "https://git.test:8443/a", false),
            ("https://git.test/a", "https://eu.git.test/a", false),
            ("http://git.test/a", "https://other.test/a", false),
        ] {
            assert_eq!(may_log_in(&own.parse().unwrap(), &url.parse().unwrap()), expected, "{url}");
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let pause = |value: &str| retry_after(&head(header::RETRY_AFTER, value));
        assert_eq!(pause("120"), Some(Duration::from_secs(120)));
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(600));
        assert!((500..=600).contains(&pause(&date).unwrap().as_secs()));
        assert_eq!(pause("soon"), None);
    }
}
