//! Pooled HTTP/1.1 connections, which serve one request at a time.

use std::{
    io,
    sync::{Arc, Weak},
    time::Duration,
};

use http::{
    Response,
    header::{EXPECT, HOST},
};
use http_body::Body;
use hyper::{
    body::Incoming,
    client::conn::http1::{self, SendRequest},
};
use hyper_util::rt::TokioIo;
use muster_net::{Io, Latch, SharePermit, Wire};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Call, Fault, Playback, Target, expect::Expectation, expects_continue};
use crate::task;

/// The most header lines in a response. hyper's default of 100 is fewer than the cookies that a site may set.
const MAX_HEADERS: usize = 500;

/// An instance's connections that no call is using. There are never more than the most calls that it had at once.
#[derive(Debug, Default)]
pub(super) struct Idle(Arc<Mutex<Shelf>>);

#[derive(Debug, Default)]
struct Shelf {
    /// The most recently used is last, and is taken first, so that a surplus ages and is closed.
    connections: Vec<(Connection, Instant)>,
    swept: bool,
}

#[derive(Debug)]
struct Connection {
    sender: SendRequest<Playback>,
    latch: Arc<Latch>,
    /// The wire holds it, and outlives this if the connection is upgraded.
    permit: Weak<SharePermit>,
}

/// A connection in use. Once it has given a response, dropping this puts it back.
#[derive(Debug)]
pub(in crate::call) struct Lease {
    connection: Option<Connection>,
    shelf: Weak<Mutex<Shelf>>,
    responded: bool,
    expectation: Option<Expectation>,
}

impl Idle {
    pub(super) fn take(&self, now: Instant, idle_timeout: Duration) -> Option<Lease> {
        let connections = &mut self.0.lock().connections;
        // One that is not ready is closing, or is still finishing an upload or an unread response.
        let usable = |(connection, since): &(Connection, Instant)| {
            connection.sender.is_ready() && now - *since < idle_timeout
        };
        for index in (0..connections.len()).rev() {
            if usable(&connections[index]) {
                return Some(self.lease(connections.remove(index).0));
            } else if connections[index].0.sender.is_closed() {
                connections.remove(index);
            }
        }
        None
    }

    /// Closes the connection that has rested longest, and returns its permit for a new one to use.
    pub(super) fn close_one(&self) -> Option<Arc<SharePermit>> {
        let connections = &mut self.0.lock().connections;
        let index = connections.iter().position(|(connection, _)| connection.sender.is_ready())?;
        let (closed, _) = connections.remove(index);
        closed.permit.upgrade()
    }

    pub(super) async fn open(
        &self,
        io: Io,
        permit: Arc<SharePermit>,
        idle_timeout: Duration,
    ) -> io::Result<Lease> {
        let (wire, latch) = Wire::latched(io, permit.clone());
        let mut settings = http1::Builder::new();
        let handshake = settings.max_headers(MAX_HEADERS).handshake(TokioIo::new(wire));
        let (sender, driver) = handshake.await.map_err(io::Error::other)?;
        // It ends when its sender is dropped and its response is over. A failure reaches the call.
        tokio::spawn(driver.with_upgrades());
        if !std::mem::replace(&mut self.0.lock().swept, true) {
            task::spawn("closes idle connections", sweep(Arc::downgrade(&self.0), idle_timeout));
        }
        Ok(self.lease(Connection { sender, latch, permit: Arc::downgrade(&permit) }))
    }

    fn lease(&self, connection: Connection) -> Lease {
        Lease {
            connection: Some(connection),
            shelf: Arc::downgrade(&self.0),
            responded: false,
            expectation: None,
        }
    }
}

/// Closes the connections that have been idle too long, for as long as there are any, idle or leased.
async fn sweep(shelf: Weak<Mutex<Shelf>>, idle_timeout: Duration) {
    loop {
        tokio::time::sleep(idle_timeout).await;
        let Some(alive) = shelf.upgrade() else { return };
        let mut shelf = alive.lock();
        shelf.connections.retain(|(_, since)| since.elapsed() < idle_timeout);
        if shelf.connections.is_empty() && Arc::weak_count(&alive) == 1 {
            shelf.swept = false;
            return;
        }
    }
}

impl Lease {
    pub(super) async fn send(
        &mut self,
        target: &Target,
        call: &mut Call<'_>,
        reused: bool,
    ) -> Result<Response<Incoming>, Fault> {
        let Connection { sender, latch, .. } =
            self.connection.as_mut().expect("taken only on drop");
        // A request that can be repeated is spared the system call.
        latch.arm(reused && !call.repeatable && !call.reconnects);
        let response = sender.send_request({
            let mut request = super::request(call);
            *request.uri_mut() = call.path.clone().into();
            request.headers_mut().entry(HOST).or_insert_with(|| target.host.clone());
            if expects_continue(request.headers()) {
                if request.body().is_end_stream() {
                    request.headers_mut().remove(EXPECT);
                } else {
                    self.expectation = Some(Expectation::attach(&mut request, call.policy));
                }
            }
            request
        });
        let response = response.await;
        self.responded = response.is_ok();
        if let (Some(expectation), Ok(response)) = (&self.expectation, &response) {
            expectation.answered(response.status());
        }
        response.map_err(|error| match !error.is_user() && latch.revoke() {
            true => Fault::Unsent(error),
            false => Fault::Broken(error),
        })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take()
            && self.responded
            && let Some(shelf) = self.shelf.upgrade()
        {
            shelf.lock().connections.push((connection, Instant::now()));
        }
    }
}
