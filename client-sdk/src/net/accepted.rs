//! A connection that a listener has accepted.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    runtime::Handle,
};

use super::Io;

/// How long a client may go on sending after the last response.
const LINGER: Duration = Duration::from_secs(5);

/// A connection's place under the listener's limit.
pub(super) type Seat = Arc<()>;

/// It keeps its seat for as long as it is open, through an upgrade too.
///
/// A socket that is closed with bytes unread is reset, and a client that is still sending a refused body would get that
/// in place of the refusal. So once all has been said, what the client still sends is read and dropped.
pub(super) struct Accepted {
    /// Taken when this is dropped.
    open: Option<(Io, Seat)>,
    said_all: bool,
    heard_all: bool,
}

impl Accepted {
    pub(super) fn new(io: Io, seat: Seat) -> Self {
        Self { open: Some((io, seat)), said_all: false, heard_all: false }
    }

    fn io(&mut self) -> Pin<&mut Io> {
        Pin::new(&mut self.open.as_mut().expect("taken only on drop").0)
    }
}

impl Drop for Accepted {
    fn drop(&mut self) {
        if let Some((mut io, seat)) = self.open.take().filter(|_| self.said_all && !self.heard_all)
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(tokio::time::timeout(LINGER, async move {
                let _seat = seat;
                tokio::io::copy(&mut io, &mut tokio::io::sink()).await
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
        let read = ready!(self.io().poll_read(cx, buffer));
        self.heard_all = buffer.remaining() == room;
        Poll::Ready(read)
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.io().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.io().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.open.as_ref().is_some_and(|(io, _)| io.is_write_vectored())
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.io().poll_shutdown(cx))?;
        self.said_all = true;
        Poll::Ready(Ok(()))
    }
}
