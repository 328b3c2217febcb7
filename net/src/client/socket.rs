//! A client's connection as hyper reads and writes it. It notes two things that hyper does not report: whether any of a
//! request has been written, and whether the server has sent anything.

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

use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::oneshot,
};

use crate::{Io, SharePermit, dialer::socket_of};

const WRITTEN: u8 = 0;
const ARMED: u8 = 1;
const ARMED_WITH_CHECK: u8 = 2;
const REVOKED: u8 = 3;

/// Settles the race between a request's first write and the caller's giving up on it, so that only one happens.
#[derive(Debug, Default)]
pub(super) struct WriteGate(AtomicU8);

impl WriteGate {
    /// A request is about to be sent. With `check`, the socket is checked for a close that tokio has not seen yet.
    pub(super) fn arm(&self, check: bool) {
        self.0.store(if check { ARMED_WITH_CHECK } else { ARMED }, SeqCst);
    }

    /// Returns true if none of the request was written, and then none will be.
    pub(super) fn revoke(&self) -> bool {
        self.0.swap(REVOKED, SeqCst) != WRITTEN
    }

    fn before_write(&self, io: &Io) -> io::Result<()> {
        let allowed = match self.0.load(SeqCst) {
            WRITTEN => true,
            REVOKED => false,
            ARMED_WITH_CHECK if !is_quiet(io) => false,
            armed => self.0.compare_exchange(armed, WRITTEN, SeqCst, SeqCst).is_ok(),
        };
        if allowed { Ok(()) } else { Err(ErrorKind::NotConnected.into()) }
    }
}

/// A server sends nothing on an idle HTTP/1 connection unless it is closing it.
fn is_quiet(io: &Io) -> bool {
    socket_of(io).is_none_or(|socket| {
        let peeked = SockRef::from(socket).peek(&mut [MaybeUninit::uninit()]);
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    })
}

#[derive(Debug)]
pub(crate) struct Socket {
    io: Io,
    gate: Arc<WriteGate>,
    first_read: Option<oneshot::Sender<io::Result<()>>>,
    /// A server may close as soon as it has sent its last answer, even in the middle of an upload. A failed write would
    /// end the connection with that answer unread, so writes are dropped until the reading side has found the end.
    has_read_to_the_end: bool,
    _permit: Option<Arc<SharePermit>>,
}

impl Socket {
    /// `permit` is kept for as long as the connection is open.
    pub(super) fn http1(io: Io, permit: Option<Arc<SharePermit>>) -> (Self, Arc<WriteGate>) {
        let socket = Self { _permit: permit, ..Self::new(io) };
        let gate = socket.gate.clone();
        (socket, gate)
    }

    fn new(io: Io) -> Self {
        Self {
            io,
            gate: Arc::default(),
            first_read: None,
            has_read_to_the_end: false,
            _permit: None,
        }
    }

    /// The receiver gets the result of the first read.
    pub(super) fn http2(io: Io) -> (Self, oneshot::Receiver<io::Result<()>>) {
        let (sender, receiver) = oneshot::channel();
        (Self { first_read: Some(sender), ..Self::new(io) }, receiver)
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

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = ready!(Pin::new(&mut self.io).poll_read(cx, buffer));
        self.has_read_to_the_end |=
            read.is_err() || buffer.filled().len() == before && buffer.remaining() > 0;
        if let Some(first_read) = self.first_read.take() {
            let first = match (&read, &buffer.filled()[before..]) {
                (Err(error), _) => Err(io::Error::new(error.kind(), error.to_string())),
                (_, []) => Err(io::Error::other("the server closed the connection")),
                (_, [b'H', ..]) => Err(io::Error::other("the server speaks HTTP/1, not HTTP/2")),
                _ => Ok(()),
            };
            // The handshake may have timed out already.
            let _ = first_read.send(first);
        }
        Poll::Ready(read)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.gate.before_write(&self.io)?;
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
        self.gate.before_write(&self.io)?;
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
        let (mut socket, _first_read) = Socket::http2(Box::new(near));
        socket.write_all(b"window update").await.unwrap();
        let mut received = Vec::new();
        socket.read_to_end(&mut received).await.unwrap();
        assert_eq!(received, b"answer");
    }
}
