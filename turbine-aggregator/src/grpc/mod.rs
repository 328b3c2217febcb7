//! The gRPC service `muster.turbine.v1.Turbine`: it takes SDK applications' reports, and serves views, histories and totals.

mod history;
mod report;
mod trimmed;

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use futures_util::{FutureExt, StreamExt, stream};
use muster_proto::{
    ServiceName,
    turbine::{
        GetHistoryRequest, GetTotalsRequest, History, ReportRequest, ReportResponse, Totals, View,
        ViewRequest,
        turbine_server::{SERVICE_NAME, Turbine, TurbineServer},
    },
};
use muster_server_kit::{
    Caller, Grant, GrpcMethods, GrpcReply, Handwritten, Replies, Server, stream_replies,
    until_stopping,
};
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming, body::Body};

use self::report::Reports;
use crate::{hub::Hub, view::Selection};

type Reply<T> = Result<Response<T>, Status>;

pub(crate) fn mount(server: &mut Server, hub: &Arc<Hub>) {
    server.grpc(Handwritten(Arc::new(Service { hub: hub.clone(), stopping: server.stopping() })));
}

struct Service {
    hub: Arc<Hub>,
    stopping: CancellationToken,
}

impl Service {
    async fn take_reports(&self, caller: Caller, body: Body) -> Reply<Replies<ReportResponse>> {
        caller.require_any(Grant::Register)?;
        let mut reports = Reports::new(body);
        let feed = report::accept(&self.hub, &caller, &mut reports).await?;
        // The replies are dropped whether the client leaves or dies. A task outlives them, and sees which it was.
        let ending = tokio::spawn(report::follow(feed, reports))
            .map(|ending| ending.unwrap_or_else(|error| Err(Status::internal(error.to_string()))))
            .shared();
        let responses = report::responses(&self.hub, caller).take_until(ending.clone()).map(Ok);
        let failure = ending.into_stream().filter_map(|ending| async { ending.err().map(Err) });
        Ok(until_stopping(responses.chain(failure), &self.stopping))
    }
}

/// The generated server, but for `Report`.
impl GrpcMethods for Service {
    const NAME: &'static str = SERVICE_NAME;

    fn call(self: Arc<Self>, request: http::Request<Body>) -> GrpcReply {
        if !request.uri().path().ends_with("/Report") {
            return tower::Service::call(&mut TurbineServer::from_arc(self), request);
        }
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let caller = Caller::in_extensions(&head.extensions).clone();
            Ok(stream_replies(self.take_reports(caller, body).await.map(Response::into_inner)))
        })
    }
}

fn selection(request: Request<ViewRequest>) -> Result<Selection, Status> {
    Ok(Selection::new(Caller::of(&request).clone(), request.into_inner())?)
}

#[tonic::async_trait]
impl Turbine for Service {
    type ReportStream = Replies<ReportResponse>;
    type WatchStream = Replies<View>;

    /// Never called: [`Service::take_reports`] gets this method first.
    async fn report(&self, _: Request<Streaming<ReportRequest>>) -> Reply<Self::ReportStream> {
        Err(Status::internal("reports are taken before they reach the generated server"))
    }

    async fn get_view(&self, request: Request<ViewRequest>) -> Reply<View> {
        Ok(Response::new(selection(request)?.view(&self.hub, &self.hub.snapshot())))
    }

    /// Each view is made when the connection has room for it, from the newest snapshot, so nothing queues up for a reader.
    async fn watch(&self, request: Request<ViewRequest>) -> Reply<Self::WatchStream> {
        let mut snapshots = self.hub.snapshot.subscribe();
        snapshots.mark_changed();
        let start = (selection(request)?, self.hub.clone(), snapshots, None);
        let views = stream::unfold(start, |(selection, hub, mut snapshots, last)| async move {
            loop {
                snapshots.changed().await.ok()?;
                let snapshot = snapshots.borrow_and_update().clone();
                let view = selection.view(&hub, &snapshot);
                // Only a hash is kept, since a stalled reader would hold a copy for as long as it stays.
                let hash =
                    BuildHasherDefault::<DefaultHasher>::new().hash_one(view.encode_to_vec());
                if last != Some(hash) {
                    return Some((Ok(view), (selection, hub, snapshots, Some(hash))));
                }
            }
        });
        Ok(until_stopping(views, &self.stopping))
    }

    async fn get_totals(&self, request: Request<GetTotalsRequest>) -> Reply<Totals> {
        let service = ServiceName::new(&request.get_ref().service);
        Caller::of(&request).require(Grant::Discover, &service)?;
        let instances = self.hub.sources.lock().totals(&service);
        if !instances.is_empty() {
            self.hub.want_attempts_at(service);
        }
        Ok(Response::new(Totals { instances }))
    }

    async fn get_history(&self, request: Request<GetHistoryRequest>) -> Reply<History> {
        history::find(&self.hub, Caller::of(&request), request.get_ref()).map(Response::new)
    }
}
