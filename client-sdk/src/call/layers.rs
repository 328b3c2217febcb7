//! The two places in the call stack for the user's own tower layers: around a whole call, and around each attempt. A
//! client without layers passes through neither, so only those who use them pay for their boxes.

use std::{convert::Infallible, fmt, sync::Arc};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use muster_net::is_grpc;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};
use tower::{BoxError, Layer, Service, ServiceExt, service_fn, util::BoxCloneSyncService};

use super::{
    CallError, CallOptions, ErrorKind, Head, Protocol, RequestBody, ResponseBody,
    connection::{Connections, Exchange},
    stack::{Reply, Stack},
};

/// The service that a [`ClientLayer`] wraps: the rest of the call stack.
pub type Next = BoxCloneSyncService<Request<RequestBody>, Response<ResponseBody>, BoxError>;

type LayerResult = Result<Response<ResponseBody>, BoxError>;

/// Any [`tower::Layer`] whose service can be cloned and keeps the types of the request and the response.
pub trait ClientLayer: Send + Sync + 'static {
    /// Applies the layer.
    fn wrap(&self, next: Next) -> Next;
}

impl<L, S> ClientLayer for L
where
    L: Layer<Next, Service = S> + Send + Sync + 'static,
    S: Service<Request<RequestBody>, Response = Response<ResponseBody>>,
    S: Clone + Send + Sync + 'static,
    S::Error: Into<BoxError> + 'static,
    S::Future: Send + 'static,
{
    fn wrap(&self, next: Next) -> Next {
        Next::new(self.layer(next).map_err(Into::<BoxError>::into))
    }
}

/// The layers for one of the two places, outermost first.
#[derive(Default)]
pub(super) struct Layers(pub(super) Vec<Box<dyn ClientLayer>>);

impl Layers {
    pub(super) fn for_calls(self, stack: Arc<Stack>) -> Option<Next> {
        self.wrap(Next::new(service_fn(move |request| send_call(stack.clone(), request))))
    }

    pub(super) fn for_attempts(self) -> Option<Next> {
        self.wrap(Next::new(service_fn(send_attempt)))
    }

    fn wrap(self, innermost: Next) -> Option<Next> {
        let layers = self.0.iter().rev();
        (!self.0.is_empty()).then(|| layers.fold(innermost, |next, layer| (**layer).wrap(next)))
    }
}

impl fmt::Debug for Layers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} layers", self.0.len())
    }
}

pub(super) async fn around_call(
    layers: &Next,
    stack: &Stack,
    head: Head,
    options: CallOptions,
    body: &RequestBody,
) -> Result<Response<ResponseBody>, CallError> {
    let mut request = head.request(body.clone());
    *request.extensions_mut() = head.extensions;
    request.extensions_mut().insert(options);
    enter(layers, request).await.map_err(|error| match error.downcast::<CallError>() {
        Ok(error) if error.service() == &**stack.balancer.service() => *error,
        // The layer made a call of its own, to another service.
        Ok(error) => stack.error(ErrorKind::Layer(error)),
        Err(error) => stack.error(ErrorKind::Layer(error)),
    })
}

async fn send_call(stack: Arc<Stack>, request: Request<RequestBody>) -> LayerResult {
    let (mut head, body) = leave(request).map_err(|kind| stack.error(kind))?;
    let options = head.extensions.remove().unwrap_or_default();
    let protocol = if is_grpc(&head.headers) { Protocol::Grpc } else { Protocol::Http };
    Ok(stack.send(protocol, head, options, &body).await?)
}

/// Returns a request from the innermost layer to its attempt, which sends it. A tower service cannot send it itself,
/// because it cannot borrow the attempt's state.
#[derive(Clone)]
struct Return(mpsc::UnboundedSender<(Request<RequestBody>, oneshot::Sender<LayerResult>)>);

pub(super) async fn around_attempt(
    layers: &Next,
    connections: &Connections,
    exchange: &mut Exchange<'_>,
    head: &Head,
    body: &RequestBody,
) -> Reply {
    let (sender, mut returned) = mpsc::unbounded_channel();
    let mut request = head.request(body.clone());
    exchange.choice.address(&mut request).map_err(|error| ErrorKind::Unreachable(error.into()))?;
    request.extensions_mut().clone_from(&head.extensions);
    request.extensions_mut().insert(exchange.choice.instance().clone());
    request.extensions_mut().insert(Return(sender));
    exchange.in_layers = true;
    let send_each = async {
        while let Some((request, mut reply)) = returned.recv().await {
            // The time that the layers took says nothing about the instance.
            exchange.choice.connected();
            (exchange.in_layers, exchange.now) = (false, Instant::now());
            let send = async {
                let (head, body) = leave(request)?;
                connections.send(exchange, &head, &body).await
            };
            tokio::select! {
                result = send => drop(reply.send(result.map_err(BoxError::from))),
                () = reply.closed() => {}
            }
            exchange.in_layers = true;
        }
        std::future::pending::<Infallible>().await
    };
    let result = tokio::select! {
        result = enter(layers, request) => result,
        never = send_each => match never {},
    };
    let reply =
        result.map_err(|it| it.downcast::<ErrorKind>().map_or_else(ErrorKind::Layer, |it| *it));
    exchange.in_layers = !exchange.sent && matches!(reply, Err(ErrorKind::Layer(_)));
    reply
}

async fn send_attempt(mut request: Request<RequestBody>) -> LayerResult {
    let attempt = request.extensions_mut().remove::<Return>();
    let (reply, response) = oneshot::channel();
    _ = attempt.ok_or("the request's extensions were dropped")?.0.send((request, reply));
    response.await.map_err(|_| "the attempt is over")?
}

fn enter(layers: &Next, request: Request<RequestBody>) -> BoxFuture<'static, LayerResult> {
    Box::pin(layers.clone().oneshot(request))
}

/// A layer may have read the body or sent it before, so it is rewound.
fn leave(request: Request<RequestBody>) -> Result<(Head, RequestBody), ErrorKind> {
    let (head, body) = request.into_parts();
    match body.rewind() {
        true => Ok((head.into(), body)),
        false => Err(ErrorKind::Layer("the body is over the `replay-buffer`, or failed".into())),
    }
}
