//! An accepted connection's bytes, which the listener can cut off, and which linger so that a last response arrives.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::atomic::Ordering::Relaxed,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    runtime::Handle,
};

use super::{Io, admission::Slot, connection_state::ConnectionState};

/// How long a client may go on sending after the last response.
const LINGER: Duration = Duration::from_secs(5);

/// It keeps its slot for as long as it is open, through an upgrade too, and fails once the listener has closed it.
///
/// A socket that is closed with bytes unread is reset, and a client that is still sending a refused body would get that
/// in place of the refusal. So after the last response, what the client still sends is read and dropped.
#[derive(Debug)]
pub(super) struct Accepted {
    /// Taken when this is dropped.
    open: Option<(Io, Slot)>,
    /// What was read, and is to be read again.
    unread: Bytes,
    is_write_closed: bool,
    is_read_closed: bool,
}

impl Accepted {
    pub(super) fn new(io: Io, slot: Slot) -> Self {
        Self {
            open: Some((io, slot)),
            unread: Bytes::new(),
            is_write_closed: false,
            is_read_closed: false,
        }
    }

    /// Has the next read begin with `bytes`. They are copied, so that the buffer that they are part of can be freed.
    pub(super) fn put_back(mut self, bytes: &[u8]) -> Self {
        if !bytes.is_empty() {
            self.unread = [bytes, &self.unread].concat().into();
        }
        self
    }

    fn state(&self) -> &ConnectionState {
        &self.open.as_ref().expect("taken only on drop").1.connection
    }

    fn before_write(&self) {
        let (io, Slot { connection, .. }) = self.open.as_ref().expect("taken only on drop");
        if connection.is_flushed.load(Relaxed) && connection.is_ending() {
            hold_until_shutdown(io);
        }
        connection.is_flushed.store(false, Relaxed);
    }

    fn unless_closed<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(Pin<&mut Io>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let (io, Slot { connection, .. }) = self.open.as_mut().expect("taken only on drop");
        let outcome = poll(Pin::new(io), cx);
        if outcome.is_pending() {
            connection.wake_at_change(cx.waker());
        }
        if connection.is_closed() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        outcome
    }
}

/// Has the last bytes share a packet with the connection's end, which saves both sides a trip through the kernel.
#[cfg(target_os = "linux")]
fn hold_until_shutdown(io: &Io) {
    if let Some(socket) = crate::dialer::socket_of(io) {
        // Without it they are sent all the same.
        _ = socket2::SockRef::from(socket).set_tcp_cork(true);
    }
}

#[cfg(not(target_os = "linux"))]
fn hold_until_shutdown(_: &Io) {}

impl Drop for Accepted {
    fn drop(&mut self) {
        if let Some((io, slot)) =
            self.open.take().filter(|_| self.is_write_closed && !self.is_read_closed)
            && !slot.connection.has_heard_all.load(Relaxed)
            && let Ok(runtime) = Handle::try_current()
        {
            let mut rest = Self::new(io, slot);
            runtime.spawn(tokio::time::timeout(LINGER, async move {
                tokio::io::copy(&mut rest, &mut tokio::io::sink()).await
            }));
        }
    }
}

impl AsyncRead for Accepted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        if !self.unread.is_empty() {
            let length = room.min(self.unread.len());
            buffer.put_slice(&self.unread.split_to(length));
            return Poll::Ready(Ok(()));
        }
        let read = ready!(self.unless_closed(cx, |io, cx| io.poll_read(cx, buffer)));
        self.is_read_closed = buffer.remaining() == room;
        Poll::Ready(read)
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.before_write();
        self.unless_closed(cx, |io, cx| io.poll_write(cx, bytes))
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
        self.before_write();
        self.unless_closed(cx, |io, cx| io.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.open.as_ref().is_some_and(|(io, _)| io.is_write_vectored())
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper flushes each time that it is polled.
        if !self.state().is_flushed.load(Relaxed) {
            ready!(self.unless_closed(cx, |io, cx| io.poll_flush(cx)))?;
            self.state().is_flushed.store(true, Relaxed);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.state().is_flushed.store(false, Relaxed);
        ready!(self.unless_closed(cx, |io, cx| io.poll_shutdown(cx)))?;
        self.is_write_closed = true;
        Poll::Ready(Ok(()))
    }
}
