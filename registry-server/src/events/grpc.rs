//! The gRPC edge: `muster.events.v1`.

use std::{future::ready, sync::Arc};

use futures_util::{
    StreamExt,
    stream::{self, Fuse},
};
use muster_proto::events::{
    self as proto, Envelope, ForwardRequest, ForwardResponse, Found, Interest, PublishRequest,
    Receipt, RefreshRequest, Subscribed, TailRequest, Target,
    delivery::Delivery,
    events_server::SERVICE_NAME,
    relay_server::{self, RelayServer},
};
use muster_sdk::events::{CloudEvent, Event, Refresh};
use muster_server_kit::{
    Caller, GrpcMethods, GrpcReply, Handwritten, Replies, Server, grpc_server_streaming,
    grpc_unary, no_such_method, stream_replies, stream_requests, until_stopping,
};
use tonic::{Request, Response, Status, Streaming, body::Body};

use super::{Events, hub::Feed, invalid, subscriber::Filter};
use crate::rpc::{Reply, split, write_nodes};

/// It is the default of generated servers.
const MAX_REQUEST_BYTES: usize = 4 << 20;

type Deliveries = Replies<proto::Delivery>;

pub(super) fn mount(server: &mut Server, events: &Arc<Events>) {
    server.grpc(Handwritten(Arc::new(Service(events.clone()))));
    server.grpc(RelayServer::new(Service(events.clone())));
}

struct Service(Arc<Events>);

impl Service {
    fn deliver(
        &self,
        caller: Caller,
        filter: Filter,
        interests: Option<Streaming<Interest>>,
    ) -> Reply<Deliveries> {
        let first = subscribed(&self.0, &filter);
        let session = Session {
            feed: self.0.hub.subscribe(filter)?,
            events: self.0.clone(),
            caller,
            interests: stream::iter(interests).flatten().boxed().fuse(),
        };
        let rest = stream::try_unfold(session, async |mut session| {
            Ok(Some((session.next().await?, session)))
        });
        let deliveries = stream::iter([Ok::<_, Status>(first)])
            .chain(rest)
            .map(|next| next.map(|delivery| proto::Delivery { delivery: Some(delivery) }));
        Ok(until_stopping(deliveries, &self.0.stopping))
    }
}

struct Session {
    events: Arc<Events>,
    caller: Caller,
    feed: Feed,
    /// The session goes on after these end, since a command-line tool sends one and then only listens.
    interests: Fuse<Replies<Interest>>,
}

impl Session {
    async fn next(&mut self) -> Result<Delivery, Status> {
        tokio::select! {
            biased;
            Some(interest) = self.interests.next() => {
                let filter = Filter::of_application(&self.caller, interest?)?;
                let answer = subscribed(&self.events, &filter);
                self.feed.replace_filter(filter);
                Ok(answer)
            }
            delivery = self.feed.next() => Ok(delivery),
        }
    }
}

fn subscribed(events: &Events, filter: &Filter) -> Delivery {
    let nodes = write_nodes(events.registry.rules(), &events.registry.nodes().borrow());
    Delivery::Subscribed(Subscribed {
        refusal: filter.check_service().err().map(|denied| denied.to_string()).unwrap_or_default(),
        nodes: nodes.urls,
        nodes_vouched: nodes.vouched,
    })
}

/// Written by hand, since a generated server would keep room for the largest event with each subscriber.
impl GrpcMethods for Service {
    const NAME: &'static str = SERVICE_NAME;

    fn call(self: Arc<Self>, request: http::Request<Body>) -> GrpcReply {
        match request.uri().path().rsplit('/').next() {
            Some("Publish") => {
                grpc_unary(request, MAX_REQUEST_BYTES, move |it| self.clone().publish(it))
            }
            Some("Refresh") => {
                grpc_unary(request, MAX_REQUEST_BYTES, move |it| self.clone().refresh(it))
            }
            Some("Tail") => {
                grpc_server_streaming(request, MAX_REQUEST_BYTES, move |it| ready(self.tail(it)))
            }
            Some("Subscribe") => Box::pin(async move {
                Ok(stream_replies(self.subscribe(request).await.map(Response::into_inner)))
            }),
            _ => no_such_method(),
        }
    }
}

impl Service {
    async fn publish(self: Arc<Self>, request: Request<PublishRequest>) -> Reply<Receipt> {
        let (caller, PublishRequest { event, target }) = split(request);
        let event = Envelope::parse(&event).map_err(invalid)?;
        Ok(Response::new(self.0.publish(&caller, event, target.unwrap_or_default()).await?))
    }

    async fn refresh(self: Arc<Self>, request: Request<RefreshRequest>) -> Reply<Receipt> {
        let (caller, RefreshRequest { target }) = split(request);
        let event = self.0.own_event(CloudEvent::new(Refresh::TYPE, Refresh)).map_err(invalid)?;
        Ok(Response::new(self.0.publish(&caller, event, target.unwrap_or_default()).await?))
    }

    fn tail(&self, request: Request<TailRequest>) -> Reply<Deliveries> {
        let (caller, TailRequest { types, target, observer }) = split(request);
        let mut filter = Filter::of_tail(&caller, types, target.unwrap_or_default())?;
        filter.is_observer = observer;
        self.deliver(caller, filter, None)
    }

    async fn subscribe(&self, request: http::Request<Body>) -> Reply<Deliveries> {
        let (caller, mut interests) =
            split(stream_requests::<Interest>(request, MAX_REQUEST_BYTES)?);
        let first = interests.message().await?.unwrap_or_default();
        let filter = Filter::of_application(&caller, first)?;
        self.deliver(caller, filter, Some(interests))
    }
}

#[tonic::async_trait]
impl relay_server::Relay for Service {
    async fn forward(&self, request: Request<ForwardRequest>) -> Reply<ForwardResponse> {
        Caller::of(&request).require_peer()?;
        self.0.relay.receive(request.into_inner()).map(Response::new)
    }

    async fn find(&self, request: Request<Target>) -> Reply<Found> {
        Caller::of(&request).require_peer()?;
        Ok(Response::new(Found { services: self.0.find(request.get_ref()) }))
    }
}
