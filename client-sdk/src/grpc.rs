//! Calling a service by name over gRPC, with the clients that tonic generates.
//!
//! ```
//! # use muster_harness::echo::{EchoClient, EchoRequest};
//! # async fn example(muster: muster_sdk::Muster) -> Result<(), tonic::Status> {
//! let channel = muster.grpc("echo").idempotent(["Say"]).streaming(["Chat"]).channel();
//! let reply = EchoClient::new(channel).say(EchoRequest::new("hello")).await?;
//! # Ok(()) }
//! ```
//!
//! A channel sees bytes and not messages, so it has to be told which methods are idempotent, and which are streams
//! that should outlast its timeout: by name as above, or by the service's [descriptor](ClientBuilder::descriptor).
//! [`CallOptions`] says the same of a single call.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use http_body_util::BodyExt;
use tonic::{Status, body::Body};

use crate::{
    balance::Balancer,
    call::{CallOptions, Client, ClientBuilder, Protocol, SendsRequests},
    context,
    discovery::Roster,
};

/// A balanced channel to a service, for any generated tonic client. It connects when first used, and clones are cheap.
///
/// A call that fails on the way gives a [`Status`] whose details [`CallError::of`](crate::CallError::of) finds. A status from the server
/// comes through unchanged.
#[derive(Clone, Debug)]
pub struct Channel(Arc<Client>);

impl Channel {
    /// Starts a channel that needs no [`Muster`](crate::Muster), over a [`Roster::fixed`] for example.
    pub fn builder(service: &str, roster: Roster) -> ClientBuilder<Self> {
        ClientBuilder::alone(service, roster)
    }

    /// Its balancer, which can say which instances it is skipping.
    pub fn balancer(&self) -> &Balancer {
        &self.0.stack.balancer
    }
}

impl SendsRequests for Channel {}

impl ClientBuilder<Channel> {
    /// Reads from the service's `.proto` files which methods are streams, and which are idempotent: those whose
    /// `idempotency_level` is `IDEMPOTENT` or `NO_SIDE_EFFECTS`. A name in [`idempotent`](Self::idempotent) or
    /// [`streaming`](Self::streaming) that is no method is then an error, in code and under the client's name in configuration.
    ///
    /// # Panics
    /// If `file_descriptor_set` is not an encoded `FileDescriptorSet` with a service in it.
    #[track_caller]
    pub fn descriptor(self, file_descriptor_set: &[u8]) -> Self {
        self.described_by(file_descriptor_set)
    }

    /// The channel.
    ///
    /// # Panics
    /// If a setting given in code is out of its range, such as 0 attempts, or names a method that the descriptor lacks.
    #[track_caller]
    pub fn channel(self) -> Channel {
        Channel(self.into_client(Protocol::Grpc))
    }
}

impl tower::Service<Request<Body>> for Channel {
    type Response = Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Self::Response, Status>>;

    /// Always ready, because tonic would turn any error here into `UNKNOWN`.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let mut options: CallOptions = request.extensions_mut().remove().unwrap_or_default();
        // This is where `tonic::Request::set_timeout` ends up.
        options.timeout = options.timeout.or_else(|| context::read_timeout(request.headers()));
        let response = self.0.clone().forward(Protocol::Grpc, request, options);
        Box::pin(
            response.map(move |response| {
                Ok(response?.map(|body| Body::new(body.map_err(Status::from))))
            }),
        )
    }
}
