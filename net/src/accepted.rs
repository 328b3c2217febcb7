//! An accepted connection's bytes, which the listener can cut off, and which linger so that a last response arrives.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    runtime::Handle,
};

use super::{Io, admission::Slot};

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
    is_write_closed: bool,
    is_read_closed: bool,
}

impl Accepted {
    pub(super) fn new(io: Io, slot: Slot) -> Self {
        Self { open: Some((io, slot)), is_write_closed: false, is_read_closed: false }
    }

    fn unless_closed<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(Pin<&mut Io>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let (io, Slot { connection, .. }) = self.open.as_mut().expect("taken only on drop");
        let outcome = poll(Pin::new(io), cx);
        if outcome.is_pending() {
            connection.wake_when_closed(cx.waker());
        }
        if connection.is_closed() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        outcome
    }
}

impl Drop for Accepted {
    fn drop(&mut self) {
        if let Some((io, slot)) =
            self.open.take().filter(|_| self.is_write_closed && !self.is_read_closed)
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
        self.unless_closed(cx, |io, cx| io.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.unless_closed(cx, |io, cx| io.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.open.as_ref().is_some_and(|(io, _)| io.is_write_vectored())
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_closed(cx, |io, cx| io.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.unless_closed(cx, |io, cx| io.poll_shutdown(cx)))?;
        self.is_write_closed = true;
        Poll::Ready(Ok(()))
    }
}
