//! A request's head, and what is settled about its call before the first attempt. The client's settings, the request's
//! own options and the caller's context are combined once, here.

use std::{borrow::Cow, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Extensions, HeaderMap, Method, Request, request, uri::PathAndQuery};

use super::{CallOptions, Policy};
use crate::{context::Context, route::Route};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Grpc,
    Http,
}

/// A request without its body. The balancer supplies the scheme and the host.
#[derive(Clone)]
pub(crate) struct Head {
    pub(crate) method: Method,
    pub(crate) path: PathAndQuery,
    pub(crate) headers: HeaderMap,
    /// Only the user's layers see these.
    pub(crate) extensions: Extensions,
}

impl From<request::Parts> for Head {
    fn from(request::Parts { method, uri, headers, extensions, .. }: request::Parts) -> Self {
        let path = uri.into_parts().path_and_query.unwrap_or(PathAndQuery::from_static("/"));
        Self { method, path, headers, extensions }
    }
}

impl Head {
    /// A request with a copy of the method, the path and the headers.
    pub(super) fn request<B>(&self, body: B) -> Request<B> {
        let mut request = Request::new(body);
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.path.clone().into();
        *request.headers_mut() = self.headers.clone();
        request
    }
}

/// What stays the same for all attempts of one call.
pub(super) struct Plan {
    pub(super) policy: Arc<Policy>,
    pub(super) protocol: Protocol,
    pub(super) idempotent: bool,
    pub(super) streaming: bool,
    pub(super) reconnects: bool,
    /// The request's own timeout, which replaces the client's.
    pub(super) timeout: Option<Duration>,
    pub(super) hash_key: Option<Bytes>,
    pub(super) context: Context,
    template: Option<Cow<'static, str>>,
}

impl Plan {
    pub(super) fn new(
        policy: Arc<Policy>,
        protocol: Protocol,
        Head { method, path, headers, .. }: &Head,
        options: CallOptions,
    ) -> Self {
        let name = if protocol == Protocol::Grpc { path.path() } else { method.as_str() };
        let header_key = || {
            let value = headers.get(policy.hash_header.as_ref()?)?;
            Some(Bytes::copy_from_slice(value.as_bytes()))
        };
        Self {
            idempotent: (options.idempotent)
                .unwrap_or_else(|| method.is_safe() || policy.is_idempotent(name)),
            streaming: options.streaming || policy.is_streaming(name),
            reconnects: options.reconnects,
            timeout: options.timeout,
            hash_key: options.hash_key.or_else(header_key),
            context: Context::current(),
            template: options.route,
            policy,
            protocol,
        }
    }

    /// An HTTP path may hold ids and secrets, so only its template is used.
    pub(super) fn route<'a>(&'a self, head: &'a Head) -> Route<'a> {
        match self.protocol {
            Protocol::Grpc => Route::grpc(head.path.path()),
            Protocol::Http => {
                let template = self.template.as_deref().and_then(|it| it.split('?').next());
                Route::http(&head.method, template.unwrap_or_default())
            }
        }
    }
}
