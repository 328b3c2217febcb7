//! `JsonToGrpc`: makes a unary gRPC call of a request with a JSON body, and JSON of its reply.

use std::mem;

use anyhow::{Context, anyhow, ensure};
use axum::{
    body::{Body, to_bytes},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{
    HeaderValue, Method, StatusCode,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT},
    uri::PathAndQuery,
};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use prost::Message;
use prost_reflect::{DynamicMessage, MethodDescriptor, SerializeOptions};
use tonic::{Code, Status};

use super::{Filter, Flow, Next};
use crate::{
    client::Unavailable,
    exchange::Exchange,
    refusal::{Refusal, Reply},
};

/// What gRPC's own clients accept by default.
const MAX_REPLY: usize = 4 << 20;
/// Before each message: a byte that says whether it is compressed, and four for its length.
const FRAME_HEAD: usize = 5;

/// It stands last on its route, so the other filters see only JSON and cannot change the method's path.
pub(crate) struct JsonToGrpc {
    method: MethodDescriptor,
    path: PathAndQuery,
    style: SerializeOptions,
    max_request: usize,
}

impl Filter for JsonToGrpc {
    fn request<'a>(
        &'a self,
        exchange: &'a mut Exchange,
        next: Next<'a>,
    ) -> Result<Flow<'a>, Refusal> {
        Ok(Flow::Await(Box::pin(self.call(exchange, next))))
    }
}

impl JsonToGrpc {
    /// With `keeps_names`, a reply has the schema's own field names and plain numbers, as Spring Cloud Gateway 4's did.
    pub(crate) fn new(
        method: MethodDescriptor,
        keeps_names: bool,
        max_request: usize,
    ) -> anyhow::Result<Self> {
        let path = format!("/{}/{}", method.parent_service().full_name(), method.name()).parse()?;
        let style = SerializeOptions::new()
            .use_proto_field_name(keeps_names)
            .stringify_64_bit_integers(!keeps_names);
        Ok(Self { method, path, style, max_request })
    }

    async fn call(&self, exchange: &mut Exchange, next: Next<'_>) -> Reply {
        let json = to_bytes(mem::take(&mut exchange.body), self.max_request).await;
        let json = json.map_err(|error| {
            match anyhow::Chain::new(&error).any(|cause| cause.is::<LengthLimitError>()) {
                true => Refusal::Status(StatusCode::PAYLOAD_TOO_LARGE),
                false => Refusal::BAD_REQUEST,
            }
        })?;
        exchange.body = self.encode(&json).map_err(|_| Refusal::BAD_REQUEST)?.into();
        for name in [ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, EXPECT] {
            exchange.headers.remove(name);
        }
        exchange.headers.remove("grpc-accept-encoding");
        exchange.headers.remove("grpc-encoding");
        exchange.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        exchange.upgrade = None;

        // The backend's client takes no share for a gRPC call, but this one holds a connection of the listener's.
        let service = self.method.parent_service().full_name().to_owned();
        let share = next.resources().waiting.of(&service);
        let _permit = share.try_acquire().ok_or(Unavailable::Full(service))?;
        let method = mem::replace(&mut exchange.method, Method::POST);
        let target = mem::replace(&mut exchange.target, self.path.clone());
        let response = next.run(exchange).await;
        (exchange.method, exchange.target) = (method, target);

        let json = self.decode(response?).await.map_err(|error| {
            tracing::warn!(method = self.path.as_str(), "a gRPC call gave no JSON: {error:#}");
            Refusal::Status(StatusCode::INTERNAL_SERVER_ERROR)
        })?;
        Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
    }

    fn encode(&self, json: &[u8]) -> anyhow::Result<Vec<u8>> {
        let json = if json.trim_ascii().is_empty() { b"{}" } else { json };
        let mut parser = serde_json::Deserializer::from_slice(json);
        let message =
            DynamicMessage::deserialize(self.method.input(), &mut parser)?.encode_to_vec();
        parser.end()?;
        Ok([&[0][..], &u32::try_from(message.len())?.to_be_bytes(), &message].concat())
    }

    async fn decode(&self, response: Response) -> anyhow::Result<Body> {
        let (head, body) = response.into_parts();
        ensure!(head.status == StatusCode::OK, "the backend answered {}", head.status);
        let body = Limited::new(body, MAX_REPLY).collect().await.map_err(|it| anyhow!(it))?;
        // A call that fails at once has its status in the head.
        let status = Status::from_header_map(body.trailers().unwrap_or(&head.headers));
        let status = status.context("the reply has no status")?;
        ensure!(status.code() == Code::Ok, "{:?}: {:?}", status.code(), status.message());
        let frame = body.to_bytes();
        let (start, message) = frame.split_at_checked(FRAME_HEAD).context("it has no message")?;
        ensure!(
            start[0] == 0 && start[1..] == (message.len() as u32).to_be_bytes(),
            "the reply is not one uncompressed message"
        );
        let mut json = serde_json::Serializer::new(Vec::new());
        DynamicMessage::decode(self.method.output(), message)?
            .serialize_with_options(&mut json, &self.style)?;
        Ok(Bytes::from(json.into_inner()).into())
    }
}
