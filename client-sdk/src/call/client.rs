//! The top of the call stack, which a `Channel` and an `HttpClient` share. It makes a request's body replayable, and
//! sends the request through the user's layers, if there are any.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use muster_net::client::expects_continue;
use tower::BoxError;

use super::{
    CallError, CallOptions, ErrorKind, Head, Next, Protocol, Replay, ResponseBody, layers,
    stack::Stack,
};

#[derive(Debug)]
pub(crate) struct Client {
    pub(crate) stack: Arc<Stack>,
    pub(super) layers: Option<Next>,
}

impl Client {
    /// Sends a request with any body.
    pub(crate) fn forward<B>(
        self: Arc<Self>,
        protocol: Protocol,
        request: Request<B>,
        options: CallOptions,
    ) -> impl Future<Output = Result<Response<ResponseBody>, CallError>> + Send + use<B>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let (head, body) = request.into_parts();
        let head = Head::from(head);
        async move {
            let body = if expects_continue(&head.headers) && !body.is_end_stream() {
                // The first read would tell a proxy's client to send it.
                Replay::unread(body, self.replay_buffer())
            } else {
                Replay::new(body, self.replay_buffer()).map_err(|error| self.invalid(error))?
            };
            self.send(protocol, head, options, body).await
        }
    }

    pub(crate) async fn send(
        &self,
        protocol: Protocol,
        head: Head,
        options: CallOptions,
        body: Replay,
    ) -> Result<Response<ResponseBody>, CallError> {
        match &self.layers {
            None => self.stack.send(protocol, head, options, &body).await,
            Some(next) => layers::around_call(next, &self.stack, head, options, &body).await,
        }
    }

    pub(crate) fn replay_buffer(&self) -> usize {
        self.stack.policy.with(|policy| policy.replay_buffer)
    }

    pub(crate) fn invalid(&self, problem: BoxError) -> CallError {
        self.stack.error(ErrorKind::InvalidRequest(problem))
    }
}
