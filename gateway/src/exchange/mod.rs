//! One request, as filters see and change it. It also remembers how the request arrived, for the forwarding headers.

mod forwarding;
mod proxies;

use std::{borrow::Cow, net::IpAddr, sync::Arc};

use axum::body::Body;
use http::{
    Extensions, HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Version,
    header::{HOST, UPGRADE},
    uri::PathAndQuery,
};
use http_body::Body as _;
use hyper::{body::Incoming, upgrade::OnUpgrade};
use muster_net::Peer;
use muster_sdk::{breaker::Outcome, meter::MeteredCall};

pub(crate) use self::{
    forwarding::Forwarding,
    proxies::{PRIVATE_NETWORKS, Proxies, last_forwarded_for, network},
};
use crate::{headers, path, pattern::Variable, refusal::Refusal};

/// How many gateways a request may pass. One gateway may rightly be passed twice, so they are counted and not named.
const MAX_GATEWAYS: usize = 10;

/// A request on its way through a route. A backend takes its headers and body, so a filter that needs one of them for
/// the response keeps a copy in [`extensions`](Self::extensions).
#[expect(missing_debug_implementations, reason = "its headers may be secret")]
pub struct Exchange {
    /// The request's method.
    pub method: Method,
    /// Without hop-by-hop headers, or forwarding headers from an untrusted peer.
    pub headers: HeaderMap,
    /// The request's body, which is a stream.
    pub body: Body,
    /// Typed values that filters pass to each other. They follow a `forward:`, and never leave the gateway.
    pub extensions: Extensions,
    /// The peer's address, or the one that a trusted proxy reports.
    pub client: IpAddr,
    /// Its path always passes [`path::clean`] unchanged.
    pub(crate) target: PathAndQuery,
    /// Whether the backend gets the `Host` in `headers`, and not its own.
    pub(crate) keeps_host: bool,
    pub(crate) variables: Vec<Variable>,
    /// They are set on the response, even if it is a refusal.
    pub(crate) response_headers: Vec<(HeaderName, HeaderValue)>,
    /// The breakers whose fallbacks are being served.
    pub(crate) tripped: Vec<Arc<str>>,
    pub(crate) forwards: u8,
    /// The call to a backend that is under way. It is kept here, so that a time limit which drops it can still count it.
    pub(crate) call: Option<MeteredCall>,
    /// Present if the client asks for a WebSocket.
    pub(crate) upgrade: Option<OnUpgrade>,

    // As it arrived.
    pub(crate) received: PathAndQuery,
    version: Version,
    host: Option<HeaderValue>,
    peer: Peer,
    port: u16,
    trusted: bool,
    gateways_passed: usize,
}

impl Exchange {
    /// It first removes the headers that a client may not pass on, so that no predicate or filter is misled by them.
    pub(crate) fn new(
        request: Request<Incoming>,
        peer: Peer,
        port: u16,
        forwarding: &Forwarding,
    ) -> Self {
        let (mut head, body) = request.into_parts();
        let gateways_passed = forwarding::gateways_in(&head.headers);
        let websocket = head
            .headers
            .get(UPGRADE)
            .is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
        let uri = head.uri.into_parts();
        if let Some(host) = uri.authority.and_then(|host| host.as_str().parse().ok()) {
            head.headers.insert(HOST, host);
        }
        headers::clean_request(&mut head.headers);
        let (trusted, client) =
            forwarding.receive(&mut head.headers, peer.address.ip().to_canonical());
        let received = uri.path_and_query.unwrap_or(PathAndQuery::from_static("*"));
        Self {
            method: head.method,
            target: received.clone(),
            body: if body.is_end_stream() { Body::empty() } else { Body::new(body) },
            keeps_host: false,
            variables: Vec::new(),
            extensions: Extensions::new(),
            response_headers: Vec::new(),
            tripped: Vec::new(),
            forwards: 0,
            call: None,
            upgrade: head.extensions.remove().filter(|_| websocket),
            received,
            host: head.headers.get(HOST).cloned(),
            headers: head.headers,
            peer,
            port,
            trusted,
            version: head.version,
            gateways_passed,
            client,
        }
    }

