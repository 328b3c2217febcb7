//! Gives each request that a server receives its own [`Context`].

use std::{
    pin::Pin,
    task::{self, Poll, ready},
};

use http::{HeaderMap, Request, Response};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tonic::Code;
use tower::{Layer, Service};

use super::{
    Context, Scoped, read_timeout,
    trace::{Role, Span, has_trace},
};
use crate::status::{code_in, is_server_fault};

/// Runs each gRPC or HTTP request, and its response body, in a [`Context`] with the caller's trace,
/// baggage and deadline. A request without a trace starts one.
///
/// [`Muster`](crate::Muster)'s own server has this layer already.
#[derive(Clone, Copy, Debug, Default)]
pub struct InboundLayer(Role);

impl InboundLayer {
    /// The header formats and sampling are those of the installed [`Telemetry`](crate::telemetry::Telemetry).
    pub fn new() -> Self {
        Self::default()
    }

    /// For a proxy, which should not change how its backends are traced. It passes on a trace that it started only if it
    /// has decided whether to sample it: by an exporter, by `OTEL_TRACES_SAMPLER`, or else by `probability`, from 0 to 1.
    pub fn proxy(probability: Option<f64>) -> Self {
        Self(Role::Proxy { probability })
    }

    /// Whether a request comes with a trace, for a server that joins traces and starts none.
    pub fn is_traced(headers: &HeaderMap) -> bool {
        has_trace(headers)
    }

    /// Has `handle` answer `request`, in a context that adds the request's own to `base`.
    pub(crate) fn enter<B, F: Future>(
        self,
        base: Context,
        request: Request<B>,
        handle: impl FnOnce(Request<B>) -> F,
    ) -> InboundFuture<F> {
        let span = Span::server(request.method(), request.uri(), request.headers(), self.0);
        let mut context = span.enter(base);
        if let Some(timeout) = read_timeout(request.headers()) {
            context = context.with_callers_timeout(timeout);
        }
        let response = context.clone().in_scope(|| handle(request));
        let span = span.is_recording().then(|| Box::new(span));
        InboundFuture { response: context.scope(response), span }
    }
}

impl<S> Layer<S> for InboundLayer {
    type Service = InboundService<S>;

    fn layer(&self, inner: S) -> InboundService<S> {
        InboundService(inner, self.0)
    }
}

/// The service that [`InboundLayer`] makes.
#[derive(Clone, Debug)]
pub struct InboundService<S>(S, Role);

impl<S, B, R> Service<Request<B>> for InboundService<S>
where
    S: Service<Request<B>, Response = Response<R>>,
{
    type Response = Response<InboundBody<R>>;
    type Error = S::Error;
    type Future = InboundFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        // Nothing is inherited from the task, which may serve other requests.
        InboundLayer(self.1).enter(Context::default(), request, |request| self.0.call(request))
    }
}

pin_project! {
    /// The response future of [`InboundService`].
    #[derive(Debug)]
    pub struct InboundFuture<F> {
        #[pin]
        response: Scoped<F>,
        // Kept only if it is recorded, since this future and the body are moved often.
        span: Option<Box<Span>>,
    }
}

impl<F: Future<Output = Result<Response<R>, E>>, R, E> Future for InboundFuture<F> {
    type Output = Result<Response<InboundBody<R>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let result = ready!(this.response.as_mut().poll(cx));
        let mut span = this.span.take();
        match (&mut span, &result) {
            (None, _) => {}
            (Some(span), Ok(response)) => record_head(span, response),
            (Some(span), Err(_)) => span.fail("the service failed"),
        }
        let context = this.response.take_value().unwrap_or_default();
        Poll::Ready(result.map(|response| response.map(|body| InboundBody { body, context, span })))
    }
}

pin_project! {
    /// A response body that is polled in its request's [`Context`], and ends the span when dropped.
    #[derive(Debug, Default)]
    pub struct InboundBody<B> {
        #[pin]
        body: B,
        context: Context,
        span: Option<Box<Span>>,
    }
}

impl<B: Body> Body for InboundBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        let frame = ready!(this.context.clone().in_scope(|| this.body.poll_frame(cx)));
        if let (Some(span), Some(frame)) = (this.span, &frame) {
            match frame.as_ref().map(Frame::trailers_ref) {
                Ok(Some(trailers)) => record_grpc_status(span, trailers),
                Ok(None) => {}
                Err(_) => span.fail("the response body failed"),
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

fn record_head<R>(span: &mut Span, response: &Response<R>) {
    span.record("http.response.status_code", i64::from(response.status().as_u16()));
    if response.status().is_server_error() {
        span.fail(response.status());
    }
    record_grpc_status(span, response.headers());
}

fn record_grpc_status(span: &mut Span, headers: &HeaderMap) {
    let Some(code) = code_in(headers) else { return };
    span.record("rpc.grpc.status_code", code as i64);
    // OpenTelemetry's conventions count a missing method against the server too.
    if is_server_fault(code) || code == Code::Unimplemented {
        span.fail(code);
    }
}
