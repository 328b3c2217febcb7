//! `ForwardAuth`: another service decides whether a request goes on.

use axum::{body::Body, response::Response};
use http::{
    HeaderName, HeaderValue, Request,
    header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST},
    uri::PathAndQuery,
};
use muster_net::is_grpc;

use crate::proxy::{Exchange, Refusal, Scope, Upstream, path, remove_where};

const METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
const URI: HeaderName = HeaderName::from_static("x-forwarded-uri");

pub(crate) struct ForwardAuth {
    pub(crate) service: Upstream,
    pub(crate) path: PathAndQuery,
    /// The headers of the service's consent that go to the backend.
    pub(crate) vouched: Vec<HeaderName>,
}

impl ForwardAuth {
    /// Returns the service's response if it refuses. If it cannot be asked, the request fails.
    pub(super) async fn ask(
        &self,
        scope: Scope<'_>,
        exchange: &mut Exchange,
    ) -> Result<Option<Response>, Refusal> {
        // The client must not vouch for itself, even in a spelling that only some backends take for the same.
        remove_where(&mut exchange.headers, |name| {
            let dashed = name.as_str().replace('_', "-");
            self.vouched.iter().any(|vouched| vouched.as_str().replace('_', "-") == dashed)
        });
        let question = self.question(scope, exchange)?;
        let verdict = self.service.send(scope.resources, "", question).await?;
        if !verdict.status().is_success() {
            return match is_grpc(&exchange.headers) {
                true => Err(Refusal::Status(verdict.status())),
                false => Ok(Some(verdict)),
            };
        }
        for name in &self.vouched {
            for value in verdict.headers().get_all(name) {
                exchange.headers.append(name, value.clone());
            }
        }
        Ok(None)
    }

    fn question(&self, scope: Scope<'_>, exchange: &Exchange) -> Result<Request<Body>, Refusal> {
        let mut headers = exchange.headers.clone();
        for name in [HOST, CONTENT_LENGTH, CONTENT_TYPE, CONTENT_ENCODING] {
            headers.remove(name);
        }
        scope.via.write(&mut headers);
        scope.table.forwarding.write(exchange, &mut headers);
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
