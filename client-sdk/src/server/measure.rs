//! Measures each request from its head to the end of its response, which is where a gRPC call's status is.

use std::{
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
};

use axum::{
    Router,
    extract::{MatchedPath, Request},
};
use http::{Method, Response, StatusCode, Uri};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tokio::time::Instant;
use tonic::Code;
use tower::util::MapRequestLayer;

use crate::{
    metrics::{Ending, ServedMetrics},
    route::Route,
    status::code_in,
};

/// Where the router leaves the template that a request matched.
#[derive(Clone, Default)]
struct Template(Arc<OnceLock<MatchedPath>>);

/// Has `routes` tell each request's measurement which of them it matched.
pub(super) fn telling_templates(routes: Router) -> Router {
    routes.layer(MapRequestLayer::new(|request: Request| {
        let extensions = request.extensions();
        if let Some((Template(slot), path)) =
            extensions.get::<Template>().zip(extensions.get::<MatchedPath>())
        {
            slot.get_or_init(|| path.clone());
        }
        request
    }))
}

/// What all of a server's measurements share.
pub(super) struct Measures {
    pub(super) metrics: Arc<ServedMetrics>,
    pub(super) grpc_services: Vec<&'static str>,
}

enum Target {
    Grpc(Uri),
    Http(Method, Template),
}

/// One request's entry in the metrics, which is made when this is dropped.
pub(super) struct Measurement {
    measures: Arc<Measures>,
    target: Target,
    began: Instant,
    ending: Ending,
    /// The request was turned away before any route saw it.
    pub(super) was_refused: bool,
}

impl Measurement {
    pub(super) fn begin(measures: &Arc<Measures>, is_grpc: bool, request: &mut Request) -> Self {
        let target = if is_grpc {
            Target::Grpc(request.uri().clone())
        } else {
            let template = Template::default();
            request.extensions_mut().insert(template.clone());
            Target::Http(request.method().clone(), template)
        };
        Self {
            measures: measures.clone(),
            target,
            began: Instant::now(),
            ending: Ending::CANCELLED,
            was_refused: false,
        }
    }

    pub(super) fn elapsed(&self) -> std::time::Duration {
        self.began.elapsed()
    }

    /// Goes on until the end of `response`.
    pub(super) fn follow<B: Body>(mut self, response: Response<B>) -> Response<Measured<B>> {
        match (&self.target, code_in(response.headers())) {
            (Target::Grpc(_), Some(code)) => self.ending = Ending::Grpc(code),
            (Target::Grpc(_), None) if response.status() == StatusCode::OK => {}
            _ => self.ending = Ending::Http(response.status()),
        }
        response.map(|body| Measured { measurement: (!body.is_end_stream()).then_some(self), body })
    }

    /// Whether the call shows that its gRPC method exists. An interceptor refuses a call before it looks at the method.
    fn found_method(&self, route: Route<'_>) -> bool {
        use Code::{PermissionDenied, Unauthenticated, Unimplemented};
        let service = route.path.split('/').next().unwrap_or_default();
        !self.was_refused
            && self.measures.grpc_services.contains(&service)
            && !matches!(
                self.ending,
                Ending::Http(_) | Ending::Grpc(Unimplemented | Unauthenticated | PermissionDenied)
            )
    }
}

impl Drop for Measurement {
    fn drop(&mut self) {
        let route = match &self.target {
            Target::Grpc(uri) => Route::grpc(uri.path()),
            Target::Http(method, Template(path)) => {
                Route::http(method, path.get().map_or("", MatchedPath::as_str))
            }
        };
        let exists = || route.method.is_some() || self.found_method(route);
        let ending = if std::thread::panicking() {
            Ending::Error("panic", Code::Internal)
        } else {
            self.ending
        };
        self.measures.metrics.record(route, exists, ending, self.elapsed());
    }
}

pin_project! {
    pub(super) struct Measured<B> {
        #[pin]
        body: B,
        measurement: Option<Measurement>,
    }
}

impl<B: Body> Body for Measured<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let frame = ready!(this.body.as_mut().poll_frame(cx));
        let has_more =
            matches!(&frame, Some(Ok(frame)) if frame.is_data()) && !this.body.is_end_stream();
        if let Some(mut measurement) = this.measurement.take_if(|_| !has_more) {
            match (&frame, &measurement.target) {
                (Some(Err(_)), _) => {
                    measurement.ending = Ending::Error("interrupted", Code::Internal)
                }
                (Some(Ok(frame)), Target::Grpc(_)) => {
                    let code = frame.trailers_ref().and_then(code_in);
                    measurement.ending = code.map_or(measurement.ending, Ending::Grpc);
                }
                _ => {}
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
