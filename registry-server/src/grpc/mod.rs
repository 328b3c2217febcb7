//! The gRPC edge, `muster.registry.v1.Registry`, which the SDK and Muster's own tools use. It only translates messages.

mod attach;
mod drain;
mod lookup;
mod watch;

use std::{future::ready, sync::Arc, time::Duration};

use futures_util::StreamExt;
use muster_proto::registry::{
    self as proto, CancelRequest, CancelResponse, DrainProgress, DrainRequest, EditRequest,
    EditResponse, ListServicesRequest, ListServicesResponse, MarkRefreshRequest,
    MarkRefreshResponse, RegisterRequest, RegisterResponse, RenewRequest, RenewResponse,
    ServiceSummary, edit_request::Weight, registry_server::SERVICE_NAME,
};
use muster_server_kit::{
    Caller, Grant, GrpcMethods, GrpcReply, Handwritten, Replies, Server, grpc_server_streaming,
    grpc_unary, no_such_method, until_stopping,
};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, body::Body};

use crate::{
    cluster::Cluster,
    edge::{Api, Edge, Permit},
    eureka::claimed_vips,
    model::{Edit, InstanceKey, Listing, Registration, Rejection, Status, wire},
    rpc::{Reply, split},
    streams::{self, Session as _},
};

const DEFAULT_LEASE: Duration = Duration::from_secs(90);
const DEFAULT_DRAIN_TIMEOUT: Duration = Duration::from_secs(70);
const MAX_DRAIN_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// Operators' drains outlive their callers, so nothing else bounds them.
const MAX_DRAINS: usize = 10_000;

/// Twice the largest record, so that one a little too large is refused with its reason.
const MAX_REQUEST_BYTES: usize = 64 * 1024;

/// It is given the cluster because drains and refresh marks involve every node.
pub(crate) struct GrpcEdge(pub(crate) Arc<Cluster>);

impl Edge for GrpcEdge {
    fn mount(&self, server: &mut Server, api: &Api) -> anyhow::Result<()> {
        let (api, cluster, stopping) = (api.clone(), self.0.clone(), server.stopping());
        let (cache, drains) = (lookup::ReplyCache::default(), Arc::new(Semaphore::new(MAX_DRAINS)));
        let service = Service { api, cluster, stopping, cache, drains };
        server.grpc(Handwritten(Arc::new(service)));
        Ok(())
    }
}

struct Service {
    api: Api,
    cluster: Arc<Cluster>,
    stopping: CancellationToken,
    cache: lookup::ReplyCache,
    drains: Arc<Semaphore>,
}

/// Written by hand, since a generated server can neither send a cached reply nor use [`streams`].
impl GrpcMethods for Service {
    const NAME: &'static str = SERVICE_NAME;

    fn call(self: Arc<Self>, request: http::Request<Body>) -> GrpcReply {
        let path = request.uri().path().strip_prefix('/').and_then(|it| it.split_once('/'));
        match path.map_or("", |(_, method)| method) {
            "Attach" => {
                streams::serve(request, MAX_REQUEST_BYTES, &self.stopping, |caller, requests| {
                    caller.require_any(Grant::Register)?;
                    let (api, cluster) = (self.api.clone(), self.cluster.clone());
                    Ok(attach::Session::new(api, cluster, caller, requests).into_replies())
                })
            }
            "Watch" => {
                streams::serve(request, MAX_REQUEST_BYTES, &self.stopping, |caller, requests| {
                    self.api.check_ready()?;
                    Ok(watch::Session::new(self.api.clone(), caller, requests).into_replies())
                })
            }
            "Register" => {
                grpc_unary(request, MAX_REQUEST_BYTES, move |it| ready(self.register(it)))
            }
            "Renew" => grpc_unary(request, MAX_REQUEST_BYTES, move |it| ready(self.renew(it))),
            "Cancel" => grpc_unary(request, MAX_REQUEST_BYTES, move |it| ready(self.cancel(it))),
            "ListServices" => {
                grpc_unary(request, MAX_REQUEST_BYTES, move |it| ready(self.list_services(it)))
            }
            "GetService" => {
                grpc_unary(request, MAX_REQUEST_BYTES, move |it| ready(self.look_up(it)))
            }
            "Edit" => grpc_unary(request, MAX_REQUEST_BYTES, move |it| self.clone().edit(it)),
            "MarkRefresh" => {
                grpc_unary(request, MAX_REQUEST_BYTES, move |it| self.clone().mark_refresh(it))
            }
            "Drain" => {
                grpc_server_streaming(request, MAX_REQUEST_BYTES, move |it| self.clone().drain(it))
            }
            _ => no_such_method(),
        }
    }
}

impl Service {
    async fn make_edit(
        &self,
        caller: &Caller,
        key: &InstanceKey,
        edit: Edit,
    ) -> Result<Listing, Rejection> {
        let made = self.api.permit(caller, Grant::Operate, &key.service)?.edit(key, edit).await;
        if let Err(Rejection::NotFound(_)) = made {
            // A node that is starting cannot tell that the instance is absent.
            self.api.check_ready()?;
        }
        made
    }

