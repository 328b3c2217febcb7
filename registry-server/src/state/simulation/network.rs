//! The connections between machines. Like TCP's, they deliver bytes in order, but may be slow, hang or break.
//!
//! Each node dials on a [`MemoryNetwork`] of its own, where every machine's address leads to a proxy that does the damage.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;
use muster_net::{Dialer, Listener, MemoryNetwork, ServerUrl};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex, split},
    sync::{mpsc, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

const BUFFER: usize = 64 * 1024;
const MAX_LATENCY_MILLIS: u64 = 30;
const MAX_RETRANSMISSION_MILLIS: u64 = 2_500;

/// The machine that dialled a connection, and the one that it called.
type Route = (usize, usize);

#[derive(Default)]
struct Conditions {
    /// The chance that a write is lost. Most then arrive late, and the others break their connection.
    loss: f64,
    /// Connections on these routes hang, as behind a firewall that drops packets.
    cuts: BTreeSet<Route>,
    /// Where each machine takes connections, and the token that closes them.
    ports: BTreeMap<usize, (mpsc::Sender<DuplexStream>, CancellationToken)>,
}

#[derive(Clone, Default)]
pub(super) struct Network(watch::Sender<Conditions>);

pub(super) fn url_of(machine: usize) -> ServerUrl {
    format!("http://127.0.0.{}:8761", machine + 1).parse().unwrap()
}

impl Network {
    pub(super) fn set_loss(&self, loss: f64) {
        self.0.send_modify(|it| it.loss = loss);
    }

    pub(super) fn cut(&self, route: Route) {
        self.0.send_modify(|it| _ = it.cuts.insert(route));
    }

    pub(super) fn heal(&self) {
        self.0.send_modify(|it| it.cuts.clear());
    }

    /// Connects machine `from` to all the `machines`, until `unplugged` closes every connection that it has.
    pub(super) fn attach(
        &self,
        from: usize,
        machines: usize,
        rng: &mut Rng,
        unplugged: &CancellationToken,
    ) -> (Listener, Dialer) {
        let (own, (port, accepted)) = (MemoryNetwork::default(), mpsc::channel(64));
        self.0.send_modify(|it| _ = it.ports.insert(from, (port, unplugged.clone())));
        for to in 0..machines {
            let mut dialled = own.listen(url_of(to).address().clone());
            let (network, mut rng, token) = (self.clone(), rng.fork(), unplugged.clone());
            tokio::spawn(unplugged.clone().run_until_cancelled_owned(async move {
                while let Some(pipe) = dialled.recv().await {
                    let proxy = network.clone().proxy((from, to), pipe, rng.fork());
                    tokio::spawn(token.clone().run_until_cancelled_owned(proxy));
                }
            }));
        }
        (Listener::memory(accepted), Dialer::in_memory(own))
    }

    /// Carries one connection, until either end closes it or it breaks.
    async fn proxy(self, route: Route, caller: DuplexStream, mut rng: Rng) -> Option<()> {
        self.until_open(route).await;
        let (port, unplugged) = self.0.borrow().ports.get(&route.1).cloned()?;
        let (callee, accepted) = duplex(BUFFER);
        port.try_send(accepted).ok()?;
        let ((from_caller, to_caller), (from_callee, to_callee)) = (split(caller), split(callee));
        tokio::select! {
            biased;
            () = unplugged.cancelled() => None,
            ended = self.forward(route, from_caller, to_callee, rng.fork()) => ended,
            ended = self.forward(route, from_callee, to_caller, rng.fork()) => ended,
        }
    }

    async fn forward(
        &self,
        route: Route,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        mut rng: Rng,
    ) -> Option<()> {
        let mut buffer = vec![0; BUFFER];
        loop {
            let length = from.read(&mut buffer).await.ok().filter(|length| *length > 0)?;
            let (loss, roll) = (self.0.borrow().loss, rng.f64());
            if roll < loss / 4.0 {
                return to.write_all(&buffer[..rng.usize(..length)]).await.ok();
            }
            if loss > 0.0 {
                let most = if roll < loss { MAX_RETRANSMISSION_MILLIS } else { MAX_LATENCY_MILLIS };
                sleep(Duration::from_millis(rng.u64(..most))).await;
            }
            self.until_open(route).await;
            to.write_all(&buffer[..length]).await.ok()?;
        }
    }

    async fn until_open(&self, route: Route) {
        _ = self.0.subscribe().wait_for(|it| !it.cuts.contains(&route)).await;
    }
}
