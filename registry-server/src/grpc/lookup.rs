//! `GetService`. Its replies are encoded once for each version of a service, since most callers ask for the same one.

use std::{future::ready, sync::Arc};

use muster_proto::registry::{
    GetServiceRequest, GetServiceResponse,
    registry_server::{RegistryServer, SERVICE_NAME},
};
use muster_server_kit::{Encoded, GrpcMethods, GrpcReply};
use quick_cache::{Weighter, sync::Cache};
use tonic::{Request, Response, body::Body};

use super::{MAX_REQUEST_BYTES, Service};
use crate::{
    edge::View,
    model::{Listing, ServiceName, parse_service, wire},
    rpc::{Reply, split},
};

const PATH: &str = "/muster.registry.v1.Registry/GetService";
const CACHE_BYTES: u64 = 32 * 1024 * 1024;

/// Each service's last reply, and the version that it was made from.
pub(super) struct ReplyCache(Cache<ServiceName, (u64, Encoded), BySize>);

impl Default for ReplyCache {
    fn default() -> Self {
        Self(Cache::with_weighter(64, CACHE_BYTES, BySize))
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<ServiceName, (u64, Encoded)> for BySize {
    fn weight(&self, name: &ServiceName, (_, reply): &(u64, Encoded)) -> u64 {
        (name.len() + reply.0.len()) as u64
    }
}

impl Service {
    /// An encoded `GetServiceResponse`.
    pub(super) fn look_up(&self, request: Request<GetServiceRequest>) -> Reply<Encoded> {
        enum Found {
            Encoded(Encoded),
            /// With the version to cache the reply under, if it is the same for every caller.
            Listings(Option<u64>, Vec<Listing>),
        }
        let (caller, request) = split(request);
        let name = parse_service(&request.service)?;
        let cached = self.cache.0.get(&name);
        let find = |view: View<'_>| {
            let mut all = if request.polling { view.aliased(&name) } else { Vec::new() };
            if !all.is_empty() {
                all.extend(view.service(&name).into_iter().flat_map(|own| own.listings().cloned()));
                return Found::Listings(None, all);
            }
            match (view.service(&name), cached) {
                (None, _) => Found::Encoded(Encoded::default()),
                (Some(service), Some((version, reply))) if version == service.version() => {
                    Found::Encoded(reply)
                }
                (Some(service), _) => {
                    Found::Listings(Some(service.version()), service.listings().cloned().collect())
                }
            }
        };
        let found = if request.polling {
            self.api.poll(&caller, Some(&name), find)?
        } else {
            self.api.read(&caller, Some(&name), find)?
        };
        Ok(Response::new(match found {
            Found::Encoded(reply) => reply,
            Found::Listings(version, listings) => {
                let listings =
                    listings.iter().map(|listing| wire::write_listing(&name, listing)).collect();
                let reply = Encoded::of(&GetServiceResponse { listings });
                if let Some(version) = version {
                    self.cache.0.insert(name, (version, reply.clone()));
                }
                reply
            }
        }))
    }
}

/// The generated server, but for `GetService`.
impl GrpcMethods for Service {
    const NAME: &'static str = SERVICE_NAME;

    fn call(self: Arc<Self>, request: http::Request<Body>) -> GrpcReply {
        if request.uri().path() != PATH {
            let mut generated =
                RegistryServer::from_arc(self).max_decoding_message_size(MAX_REQUEST_BYTES);
            return tower::Service::call(&mut generated, request);
        }
        Box::pin(async move {
            let look_up = tower::service_fn(move |request| ready(self.look_up(request)));
            Ok(Encoded::grpc(MAX_REQUEST_BYTES).unary(look_up, request).await)
        })
    }
}
