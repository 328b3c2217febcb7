//! Readers that open every kind of stream, and then read nothing.

use std::{any::Any, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use futures_util::{Stream, StreamExt, stream};
use muster_harness::{
    PATIENCE,
    echo::{EchoClient, EchoRequest},
    text_of,
};
use muster_proto::{
    config::{self, config_client::ConfigClient},
    events::{Interest, TailRequest, events_client::EventsClient},
    registry::{self, registry_client::RegistryClient},
    turbine::{ViewRequest, turbine_client::TurbineClient},
};
use serde_json::json;
use tokio::{sync::oneshot, time::timeout};
use tonic::transport::{Channel, Endpoint};

use crate::{
    fleet::Fleet,
    member::Kind,
    socket::{WINDOW, get, host, status_of},
};

/// Enough for each of the gateway's connections to a backend to carry several, beside the steady calls.
const CALLS_THROUGH_GATEWAY: usize = 16;

const FLOOD_TYPE: &str = "soak.flood";
/// Together more than the 16 MiB of a subscriber's queue.
const FLOOD_EVENTS: usize = 80;
const FLOOD_EVENT_BYTES: usize = 240 << 10;

/// The streams, which dropping closes. They go to the elders, where whatever they leave behind adds up.
pub(crate) struct StalledReaders(Vec<Box<dyn Any>>);

impl StalledReaders {
    pub(crate) async fn open(fleet: &Fleet) -> Result<Self> {
        let mut readers = Self(Vec::new());
        let opening = async {
            readers.open_http(fleet).await?;
            readers.open_grpc(fleet).await
        };
        timeout(PATIENCE, opening).await?.context("cannot open the streams to stall")?;
        flood(fleet).await?;
        Ok(readers)
    }

    async fn open_http(&mut self, fleet: &Fleet) -> Result<()> {
        let elder = |kind: Kind| fleet.get(kind.elder()).addr();
        for (addr, path) in [
            (elder(Kind::Registry), "/events"),
            (elder(Kind::Aggregator), "/turbine.stream?delay=250"),
            (elder(Kind::Dashboard), "/fleet"),
            (elder(Kind::Dashboard), "/breakers"),
            (elder(Kind::Gateway), "/actuator/hystrix.stream"),
            (elder(Kind::Caller), "/actuator/hystrix.stream"),
            (elder(Kind::Backend), "/endless"),
            (fleet.entrances[&Kind::Gateway.elder()].addr, "/endless"),
        ] {
            self.get(addr, path).await.with_context(|| format!("GET {addr}{path}"))?;
        }
        Ok(())
    }

    async fn get(&mut self, addr: SocketAddr, path: &str) -> Result<()> {
        let mut connection = get(host(1), addr, path, "text/event-stream").await?;
        let status = status_of(&mut connection).await?;
        ensure!(status == 200, "it answered {status}");
        self.hold(connection);
        Ok(())
    }

    async fn open_grpc(&mut self, fleet: &Fleet) -> Result<()> {
        let elder = |kind: Kind| narrow_channel(fleet.get(kind.elder()).url());

        use registry::watch_request::Request::{Subscribe, Watcher};
        let watcher =
            registry::Watcher { name: "stalled".into(), id: "stalled".into(), observer: false };
        let requests = [Watcher(watcher), Subscribe("*".into())]
            .map(|request| registry::WatchRequest { request: Some(request) });
        let requests = self.left_open(requests);
        self.hold(RegistryClient::new(elder(Kind::Registry)?).watch(requests).await?);

        let mut events = EventsClient::new(elder(Kind::Registry)?);
        self.hold(events.tail(TailRequest::default()).await?);
        let interest = Interest {
            types: vec!["soak.*".into()],
            service: "stalled".into(),
            ..Interest::default()
        };
        let requests = self.left_open([interest]);
        self.hold(events.subscribe(requests).await?);

        let selector =
            config::Selector { application: "stalled".into(), ..config::Selector::default() };
        let subscribe =
            config::Subscribe { selector: Some(selector), ..config::Subscribe::default() };
        let request = config::WatchRequest {
            request: Some(config::watch_request::Request::Subscribe(subscribe)),
        };
        let requests = self.left_open([request]);
        self.hold(ConfigClient::new(elder(Kind::Config)?).watch(requests).await?);

        self.hold(
            TurbineClient::new(elder(Kind::Aggregator)?).watch(ViewRequest::default()).await?,
        );

        let endless = EchoRequest { times: u32::MAX, ..EchoRequest::new("x".repeat(16 << 10)) };
        self.hold(EchoClient::new(elder(Kind::Backend)?).repeat(endless.clone()).await?);
        let mut gateway =
            EchoClient::new(narrow_channel(fleet.entrances[&Kind::Gateway.elder()].url())?);
        for _ in 0..CALLS_THROUGH_GATEWAY {
            self.hold(gateway.repeat(endless.clone()).await?);
        }
        Ok(())
    }

    /// Requests that end only with the readers. Were they never to end, their call would outlive its dropped response.
    fn left_open<T, const N: usize>(
        &mut self,
        requests: [T; N],
    ) -> impl Stream<Item = T> + use<T, N> {
        let (open, closed) = oneshot::channel::<()>();
        self.hold(open);
        stream::iter(requests).chain(stream::pending()).take_until(closed)
    }

    fn hold(&mut self, stream: impl Any) {
        self.0.push(Box::new(stream));
    }
}

fn narrow_channel(url: String) -> Result<Channel> {
    Ok(Endpoint::new(url)?.initial_stream_window_size(WINDOW).connect_lazy())
}

/// Overflows the stalled subscribers' queues.
async fn flood(fleet: &Fleet) -> Result<()> {
    let node = fleet.get(Kind::Registry.elder());
    let dropped = async || node.metric("muster_registry_events_dropped_total").await;
    let before = dropped().await?;
    let event = json!({
        "specversion": "1.0", "id": "flood", "source": "/soak", "type": FLOOD_TYPE,
        "data": "x".repeat(FLOOD_EVENT_BYTES),
    })
    .to_string();
    for _ in 0..FLOOD_EVENTS {
        let request = node.post("/events").header("content-type", "application/cloudevents+json");
        text_of(request.body(event.clone())).await?;
    }
    ensure!(dropped().await? > before, "the registry queued every event for its stalled readers");
    Ok(())
}
