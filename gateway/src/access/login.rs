//! A browser's login, on the paths that Spring Security has for it.

use std::{sync::Arc, time::Duration};

use axum::response::IntoResponse;
use http::{
    HeaderValue, Method, StatusCode,
    header::{AUTHORIZATION, CACHE_CONTROL, LOCATION, SET_COOKIE},
};
use muster_net::{Credentials, Dialer, is_grpc};
use muster_oauth::{CookieJar, Error, Login, Principal, Registration, SessionKeys, Sessions};
use percent_encoding::utf8_percent_encode;

use super::{pages, site::Site};
use crate::{
    exchange::Exchange,
    filter::{Filter, on_request},
    path,
    refusal::{Refusal, Reply},
    resources::{Cached, Resources},
};

const COOKIES: &str = "muster-gateway-";
const START: &str = "/oauth2/authorization/";
const CALLBACK: &str = "/login/oauth2/code/";
/// The parameter that names the path to go on to after a login.
const RETURN_TO: &str = "return_to";

pub(crate) struct BrowserLogin {
    /// By the registrations and the idle timeout.
    pub(crate) sessions: Cached<(Vec<Registration>, Duration), Sessions>,
    pub(crate) keys: Arc<SessionKeys>,
    /// One for each registration.
    pub(crate) choices: Vec<Choice>,
    /// A template for where a browser goes after it has logged out at the provider too.
    pub(crate) after_logout: Option<String>,
    /// What is taken off each path before routing.
    pub(crate) prefix: String,
    /// What follows the prefix, and stays.
    pub(crate) base: String,
}

/// A provider that a user can log in with.
pub(crate) struct Choice {
    /// The id of its registration.
    pub(crate) id: String,
    pub(crate) name: String,
    /// A template that [`Site::fill`] completes.
    pub(crate) redirect_uri: String,
    /// The path of that URI, after the prefix and the base.
    pub(crate) callback: String,
}

pub(super) enum Page<'a> {
    Choose,
    Start(&'a Choice),
    Callback,
    ConfirmLogout,
    Logout,
}

/// A request for one of the login's own paths.
pub(crate) struct PageRequest<'a> {
    pub(super) login: &'a BrowserLogin,
    pub(super) page: Page<'a>,
    pub(super) jar: CookieJar,
}

impl BrowserLogin {
    pub(super) fn sessions(&self, resources: &Resources) -> &Sessions {
        self.sessions.get(resources, |(registrations, idle_timeout)| {
            let dialer = Dialer::new(resources.tls.clone());
            Sessions::new(registrations.clone(), self.keys.clone(), *idle_timeout, &dialer)
        })
    }

    /// Backends never get them, since one could then act as the user.
    pub(super) fn take_cookies(&self, exchange: &mut Exchange) -> CookieJar {
        // Such a URI shows HTTPS even behind a proxy that is not trusted.
        let is_stated = self.choices.iter().all(|it| it.redirect_uri.starts_with("https:"));
        let is_secure = is_stated || Site::is_secure(exchange);
        CookieJar::take(&mut exchange.headers, COOKIES, is_secure)
    }

    pub(super) fn page(&self, exchange: &Exchange) -> Option<Page<'_>> {
        let path = exchange.path().strip_prefix(&self.base)?;
        // A page of the application may have the same path as a callback that the file has chosen.
        let is_chosen_callback = || {
            self.choices.iter().any(|choice| choice.callback == path)
                && parameter(exchange, "state").is_some()
        };
        match (&exchange.method, path) {
            (&Method::POST, "/logout") => Some(Page::Logout),
            (&Method::GET, _) if path.starts_with(CALLBACK) || is_chosen_callback() => {
                Some(Page::Callback)
            }
            (&Method::GET, "/logout") => Some(Page::ConfirmLogout),
            (&Method::GET, "/login") => Some(Page::Choose),
            (&Method::GET, _) => {
                let id = path.strip_prefix(START)?;
                self.choices.iter().find(|choice| choice.id == id).map(Page::Start)
            }
            _ => None,
        }
    }

    /// The user of the request's session, if it has one.
    pub(super) async fn resume(
        &self,
        exchange: &mut Exchange,
        mut jar: CookieJar,
        resources: &Resources,
    ) -> Result<Option<Principal>, Refusal> {
        let login = self.sessions(resources).resume(&mut jar).await;
        let login = login.map_err(|error| Refusal::Unavailable(error.into()))?;
        set_cookies(exchange, jar);
        let principal = login.as_ref().map(|login| login.principal.clone());
        login.into_iter().for_each(|login| _ = exchange.extensions.insert(login));
        Ok(principal)
    }

    /// Sends a browser to log in. A script, an image or a socket cannot show the provider's page, and gets 401.
    pub(super) fn ask(&self, exchange: &mut Exchange) -> Refusal {
        let headers = &exchange.headers;
        if headers.get("sec-fetch-mode").is_some_and(|mode| mode != "navigate")
            || headers.get("x-requested-with").is_some_and(|it| it == "XMLHttpRequest")
            || exchange.upgrade.is_some()
            || is_grpc(headers)
        {
            return Refusal::Status(StatusCode::UNAUTHORIZED);
        }
        let asked = [Site::stripped_prefix(exchange), exchange.received.as_str()].concat();
        let return_to = (exchange.method == Method::GET).then_some(&*asked);
        let path = match &self.choices[..] {
            [only] => format!("{START}{}", only.id),
            _ => "/login".to_owned(),
        };
        match self.link(exchange, &path, return_to).try_into() {
            Ok(location) => exchange.response_headers.push((LOCATION, location)),
            Err(_) => return Refusal::BAD_REQUEST,
        }
        Refusal::Status(StatusCode::FOUND)
    }

    fn site(&self, exchange: &Exchange) -> Site {
        Site::of(exchange, &[&*self.prefix, &self.base].concat())
    }

    /// One of the gateway's own paths, as a browser must write it.
    fn link(&self, exchange: &Exchange, path: &str, return_to: Option<&str>) -> String {
        let query = return_to
            .map(|it| format!("?{RETURN_TO}={}", utf8_percent_encode(it, path::COMPONENT)));
        [&self.site(exchange).path, path, query.as_deref().unwrap_or_default()].concat()
    }
}

