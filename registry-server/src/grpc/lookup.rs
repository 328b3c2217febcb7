//! `GetService`. Its replies are encoded once for each version of a service, since most callers ask for the same one.

use muster_proto::registry::{GetServiceRequest, GetServiceResponse};
use muster_server_kit::Encoded;
use quick_cache::{Weighter, sync::Cache};
use tonic::{Request, Response};

use super::Service;
use crate::{
    edge::{Edition, Resolved},
    model::{ServiceName, parse_service, wire},
    rpc::{Reply, split},
};

const CACHE_BYTES: u64 = 32 * 1024 * 1024;

/// Each service's last reply, and the edition that it was made from.
pub(super) struct ReplyCache(Cache<ServiceName, (Edition, Encoded), BySize>);

impl Default for ReplyCache {
    fn default() -> Self {
        Self(Cache::with_weighter(64, CACHE_BYTES, BySize))
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<ServiceName, (Edition, Encoded)> for BySize {
    fn weight(&self, name: &ServiceName, (_, reply): &(Edition, Encoded)) -> u64 {
        (name.len() + reply.0.len()) as u64
    }
}

impl Service {
    /// An encoded `GetServiceResponse`.
    pub(super) fn look_up(&self, request: Request<GetServiceRequest>) -> Reply<Encoded> {
        let (caller, request) = split(request);
        let name = parse_service(&request.service)?;
        let kept = self.cache.0.get(&name);
        let resolved = match request.polling {
            true => self.api.poll(&caller, Some(&name), |view| view.resolve(&name, kept))?,
            false => self.api.read(&caller, Some(&name), |view| view.resolve_own(&name, kept))?,
        };
        Ok(Response::new(match resolved {
            Resolved::Kept(reply) => reply,
            // Made-up names must not push real ones out of the cache.
            Resolved::Fresh(listings, _) if listings.is_empty() => Encoded::default(),
            Resolved::Fresh(listings, edition) => {
                let listings =
                    listings.iter().map(|listing| wire::write_listing(&name, listing)).collect();
                let reply = Encoded::of(&GetServiceResponse { listings });
                if let Some(edition) = edition {
                    self.cache.0.insert(name, (edition, reply.clone()));
                }
                reply
            }
        }))
    }
}
