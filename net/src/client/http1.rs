//! HTTP/1.1 connections, which serve one request at a time, and the list of idle ones that a pool keeps.

use std::{
    fmt, io,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{FutureExt, TryFutureExt};
use http::{Request, Response, header::EXPECT};
use hyper::{
    body::Incoming,
    client::conn::http1::{self, Builder, SendRequest},
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    SendBody, SendError, SendOptions,
    body::{Expectation, RequestBody, expects_continue},
    socket::{Socket, WriteGate},
};
use crate::{Io, SharePermit, task};

/// The most header lines in a response. hyper's default of 100 is fewer than the cookies that a site may set.
const MAX_HEADERS: usize = 500;

/// The future that does a connection's reading and writing.
pub(crate) type Driver<B> = http1::Connection<TokioIo<Socket>, B>;

pub(crate) struct Http1Connection<B> {
    sender: SendRequest<B>,
    gate: Arc<WriteGate>,
    /// The socket owns the permit, and outlives this if the connection is upgraded.
    permit: Weak<SharePermit>,
}

impl<B: SendBody> Http1Connection<B> {
    pub(crate) async fn handshake(
        settings: &Builder,
        io: Io,
        permit: Option<Arc<SharePermit>>,
    ) -> io::Result<(Self, Driver<B>)> {
        let weak_permit = permit.as_ref().map(Arc::downgrade).unwrap_or_default();
        let (socket, gate) = Socket::http1(io, permit);
        let (sender, driver) =
            settings.handshake(TokioIo::new(socket)).await.map_err(io::Error::other)?;
        Ok((Self { sender, gate, permit: weak_permit }, driver))
    }

    /// Waits until the last request is over.
    pub(crate) async fn ready(&mut self) -> Result<(), SendError> {
        self.sender.ready().await.map_err(SendError::Unsent)
    }

    /// A failed request counts as unsent if none of its bytes were written.
    pub(crate) fn send(
        &mut self,
        request: Request<B>,
        checks_for_close: bool,
    ) -> impl Future<Output = Result<Response<Incoming>, SendError>> {
        let Self { sender, gate, .. } = self;
        gate.arm(checks_for_close);
        sender.send_request(request).map_err(move |error| match !error.is_user() && gate.revoke() {
            true => SendError::Unsent(error),
            false => SendError::Broken(error),
        })
    }
}

impl<B> fmt::Debug for Http1Connection<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http1Connection").finish_non_exhaustive()
    }
}

/// The connections that no request is using. There are never more than the most requests that were made at once.
#[derive(Debug)]
pub(super) struct IdleConnections<B>(Arc<Mutex<IdleList<B>>>);

/// It is aligned so that the lists of two cores share no cache line.
#[derive(Debug)]
#[repr(align(64))]
struct IdleList<B> {
    /// Each with the time since when it has been idle. The most recently used is last, and is taken first, so that a
    /// surplus ages and is closed.
    connections: Vec<(Http1Connection<RequestBody<B>>, Instant)>,
    has_sweeper: bool,
}

/// An HTTP/1.1 connection in use. Once it has given a response, dropping it returns it to its pool.
#[derive(Debug)]
pub struct PooledConnection<B> {
    connection: Option<Http1Connection<RequestBody<B>>>,
    list: Weak<Mutex<IdleList<B>>>,
    is_reused: bool,
    responded: bool,
    expectation: Option<Expectation>,
}

impl<B: SendBody> IdleConnections<B> {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(IdleList { connections: Vec::new(), has_sweeper: false })))
    }

    pub(super) fn take(&self, now: Instant, idle_timeout: Duration) -> Option<PooledConnection<B>> {
        let connections = &mut self.0.lock().connections;
        for index in (0..connections.len()).rev() {
            let (Http1Connection { sender, .. }, since) = &connections[index];
            // One that is not ready is closing, or is still finishing an upload or an unread response.
            if sender.is_ready() && now - *since < idle_timeout {
                return Some(self.lend(connections.remove(index).0, true));
            } else if sender.is_closed() {
                connections.remove(index);
            }
        }
        None
    }

    pub(super) fn close_oldest(&self) -> Option<Arc<SharePermit>> {
        let connections = &mut self.0.lock().connections;
        let index = connections.iter().position(|(connection, _)| connection.sender.is_ready())?;
        connections.remove(index).0.permit.upgrade()
    }

    pub(super) async fn open(
        &self,
        io: Io,
        permit: Option<Arc<SharePermit>>,
        idle_timeout: Duration,
    ) -> io::Result<PooledConnection<B>> {
        let (connection, driver) =
            Http1Connection::handshake(Builder::new().max_headers(MAX_HEADERS), io, permit).await?;
        // It ends when its sender is dropped and its response is over. A failure reaches the request.
        tokio::spawn(driver.with_upgrades());
        if !std::mem::replace(&mut self.0.lock().has_sweeper, true) {
            task::spawn("closes idle connections", sweep(Arc::downgrade(&self.0), idle_timeout));
        }
        Ok(self.lend(connection, false))
    }

    fn lend(
        &self,
        connection: Http1Connection<RequestBody<B>>,
        is_reused: bool,
    ) -> PooledConnection<B> {
        let (connection, list) = (Some(connection), Arc::downgrade(&self.0));
        PooledConnection { connection, list, is_reused, responded: false, expectation: None }
    }
}

/// Closes the connections that have been idle too long, for as long as there are any, idle or in use.
async fn sweep<B>(list: Weak<Mutex<IdleList<B>>>, idle_timeout: Duration) {
    loop {
        tokio::time::sleep(idle_timeout).await;
        let Some(alive) = list.upgrade() else { return };
        let mut list = alive.lock();
        list.connections.retain(|(_, since)| since.elapsed() < idle_timeout);
        if list.connections.is_empty() && Arc::weak_count(&alive) == 1 {
            list.has_sweeper = false;
            return;
        }
    }
}

impl<B: SendBody> PooledConnection<B> {
    pub(super) fn send(
        &mut self,
        request: Request<B>,
        options: SendOptions,
    ) -> impl Future<Output = Result<Response<Incoming>, SendError>> {
        let Self { connection, is_reused, responded, expectation, .. } = self;
        let has_body = !request.body().is_end_stream();
        let mut request = request.map(|body| RequestBody::new(body, None));
        match expects_continue(request.headers()) {
            true if has_body => {
                *expectation = Some(Expectation::attach(&mut request, options.attempt_timeout));
            }
            true => _ = request.headers_mut().remove(EXPECT),
            false => {}
        }
        let connection = connection.as_mut().expect("taken only on drop");
        connection.send(request, *is_reused && options.checks_for_close).inspect(move |response| {
            *responded = response.is_ok();
            if let (Some(expectation), Ok(response)) = (expectation, response) {
                expectation.answered(response.status());
            }
        })
    }
}

impl<B> Drop for PooledConnection<B> {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take()
            && self.responded
            && let Some(list) = self.list.upgrade()
        {
            list.lock().connections.push((connection, Instant::now()));
        }
    }
}
