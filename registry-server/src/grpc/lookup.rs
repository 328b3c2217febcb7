//! `GetService`, whose replies are encoded once for each version of a service.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::{BufMut, Bytes};
use futures_util::future::{BoxFuture, ready};
use muster_proto::registry::{
    GetServiceRequest, GetServiceResponse, registry_server::RegistryServer,
};
use muster_server_kit::Grant;
use prost::Message;
use quick_cache::{Weighter, sync::Cache};
use tonic::{
    Request, Response, Status,
    body::Body,
    codec::{Codec, EncodeBuf, Encoder},
    server::{Grpc, NamedService},
};
use tonic_prost::ProstDecoder;

use super::{MAX_REQUEST_BYTES, Reply, Service, split};
use crate::model::{Listing, ServiceName, wire};

const PATH: &str = "/muster.registry.v1.Registry/GetService";
const CACHE_BYTES: u64 = 32 * 1024 * 1024;

/// Each service's last reply, and the version that it was made from.
pub(super) struct ReplyCache(Cache<ServiceName, (u64, Bytes), BySize>);

impl Default for ReplyCache {
    fn default() -> Self {
        Self(Cache::with_weighter(64, CACHE_BYTES, BySize))
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<ServiceName, (u64, Bytes)> for BySize {
    fn weight(&self, name: &ServiceName, (_, reply): &(u64, Bytes)) -> u64 {
        (name.len() + reply.len()) as u64
    }
}

impl Service {
    /// An encoded `GetServiceResponse`.
    pub(super) fn look_up(&self, request: Request<GetServiceRequest>) -> Reply<Bytes> {
        enum Found {
            Encoded(Bytes),
            Changed(u64, Vec<Listing>),
        }
        let (caller, request) = split(request);
        let name = ServiceName::new(&request.service)?;
        caller.require(Grant::Discover, &name)?;
        let cached = self.cache.0.get(&name);
        let found = self.read(|state| {
            if request.polling {
                state.note_poll(Some(&name));
            }
            match (state.service(&name), cached) {
                (None, _) => Found::Encoded(Bytes::new()),
                (Some(service), Some((version, reply))) if version == service.version() => {
                    Found::Encoded(reply)
                }
                (Some(service), _) => {
                    Found::Changed(service.version(), service.listings().cloned().collect())
                }
            }
        })?;
        Ok(Response::new(match found {
            Found::Encoded(reply) => reply,
            Found::Changed(version, listings) => {
                let listings =
                    listings.iter().map(|listing| wire::write_listing(&name, listing)).collect();
                let reply = Bytes::from(GetServiceResponse { listings }.encode_to_vec());
                self.cache.0.insert(name, (version, reply.clone()));
                reply
            }
        }))
    }
}

/// The generated server, but for `GetService`: generated code can send only a message that it encodes itself.
#[derive(Clone)]
pub(super) struct Routes {
    service: Arc<Service>,
    generated: RegistryServer<Service>,
}

impl Routes {
    pub(super) fn new(service: Service) -> Self {
        let service = Arc::new(service);
        Self {
            generated: RegistryServer::from_arc(service.clone())
                .max_decoding_message_size(MAX_REQUEST_BYTES),
            service,
        }
    }
}

impl NamedService for Routes {
    const NAME: &str = RegistryServer::<Service>::NAME;
}

impl tower::Service<http::Request<Body>> for Routes {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        if request.uri().path() != PATH {
            return self.generated.call(request);
        }
        let service = self.service.clone();
        Box::pin(async move {
            let look_up = tower::service_fn(move |request| ready(service.look_up(request)));
            Ok(Grpc::new(Verbatim)
                .max_decoding_message_size(MAX_REQUEST_BYTES)
                .unary(look_up, request)
                .await)
        })
    }
}

/// Sends bytes as they are.
struct Verbatim;

impl Codec for Verbatim {
    type Encode = Bytes;
    type Decode = GetServiceRequest;
    type Encoder = Self;
    type Decoder = ProstDecoder<GetServiceRequest>;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::default()
    }
}

impl Encoder for Verbatim {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, reply: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put(reply);
        Ok(())
    }
}
