//! From a server's parts to a running one.

use std::{sync::Arc, time::Instant};

use axum::response::Response;
use futures_util::{
    FutureExt,
    future::{OptionFuture, join},
};
use http::Request;
use hyper::body::Incoming;
use muster_net::{Listener, Peer, is_grpc};
use muster_sdk::server::{RequestMetrics, Routes, metrics_routes};
use prometheus_client::metrics::info::Info;
use tokio_util::sync::CancellationToken;

use super::Server;
use crate::{
    Caller, Grant, Running,
    front_door::{FrontDoor, is_loopback},
    uploads::Uploads,
};

impl Server {
    /// Starts to serve, and registers with the registry if there is one.
    pub fn run(self) -> anyhow::Result<Running> {
        self.launch(|front_door, listener, stopping| front_door.serve(listener, stopping))
    }

    /// Like [`run`](Self::run), but `handle` answers every request on the port, whoever sends it.
    pub fn run_open<H, F>(mut self, handle: H) -> anyhow::Result<Running>
    where
        H: Fn(Request<Incoming>, Peer) -> F + Send + Sync + 'static,
        F: Future<Output = Response> + Send + 'static,
    {
        let admin = self.admin.take();
        self.launch(|front_door, listener, stopping| {
            let admin = admin.map(|admin| front_door.clone().serve(admin, stopping.clone()));
            let counted = move |request: Request<Incoming>, peer| {
                let (started, grpc) = (Instant::now(), is_grpc(request.headers()));
                let front_door = front_door.clone();
                handle(request, peer).inspect(move |response| {
                    front_door.metrics.record(grpc, response, started.elapsed());
                })
            };
            join(listener.serve(counted, stopping.cancelled_owned()), OptionFuture::from(admin))
                .map(drop)
        })
    }

    fn launch<F: Future<Output = ()> + Send + 'static>(
        mut self,
        serve: impl FnOnce(Arc<FrontDoor>, Listener, CancellationToken) -> F,
    ) -> anyhow::Result<Running> {
        let (binary, health) = (self.endpoints.binary, self.health().clone());
        let labels = [("server", binary), ("version", env!("CARGO_PKG_VERSION"))];
        self.metrics.register("muster_build", "The server and its version", Info::new(labels));
        let request_metrics = RequestMetrics::register(&mut self.metrics);
        self.routes.add_http(
            metrics_routes(self.metrics).route_layer(axum::middleware::from_fn(guard_metrics)),
        );
        self.routes.add_http(self.endpoints.into_router());
        self.routes.add_grpc(health.grpc(self.routes.grpc_names()));
        add_reflection(&mut self.routes)?;
        let advertised = self.url.address();
        let advertises_a_proxy = self.settings.advertise.is_some()
            && (advertised.port() != self.address.port() || !is_loopback(advertised.host()));
        let front_door = Arc::new(FrontDoor {
            routes: self.routes.finish(),
            authenticator: self.authenticator,
            local_hosts_only: self.local_hosts_only,
            refuses_proxies: self.local_hosts_only && !advertises_a_proxy,
            advertised: self.url.address().clone(),
            prefix: self.prefix,
            public_paths: self.public_paths,
            body_timeout: self.settings.limits.body_timeout,
            uploads: Uploads::default(),
            metrics: request_metrics,
        });
        let serving = serve(front_door, self.listener, self.lifecycle.stopping.clone());
        tracing::info!(server = binary, address = %self.address, url = %self.url, "listening");
        Ok(self.lifecycle.start(serving, health, self.listing, self.address, self.url))
    }
}

/// Metrics name services and applications.
async fn guard_metrics(
    caller: Caller,
    request: axum::extract::Request,
    next: axum::middleware::Next,
) -> Result<axum::response::Response, crate::Denied> {
    caller.require_all(Grant::Operate).or_else(|_| caller.require_all(Grant::Discover))?;
    Ok(next.run(request).await)
}

/// Both versions, since tools are split between them.
fn add_reflection(routes: &mut Routes) -> anyhow::Result<()> {
    let builder = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(muster_proto::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
        routes
            .grpc_names()
            .into_iter()
            .fold(builder, |builder, name| builder.with_service_name(name))
    };
    let (current, older) = (builder().build_v1()?, builder().build_v1alpha()?);
    routes.add_grpc(current);
    routes.add_grpc(older);
    Ok(())
}
