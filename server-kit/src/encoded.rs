//! gRPC replies that are encoded once and sent to many. Generated servers send only what they encode themselves.

use std::{
    convert::Infallible,
    future::ready,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::{Buf, BufMut, Bytes};
use futures_util::future::BoxFuture;
use muster_proto::Codec;
use prost::{
    DecodeError, Message,
    encoding::{DecodeContext, WireType, skip_field},
};
use tonic::{
    Request, Response, Status,
    body::Body,
    server::{Grpc, NamedService},
};
use tower::service_fn;

use crate::Replies;

/// The bytes of some message, which are sent as they are.
#[derive(Clone, Debug, Default)]
pub struct Encoded(pub Bytes);

impl Encoded {
    /// Encodes `message`.
    pub fn of(message: &impl Message) -> Self {
        Self(message.encode_to_vec().into())
    }
}

impl Message for Encoded {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(&self.0);
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        skip_field(wire_type, tag, buffer, context)
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

/// The answer to one gRPC call, as a generated server gives it.
pub type GrpcReply = BoxFuture<'static, Result<http::Response<Body>, Infallible>>;

/// A gRPC service that picks its own methods, so that some can answer with [`Encoded`] messages or
/// [`stream_replies`](crate::stream_replies).
pub trait GrpcMethods: Send + Sync + 'static {
    /// The service's full name.
    const NAME: &'static str;

    /// Answers a call to any of its methods, which is the last segment of the path.
    fn call(self: Arc<Self>, request: http::Request<Body>) -> GrpcReply;
}

/// Runs one of [`GrpcMethods`] that takes one request, of up to `max_request_bytes`, and gives one reply.
pub fn grpc_unary<In, Out, F>(
    request: http::Request<Body>,
    max_request_bytes: usize,
    answer: impl FnMut(Request<In>) -> F + Send + 'static,
) -> GrpcReply
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    F: Future<Output = Result<Response<Out>, Status>> + Send + 'static,
{
    Box::pin(async move { Ok(method(max_request_bytes).unary(service_fn(answer), request).await) })
}

/// As [`grpc_unary`], for a method that gives a stream of replies.
pub fn grpc_server_streaming<In, Out, F>(
    request: http::Request<Body>,
    max_request_bytes: usize,
    answer: impl FnMut(Request<In>) -> F + Send + 'static,
) -> GrpcReply
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    F: Future<Output = Result<Response<Replies<Out>>, Status>> + Send + 'static,
{
    Box::pin(async move {
        Ok(method(max_request_bytes).server_streaming(service_fn(answer), request).await)
    })
}

/// Answers a call to a method that [`GrpcMethods`] does not have.
pub fn no_such_method() -> GrpcReply {
    Box::pin(ready(Ok(Status::unimplemented("no such method").into_http())))
}

fn method<In: Message + Default + 'static, Out: Message + 'static>(
    max_request_bytes: usize,
) -> Grpc<Codec<Out, In>> {
    Grpc::new(Codec::default()).max_decoding_message_size(max_request_bytes)
}

/// Makes [`GrpcMethods`] a service for [`Server::grpc`](crate::Server::grpc).
#[derive(Debug)]
pub struct Handwritten<T>(pub Arc<T>);

impl<T> Clone for Handwritten<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: GrpcMethods> NamedService for Handwritten<T> {
    const NAME: &'static str = T::NAME;
}

impl<T: GrpcMethods> tower::Service<http::Request<Body>> for Handwritten<T> {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = GrpcReply;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> GrpcReply {
        T::call(self.0.clone(), request)
    }
}