    fn register(&self, request: Request<RegisterRequest>) -> Reply<RegisterResponse> {
        let (caller, RegisterRequest { instance, lease, last_stamp }) = split(request);
        let (permit, key, registration) = read_instance(&self.api, &caller, instance)?;
        let lease = wire::read_span("lease", lease)?.unwrap_or(DEFAULT_LEASE);
        let stamp = permit.register(&key, registration, lease, last_stamp.map(Into::into))?;
        Ok(Response::new(RegisterResponse { stamp: Some(stamp.into()) }))
    }

    fn renew(&self, request: Request<RenewRequest>) -> Reply<RenewResponse> {
        let (caller, request) = split(request);
        let key = wire::read_key(request.key)?;
        let permit = self.api.permit(&caller, Grant::Register, &key.service)?;
        if permit.renew_since(&key, request.last_stamp.map(Into::into)) {
            Ok(Response::new(RenewResponse {}))
        } else {
            Err(Rejection::NotFound(key).into())
        }
    }

    fn cancel(&self, request: Request<CancelRequest>) -> Reply<CancelResponse> {
        let (caller, request) = split(request);
        let key = wire::read_key(request.key)?;
        let permit = self.api.permit(&caller, Grant::Register, &key.service)?;
        let was_listed = permit.cancel(&key, request.last_stamp.map(Into::into))?;
        Ok(Response::new(CancelResponse { was_listed }))
    }

    fn list_services(&self, request: Request<ListServicesRequest>) -> Reply<ListServicesResponse> {
        let all: Vec<_> = self.api.read(Caller::of(&request), None, |view| {
            view.services().map(|(name, service)| (name.clone(), service.counts())).collect()
        })?;
        let count = |count: usize| count.try_into().unwrap_or(u32::MAX);
        let services = all.into_iter().map(|(name, counts)| ServiceSummary {
            name: name.into(),
            instances: count(counts.total()),
            up: count(counts.of(Status::Up)),
        });
        Ok(Response::new(ListServicesResponse { services: services.collect() }))
    }

    async fn edit(self: Arc<Self>, request: Request<EditRequest>) -> Reply<EditResponse> {
        let (caller, request) = split(request);
        let key = wire::read_key(request.key)?;
        if let Some(key) =
            request.clear_metadata.iter().find(|key| request.set_metadata.contains_key(*key))
        {
            return Err(tonic::Status::invalid_argument(format!(
                "the metadata key {key:?} is both set and cleared"
            )));
        }
        let set = request.set_metadata.into_iter().map(|(key, value)| (key, Some(value)));
        let edit = Edit {
            status: request.status.map(wire::read_status).transpose()?,
            until_cancel: false,
            weight: match request.weight {
                Some(Weight::SetWeight(weight)) => Some(Some(weight)),
                Some(Weight::ClearWeight(true)) => Some(None),
                Some(Weight::ClearWeight(false)) | None => None,
            },
            metadata: set
                .chain(request.clear_metadata.into_iter().map(|key| (key, None)))
                .collect(),
        };
        let listing = self.make_edit(&caller, &key, edit).await?;
        Ok(Response::new(EditResponse {
            listing: Some(wire::write_listing(&key.service, &listing)),
        }))
    }

    async fn drain(
        self: Arc<Self>,
        request: Request<DrainRequest>,
    ) -> Reply<Replies<DrainProgress>> {
        let (caller, request) = split(request);
        let (key, timeout) = (wire::read_key(request.key)?, drain_timeout(request.timeout)?);
        let full = |_| Rejection::Full(format!("this node is following {MAX_DRAINS} drains"));
        let _place = self.drains.clone().try_acquire_owned().map_err(full)?;
        let edit = Edit { status: Some(Some(Status::Draining)), ..Edit::default() };
        let listing = self.make_edit(&caller, &key, edit).await?;
        let since = listing.edits.map(|edits| edits.stamp()).unwrap_or_default();
        let drain = self.cluster.drain(key.clone(), since, timeout);
        let (api, by, stopping) =
            (self.api.clone(), caller.name().to_owned(), self.stopping.clone());
        let reports = drain::OperatorDrain { api, key, by, stopping, _place }.start(drain);
        Ok(until_stopping(reports.map(Ok), &self.stopping))
    }

    async fn mark_refresh(
        self: Arc<Self>,
        request: Request<MarkRefreshRequest>,
    ) -> Reply<MarkRefreshResponse> {
        let (caller, request) = split(request);
        self.api.permit(&caller, Grant::Operate, &wire::read_key(request.key.clone())?.service)?;
        self.api.check_ready()?;
        self.cluster.mark_refresh(request).await?;
        Ok(Response::new(MarkRefreshResponse {}))
    }
}

fn read_instance<'a>(
    api: &'a Api,
    caller: &'a Caller,
    instance: Option<proto::Instance>,
) -> Result<(Permit<'a>, InstanceKey, Registration), Rejection> {
    let instance = wire::required("instance", instance)?;
    let key = InstanceKey::new(&instance.service, &instance.id)?;
    let permit = api.permit(caller, Grant::Register, &key.service)?;
    let registration = instance.try_into()?;
    // Whoever claims a service's name as a virtual address gets its traffic.
    claimed_vips(&registration).try_for_each(|vip| caller.require(Grant::Register, vip))?;
    Ok((permit, key, registration))
}

fn drain_timeout(timeout: Option<prost_types::Duration>) -> Result<Duration, Rejection> {
    Ok(wire::read_span("timeout", timeout)?.unwrap_or(DEFAULT_DRAIN_TIMEOUT).min(MAX_DRAIN_TIMEOUT))
}