impl PageRequest<'_> {
    pub(crate) async fn answer(self, exchange: &mut Exchange, resources: &Resources) -> Reply {
        let Self { login, page, mut jar } = self;
        let (sessions, site) = (login.sessions(resources), login.site(exchange));
        let return_to = parameter(exchange, RETURN_TO);
        exchange.response_headers.push((CACHE_CONTROL, HeaderValue::from_static("no-store")));
        let query = exchange.query().unwrap_or_default();
        let location = match page {
            Page::Choose => {
                let start =
                    |id| login.link(exchange, &format!("{START}{id}"), return_to.as_deref());
                let providers = login.choices.iter().map(|it| (it.name.as_str(), start(&it.id)));
                return Ok(pages::login(query, providers));
            }
            Page::ConfirmLogout => return Ok(pages::logout()),
            Page::Start(Choice { id, redirect_uri, .. }) => {
                let redirect_uri = site.fill(redirect_uri);
                match sessions.begin(id, &redirect_uri, return_to.as_deref(), &mut jar).await {
                    Ok(url) => url,
                    Err(Error::Invalid(_)) => return Err(Refusal::BAD_REQUEST),
                    Err(error) => return Err(Refusal::Unavailable(error.into())),
                }
            }
            Page::Callback => {
                match sessions.finish(exchange.path(), query, exchange.client, &mut jar).await {
                    Ok(return_to) => return_to.unwrap_or_else(|| format!("{}/", site.path)),
                    Err(error @ Error::Unavailable { .. }) => {
                        return Err(Refusal::Unavailable(error.into()));
                    }
                    Err(error) => {
                        tracing::warn!(client = %exchange.client, "a login failed: {error}");
                        format!("{}/login?error", site.path)
                    }
                }
            }
            Page::Logout => {
                let afterwards = login.after_logout.as_ref().map(|template| site.fill(template));
                let at_provider = sessions.end(&mut jar, afterwards.as_deref()).await;
                at_provider.or(afterwards).unwrap_or_else(|| format!("{}/login?logout", site.path))
            }
        };
        set_cookies(exchange, jar);
        Ok((StatusCode::FOUND, [(LOCATION, location)]).into_response())
    }
}

/// `TokenRelay`: gives the backend the session's access token, if it is of this registration or none is named.
pub(crate) fn token_relay(registration: Option<String>) -> impl Filter {
    on_request(move |exchange| {
        let is_named =
            |login: &&Login| registration.as_ref().is_none_or(|id| *id == login.registration);
        if let Some(login) = exchange.extensions.get::<Login>().filter(is_named) {
            let bearer = Credentials::bearer(login.access_token.expose());
            let bearer = bearer.map_err(|error| Refusal::Unavailable(error.into()))?;
            exchange.headers.insert(AUTHORIZATION, bearer.header().clone());
        }
        Ok(())
    })
}

/// A shared cache that kept such a response would hand the session to others.
fn set_cookies(exchange: &mut Exchange, jar: CookieJar) {
    let changes = jar.into_changes();
    if !changes.is_empty() {
        exchange.response_headers.push((CACHE_CONTROL, HeaderValue::from_static("no-store")));
    }
    exchange.response_headers.extend(changes.into_iter().map(|line| (SET_COOKIE, line)));
}

fn parameter(exchange: &Exchange, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(exchange.query()?.as_bytes());
    pairs.find(|(own, _)| own == name).map(|(_, value)| value.into_owned())
}