    /// Refuses a loop or a bad host or path, and takes the gateway's own prefix off the path.
    pub(crate) fn enter(&mut self, prefix: &str) -> Result<(), Refusal> {
        if self.gateways_passed >= MAX_GATEWAYS {
            return Err(Refusal::Status(StatusCode::LOOP_DETECTED));
        }
        let mut hosts = self.headers.get_all(HOST).into_iter();
        let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_:[]".contains(byte);
        let sound = hosts.next().is_none_or(|host| host.as_bytes().iter().all(plain));
        if !sound || hosts.next().is_some() || !self.path().starts_with('/') {
            return Err(Refusal::BAD_REQUEST);
        }
        if self.method == Method::CONNECT {
            return Err(Refusal::Status(StatusCode::METHOD_NOT_ALLOWED));
        }
        match path::clean(self.path())? {
            Cow::Borrowed(_) if prefix.is_empty() => Ok(()),
            path => match path.strip_prefix(prefix) {
                Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                    self.target = self.with_path(rest)?;
                    Ok(())
                }
                _ => Err(Refusal::NoRoute),
            },
        }
    }

    /// The path, still encoded.
    pub fn path(&self) -> &str {
        self.target.path()
    }

    /// The query, still encoded.
    pub fn query(&self) -> Option<&str> {
        self.target.query()
    }

    /// What the route's `Path` or `Host` captured as `{name}`, decoded.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.iter().rfind(|it| *it.name == *name).map(|it| it.text.as_str())
    }

    /// Replaces the path with an encoded one. A dot segment or a broken escape in it refuses the request with 400.
    pub fn set_path(&mut self, path: &str) -> Result<(), Refusal> {
        self.target = self.with_path(path)?;
        Ok(())
    }

    /// Replaces the query with an encoded one, or removes it if `query` is empty.
    pub fn set_query(&mut self, query: &str) -> Result<(), Refusal> {
        self.target = join(self.path(), Some(query).filter(|query| !query.is_empty()))?;
        Ok(())
    }

    /// The target with another path, which is checked again: a rewrite can make `..` out of harmless parts.
    pub(crate) fn with_path(&self, path: &str) -> Result<PathAndQuery, Refusal> {
        // A rewrite may bring a query of its own.
        match (path.split_once(['?']), self.query()) {
            (None, query) => join(&path::clean(path)?, query),
            (Some((path, own)), None) => join(&path::clean(path)?, Some(own)),
            (Some((path, own)), Some(query)) => {
                join(&path::clean(path)?, Some(&format!("{own}&{query}")))
            }
        }
    }

    /// The service that the route's last variable names. Empty if there is none.
    pub(crate) fn captured_service(&self) -> &str {
        self.variables.last().and_then(|variable| variable.service.as_deref()).unwrap_or_default()
    }

    /// Counts the call that a time limit has cut short, if a backend had been called.
    pub(crate) fn give_up_call(&mut self, outcome: Outcome) {
        if let Some(call) = self.call.take() {
            call.finish(outcome);
        }
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.peer.secure { "https" } else { "http" }
    }

    /// A trusted proxy may have taken the TLS off, so behind one either scheme counts.
    pub(crate) fn is_own_origin(&self, origin: &str) -> bool {
        origin.split_once("://").zip(self.host.as_ref()).is_some_and(
            |((scheme, authority), host)| {
                authority.as_bytes().eq_ignore_ascii_case(host.as_bytes())
                    && (self.trusted || scheme == self.scheme())
            },
        )
    }
}

/// The query's bytes are never decoded, so they cannot be encoded twice.
fn join(path: &str, query: Option<&str>) -> Result<PathAndQuery, Refusal> {
    let joined = query.map_or_else(|| path.to_owned(), |query| [path, "?", query].concat());
    joined.try_into().map_err(|_| Refusal::BAD_REQUEST)
}
