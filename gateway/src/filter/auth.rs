//! `ForwardAuth`: another service is asked about each request, and decides whether it goes on.

use axum::body::Body;
use http::{
    HeaderMap, HeaderName, HeaderValue, Request,
    header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST},
    uri::PathAndQuery,
};
use muster_net::is_grpc;

use super::{Filter, Flow, Next};
use crate::{
    exchange::Exchange,
    headers::remove_where,
    path,
    refusal::Refusal,
    resources::Resources,
    target::{Scope, Upstream},
};

const METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
const URI: HeaderName = HeaderName::from_static("x-forwarded-uri");

pub(crate) struct ForwardAuth {
    pub(crate) service: Upstream,
    pub(crate) path: PathAndQuery,
    /// The headers that are copied from the service's response to the request.
    pub(crate) copied: Vec<HeaderName>,
}

impl Filter for ForwardAuth {
    /// The client gets the service's response if that refuses. If it cannot be asked, the request fails.
    fn request<'a>(
        &'a self,
        exchange: &'a mut Exchange,
        next: Next<'a>,
    ) -> Result<Flow<'a>, Refusal> {
        remove_in_any_spelling(&mut exchange.headers, self.copied.iter());
        Ok(Flow::Await(Box::pin(async move {
            let request = self.auth_request(next.scope, exchange)?;
            let response = self.service.send(next.resources(), "", request).await?;
            if !response.status().is_success() {
                return match is_grpc(&exchange.headers) {
                    true => Err(Refusal::Status(response.status())),
                    false => Ok(response),
                };
            }
            for name in &self.copied {
                for value in response.headers().get_all(name) {
                    exchange.headers.append(name, value.clone());
                }
            }
            // This frees its connection for other requests.
            drop(response);
            next.run(exchange).await
        })))
    }

    fn prepare(&self, resources: &Resources) {
        self.service.prepare(resources);
    }

    fn is_guard(&self) -> bool {
        true
    }
}

impl ForwardAuth {
    fn auth_request(
        &self,
        scope: Scope<'_>,
        exchange: &Exchange,
    ) -> Result<Request<Body>, Refusal> {
        let mut headers = exchange.headers.clone();
        for name in [HOST, CONTENT_LENGTH, CONTENT_TYPE, CONTENT_ENCODING] {
            headers.remove(name);
        }
        scope.forwarding.write(exchange, &mut headers);
        // With its slashes merged, as the routes saw it.
        let mut uri = path::clean(exchange.received.path())?.into_owned();
        uri.extend(exchange.received.query().into_iter().flat_map(|query| ["?", query]));
        for (name, text) in [(METHOD, exchange.method.as_str()), (URI, &uri)] {
            headers.insert(
                name,
                HeaderValue::try_from(text.as_bytes()).map_err(|_| Refusal::BAD_REQUEST)?,
            );
        }
        let mut request = Request::new(Body::empty());
        *request.uri_mut() = self.path.clone().into();
        *request.headers_mut() = headers;
        Ok(request)
    }
}

/// Removes headers that a client must not set itself, also in a spelling that only some backends take for the same.
pub(crate) fn remove_in_any_spelling<'a>(
    headers: &mut HeaderMap,
    names: impl Iterator<Item = &'a HeaderName>,
) {
    let dashed = |byte: u8| if byte == b'_' { b'-' } else { byte };
    for name in names.map(HeaderName::as_str) {
        remove_where(headers, |other| {
            other.as_str().bytes().map(dashed).eq(name.bytes().map(dashed))
        });
    }
}
