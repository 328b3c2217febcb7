//! An application, and instances of the service `stock` for it to call.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU16, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Router, body::Body, routing::any};
use futures_util::{
    StreamExt,
    stream::{self, poll_fn},
};
use muster_harness::echo::Echoer;
use muster_net::{Address, Dialer, Listener, MemoryNetwork};
use muster_sdk::{
    Muster,
    balance::Rule,
    call::ClientBuilder,
    config::MemorySource,
    discovery::{Instance, Roster},
    grpc::Channel,
    http::HttpClient,
};
use prometheus_client::{encoding::text, registry::Registry};
use tokio::{
    io::{DuplexStream, copy_bidirectional, duplex},
    sync::{mpsc, watch},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

pub(crate) const MS: Duration = Duration::from_millis(1);
pub(crate) const SECOND: Duration = Duration::from_secs(1);

pub(crate) struct World {
    pub(crate) muster: Muster,
    pub(crate) config: MemorySource,
    pub(crate) roster: Roster,
    network: MemoryNetwork,
    listed: AtomicU16,
}

impl World {
    pub(crate) async fn new() -> Self {
        let (network, config) = (MemoryNetwork::default(), MemorySource::new());
        let roster = Roster::fixed(Vec::<Instance>::new());
        let found = roster.clone();
        let builder = Muster::builder("orders")
            .discovery(move |_: &str| found.clone())
            .dialer(Dialer::in_memory(network.clone()))
            .without_config_server()
            .config_source(config.clone());
        Self { muster: builder.connect().await.unwrap(), config, roster, network, listed: 0.into() }
    }

    /// Lists one more instance, on the next port from 1, and starts nothing there.
    pub(crate) fn list(&self) -> Address {
        let address = |port| Address::new("127.0.0.1", port, false);
        let last = self.listed.fetch_add(1, Relaxed) + 1;
        self.roster.replace((1..=last).map(address));
        address(last)
    }

    pub(crate) fn listen(&self) -> mpsc::Receiver<DuplexStream> {
        self.network.listen(self.list())
    }

    pub(crate) fn serve(&self, routes: Router) -> Backend {
        self.serve_at(self.list(), routes)
    }

    pub(crate) fn serve_at(&self, address: Address, routes: Router) -> Backend {
        Backend::start(Listener::memory(self.network.listen(address)), routes)
    }

    /// An instance that stands still while the result holds `true`, as under SIGSTOP: it still takes connections and bytes.
    pub(crate) fn serve_freezable(&self, routes: Router) -> watch::Sender<bool> {
        let (mut pipes, (frozen, mut state)) = (self.listen(), watch::channel(false));
        let (connect, accepted) = mpsc::channel(16);
        Backend::start(Listener::memory(accepted), routes);
        let mut relay = Box::pin(poll_fn(move |cx| pipes.poll_recv(cx)).for_each_concurrent(
            None,
            move |mut outer| {
                let (connect, (mut near, far)) = (connect.clone(), duplex(1 << 16));
                async move {
                    connect.send(far).await.unwrap();
                    _ = copy_bidirectional(&mut outer, &mut near).await;
                }
            },
        ));
        tokio::spawn(async move {
            while state.wait_for(|frozen| !frozen).await.is_ok() {
                tokio::select! {
                    biased;
                    _ = state.wait_for(|frozen| *frozen) => {}
                    () = &mut relay => {}
                }
            }
        });
        frozen
    }

    /// What a scrape shows of the application's clients.
    pub(crate) fn metrics(&self) -> String {
        let (mut registry, mut page) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self.muster.call_metrics()));
        text::encode(&mut page, &registry).unwrap();
        page
    }

    /// The value of the one series whose line has each of the space-separated `parts`.
    #[track_caller]
    pub(crate) fn metric(&self, parts: &str) -> u64 {
        let page = self.metrics();
        let matches =
            |line: &&str| !line.starts_with('#') && parts.split(' ').all(|it| line.contains(it));
        let [line] = page.lines().filter(matches).collect::<Vec<_>>()[..] else {
            panic!("not one series with {parts}:\n{page}")
        };
        line.rsplit(' ').next().unwrap().parse().unwrap()
    }

    /// A client that tries the instances in the order in which they were listed.
    pub(crate) fn http(&self) -> ClientBuilder<HttpClient> {
        self.muster.http("stock").balance(|b| b.rule(Rule::custom(|_, _| 0)))
    }

    /// Like [`http`](Self::http).
    pub(crate) fn grpc(&self) -> ClientBuilder<Channel> {
        self.muster.grpc("stock").balance(|b| b.rule(Rule::custom(|_, _| 0)))
    }
}

pub(crate) struct Backend {
    requests: Arc<AtomicUsize>,
    stop: CancellationToken,
    serving: JoinHandle<()>,
}

impl Backend {
    pub(crate) fn start(listener: Listener, routes: Router) -> Self {
        let (requests, stop) = (Arc::new(AtomicUsize::new(0)), CancellationToken::new());
        let counted = requests.clone();
        let handle = move |request: http::Request<_>, peer| {
            counted.fetch_add(1, Relaxed);
            let mut request = request.map(Body::new);
            request.extensions_mut().insert(peer);
            let response = routes.clone().oneshot(request);
            async { response.await.unwrap() }
        };
        let serving = tokio::spawn(listener.serve(handle, stop.clone().cancelled_owned()));
        Self { requests, stop, serving }
    }

    pub(crate) fn requests(&self) -> usize {
        self.requests.load(Relaxed)
    }

    /// Finishes its requests first, and returns how many it had in all.
    pub(crate) async fn stop(mut self) -> usize {
        self.stop.cancel();
        (&mut self.serving).await.unwrap();
        self.requests()
    }

    pub(crate) fn kill(&self) {
        self.serving.abort();
    }
}

pub(crate) fn echo(name: &str) -> Router {
    tonic::service::Routes::new(Echoer::new(name).server()).into_axum_router()
}

/// Answers any request with its own body.
pub(crate) fn mirror() -> Router {
    Router::new().fallback(any(async |body: Body| body))
}

pub(crate) fn answering(status: u16) -> Router {
    Router::new().fallback(any(async move || http::StatusCode::from_u16(status).unwrap()))
}

pub(crate) fn hanging() -> Router {
    Router::new().fallback(any(std::future::pending::<()>))
}

/// Sends the head and part of the body, and then nothing.
pub(crate) fn stalling() -> Router {
    let body = || stream::iter([Ok::<_, std::io::Error>("part")]).chain(stream::pending());
    Router::new().fallback(any(async move || Body::from_stream(body())))
}
