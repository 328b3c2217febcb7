//! One request, as filters see and change it.

use std::{borrow::Cow, net::IpAddr, sync::Arc};

use axum::{body::Body, response::Response};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode,
    header::{HOST, UPGRADE},
    uri::PathAndQuery,
};
use http_body::Body as _;
use hyper::{body::Incoming, upgrade::OnUpgrade};
use muster_net::Peer;

use super::{Forwarding, Refusal, headers, path};
use crate::table::Variable;

pub(crate) struct Exchange {
    pub(crate) method: Method,
    /// Its path always passes [`path::clean`] unchanged.
    pub(crate) target: PathAndQuery,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Body,
    /// Whether the backend gets the `Host` in `headers`, and not its own.
    pub(crate) keeps_host: bool,
    pub(crate) variables: Vec<Variable>,
    /// Headers for the response, whoever makes it.
    pub(crate) notes: Vec<(HeaderName, HeaderValue)>,
    /// The breakers whose fallbacks are being served.
    pub(crate) tripped: Vec<Arc<str>>,
    pub(super) forwards: u8,
    /// Present if the client asks for a WebSocket.
    pub(super) upgrade: Option<OnUpgrade>,

    // As it arrived.
    pub(crate) received: PathAndQuery,
    pub(super) host: Option<HeaderValue>,
    pub(super) peer: Peer,
    pub(super) port: u16,
    trusted: bool,
    /// The peer, or whom a trusted peer speaks for.
    pub(crate) client: IpAddr,
}

impl Exchange {
    /// Headers that are not the client's to send on go first, so that no predicate or filter is misled by them.
    pub(super) fn new(
        request: Request<Incoming>,
        peer: Peer,
        port: u16,
        forwarding: &Forwarding,
    ) -> Self {
        let (mut head, body) = request.into_parts();
        let websocket = head.headers.get(UPGRADE).is_some_and(headers::is_websocket);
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
            notes: Vec::new(),
            tripped: Vec::new(),
            forwards: 0,
            upgrade: head.extensions.remove().filter(|_| websocket),
            received,
            host: head.headers.get(HOST).cloned(),
            headers: head.headers,
            peer,
            port,
            trusted,
            client,
        }
    }

    /// Checks the host and path, and takes the gateway's own prefix off the latter.
    pub(super) fn enter(&mut self, prefix: &str) -> Result<(), Refusal> {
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

    pub(crate) fn path(&self) -> &str {
        self.target.path()
    }

    pub(crate) fn query(&self) -> Option<&str> {
        self.target.query()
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

    pub(crate) fn with_query(&self, query: &str) -> Result<PathAndQuery, Refusal> {
        join(self.path(), Some(query).filter(|query| !query.is_empty()))
    }

    pub(super) fn scheme(&self) -> &'static str {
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

    pub(super) fn add_notes(&mut self, response: &mut Response) {
        for (name, value) in self.notes.drain(..) {
            response.headers_mut().insert(name, value);
        }
    }
}

/// The query's bytes are never decoded, so they cannot be encoded twice.
fn join(path: &str, query: Option<&str>) -> Result<PathAndQuery, Refusal> {
    let joined = query.map_or_else(|| path.to_owned(), |query| [path, "?", query].concat());
    joined.try_into().map_err(|_| Refusal::BAD_REQUEST)
}
