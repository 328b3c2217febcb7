//! Connecting to a service by name, for protocols that are not HTTP.
//!
//! ```
//! use tokio::io::AsyncWriteExt;
//!
//! # async fn example(muster: muster_sdk::Muster) -> anyhow::Result<()> {
//! let cache = muster.tcp("cache").client();
//! let mut connection = cache.connect().await?;
//! connection.write_all(b"PING\r\n").await?;
//! # Ok(()) }
//! ```

use std::{
    io::{self, IoSlice},
    pin::{Pin, pin},
    sync::Arc,
    task::{self, Poll},
};

use futures_util::TryFutureExt;
use muster_net::{Alpn, Io};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::Instant,
};

use crate::{
    balance::{Balancer, Choice},
    call::{CallError, Caller, ClientBuilder, ErrorKind, History, Parts, Timer, leave_time_for},
    context::{Context, Deadline},
    discovery::{Instance, Roster},
};

/// Opens balanced connections to a service, with TLS to the instances that ask for it. Clones are cheap.
#[derive(Clone, Debug)]
pub struct TcpClient(Arc<Parts>);

impl ClientBuilder<TcpClient> {
    /// The client.
    ///
    /// # Panics
    /// If a setting given in code is out of its range.
    #[track_caller]
    pub fn client(self) -> TcpClient {
        TcpClient(Arc::new(self.into_parts()))
    }
}

impl TcpClient {
    /// Starts a client that needs no [`Muster`](crate::Muster), over a [`Roster::fixed`] for example.
    pub fn builder(service: &str, roster: Roster) -> ClientBuilder<Self> {
        ClientBuilder::alone(service, roster)
    }

    /// Its balancer, which can say which instances it is skipping.
    pub fn balancer(&self) -> &Balancer {
        &self.0.balancer
    }

    /// Connects to an instance. It tries each in turn until one accepts or the client's timeout passes.
    pub async fn connect(&self) -> Result<TcpConnection, CallError> {
        self.connect_keyed(None).await
    }

    /// Like [`connect`](Self::connect), with a key for [consistent hashing](crate::balance::Rule::ConsistentHash).
    pub async fn connect_by(&self, key: impl AsRef<[u8]>) -> Result<TcpConnection, CallError> {
        self.connect_keyed(Some(key.as_ref())).await
    }

    async fn connect_keyed(&self, key: Option<&[u8]>) -> Result<TcpConnection, CallError> {
        let mut history = History::new(self.balancer().service());
        self.try_each(key, &mut history).await.map_err(|kind| history.end_with(kind))
    }

    async fn try_each(
        &self,
        key: Option<&[u8]>,
        history: &mut History,
    ) -> Result<TcpConnection, ErrorKind> {
        let Parts { policy, balancer, dialer } = &*self.0;
        let (policy, now) = (policy.get(), Instant::now());
        let own = Deadline::if_set(policy.timeout, Timer::Client, now);
        let context = Context::current();
        let deadline = Deadline::start(own, &context, now)?;
        let caller = Caller::new(Deadline::is_cut_short(own, &context, now));
        Deadline::bound(deadline, pin!(balancer.settled())).await?;
        let (mut tried, dialer) = (Vec::new(), dialer.get());
        loop {
            let choice = balancer.choose_avoiding(key, &tried, Instant::now());
            let mut choice = choice.map_err(ErrorKind::NoInstance)?;
            let instance = choice.instance().clone();
            tried.push(choice.candidate().clone());
            let dial = dialer
                .dial(&instance.address, Alpn::None, policy.connect_timeout)
                .map_err(|error| ErrorKind::of_dial(&error.into(), policy.connect_timeout));
            let dial = pin!(leave_time_for(balancer.has_other(&tried), deadline, dial));
            let dialed = Deadline::bound(deadline, dial).await.map_err(ErrorKind::from);
            let kind = match dialed.inspect_err(|late| history.note(&instance, false, late))? {
                Ok(dialed) => {
                    choice.established();
                    return Ok(TcpConnection { io: dialed.io, choice });
                }
                Err(kind) => kind,
            };
            history.note(&instance, false, &kind);
            if let Some(outcome) = caller.blame_error(&kind).on_instance() {
                choice.finish(outcome);
            }
            if !balancer.has_other(&tried) {
                return Err(kind);
            }
        }
    }
}

/// A connection to one instance. It counts towards that instance's load until it is dropped, but does not delay its
/// drain.
#[derive(Debug)]
pub struct TcpConnection {
    io: Io,
    choice: Choice,
}

impl TcpConnection {
    /// The instance at the other end.
    pub fn instance(&self) -> &Arc<Instance> {
        self.choice.instance()
    }

    fn io(self: Pin<&mut Self>) -> Pin<&mut Io> {
        Pin::new(&mut self.get_mut().io)
    }
}

impl AsyncRead for TcpConnection {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.io().poll_read(cx, buffer)
    }
}

impl AsyncWrite for TcpConnection {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.io().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.io().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        self.io().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        self.io().poll_shutdown(cx)
    }
}
