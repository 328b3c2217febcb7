//! A view of a connection's bytes, for the two things that hyper does not report: whether any of a request has been
//! written, and whether the server has spoken.

use std::{
    io::{self, ErrorKind, IoSlice},
    mem::MaybeUninit,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::SeqCst},
    },
    task::{Context, Poll, ready},
};

use http_body::Body;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::oneshot,
};
use tower::BoxError;

use super::{Io, dialer::socket_of};
use crate::SharePermit;

const WRITTEN: u8 = 0;
const ARMED: u8 = 1;
const ARMED_TO_LOOK_FIRST: u8 = 2;
const REVOKED: u8 = 3;

/// Settles the race between a request's first write and the call's giving up on the connection: only one happens.
#[derive(Debug, Default)]
pub struct Latch(AtomicU8);

impl Latch {
    /// A request is about to be sent. With `look_first`, the socket is checked for a close that tokio has not seen yet.
    pub fn arm(&self, look_first: bool) {
        self.0.store(if look_first { ARMED_TO_LOOK_FIRST } else { ARMED }, SeqCst);
    }

    /// Returns true if none of the request was written, and then none will be.
    pub fn revoke(&self) -> bool {
        self.0.swap(REVOKED, SeqCst) != WRITTEN
    }

    fn before_write(&self, io: &Io) -> io::Result<()> {
        let allowed = match self.0.load(SeqCst) {
            WRITTEN => true,
            REVOKED => false,
            ARMED_TO_LOOK_FIRST if !is_quiet(io) => false,
            armed => self.0.compare_exchange(armed, WRITTEN, SeqCst, SeqCst).is_ok(),
        };
        if allowed { Ok(()) } else { Err(ErrorKind::NotConnected.into()) }
    }
}

/// A server says nothing on an idle HTTP/1 connection, except that it is closing it.
fn is_quiet(io: &Io) -> bool {
    socket_of(io).is_none_or(|socket| {
        let peeked = SockRef::from(socket).peek(&mut [MaybeUninit::uninit()]);
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    })
}

/// A client's connection, as hyper reads and writes it.
#[derive(Debug)]
pub struct Wire {
    io: Io,
    latch: Arc<Latch>,
    heard: Option<oneshot::Sender<io::Result<()>>>,
    /// A server may close as soon as it has sent its last answer, even in the middle of an upload. A failed write would
    /// end the connection with that answer unread, so writes are dropped until the reading side has found the end.
    has_read_to_the_end: bool,
    _permit: Option<Arc<SharePermit>>,
}

impl Wire {
    /// For HTTP/1.1. `permit` is held for as long as the connection is open.
    pub fn latched(io: Io, permit: Arc<SharePermit>) -> (Self, Arc<Latch>) {
        let wire = Self { _permit: Some(permit), ..Self::new(io) };
        let latch = wire.latch.clone();
        (wire, latch)
    }

    fn new(io: Io) -> Self {
        Self { io, latch: Arc::default(), heard: None, has_read_to_the_end: false, _permit: None }
    }

    /// For HTTP/2. The receiver gets the result of the first read.
    fn listening(io: Io) -> (Self, oneshot::Receiver<io::Result<()>>) {
        let (sender, receiver) = oneshot::channel();
        (Self { heard: Some(sender), ..Self::new(io) }, receiver)
    }

    /// `dropped` is the outcome of a write that goes nowhere.
    fn unless_closed<T>(&self, written: io::Result<T>, dropped: T) -> Poll<io::Result<T>> {
        let is_closed = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
        };
        Poll::Ready(match written {
            Err(error) if !self.has_read_to_the_end && is_closed(&error) => Ok(dropped),
            written => written,
        })
    }
}

/// Starts HTTP/2, and waits for the server to speak.
///
/// The kernel accepts connections for a server that is frozen or closing. A request sent to one could not be told from
/// a request that was processed.
pub async fn open_http2<B>(
    settings: &http2::Builder<TokioExecutor>,
    io: Io,
) -> io::Result<SendRequest<B>>
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    let (wire, heard) = Wire::listening(io);
    let (sender, connection) =
        settings.handshake(TokioIo::new(wire)).await.map_err(io::Error::other)?;
    // It ends when its senders and their streams are gone. A failure reaches the calls.
    tokio::spawn(connection);
    heard.await.unwrap_or_else(|_| Err(ErrorKind::ConnectionReset.into()))?;
    Ok(sender)
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = ready!(Pin::new(&mut self.io).poll_read(cx, buffer));
        self.has_read_to_the_end |=
            read.is_err() || buffer.filled().len() == before && buffer.remaining() > 0;
        if let Some(heard) = self.heard.take() {
            let first = match (&read, &buffer.filled()[before..]) {
                (Err(error), _) => Err(io::Error::new(error.kind(), error.to_string())),
                (_, []) => Err(io::Error::other("the server closed the connection")),
                (_, [b'H', ..]) => Err(io::Error::other("the server speaks HTTP/1, not HTTP/2")),
                _ => Ok(()),
            };
            // The handshake may have timed out already.
            let _ = heard.send(first);
        }
        Poll::Ready(read)
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.latch.before_write(&self.io)?;
        let written = ready!(Pin::new(&mut self.io).poll_write(cx, bytes));
        self.unless_closed(written, bytes.len())
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // `send` costs less than `writev`.
        if let [only] = slices {
            return self.poll_write(cx, only);
        }
        self.latch.before_write(&self.io)?;
        let written = ready!(Pin::new(&mut self.io).poll_write_vectored(cx, slices));
        self.unless_closed(written, slices.iter().map(|slice| slice.len()).sum())
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = ready!(Pin::new(&mut self.io).poll_flush(cx));
        self.unless_closed(flushed, ())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn a_servers_last_answers_are_read_though_it_has_closed() {
        let (near, mut server) = duplex(64);
        server.write_all(b"answer").await.unwrap();
        drop(server);
        let (mut wire, _heard) = Wire::listening(Box::new(near));
        wire.write_all(b"window update").await.unwrap();
        let mut received = Vec::new();
        wire.read_to_end(&mut received).await.unwrap();
        assert_eq!(received, b"answer");
    }
}
