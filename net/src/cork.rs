//! Gathers what an HTTP/2 connection writes in one poll into one write to the socket.
//!
//! h2 writes and flushes after each data frame of 256 bytes or more. So a gRPC reply would take one system call for its
//! message and another for its status, and replies on one connection would not share any.

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const MAX_BUFFERED: usize = 64 * 1024;

/// A connection's bytes. They are sent by [`drive`](Self::drive), and not by a flush.
#[derive(Debug)]
pub(super) struct Corked<T>(Arc<Mutex<Inner<T>>>);

#[derive(Debug)]
struct Inner<T> {
    io: T,
    buffer: BytesMut,
    needs_flush: bool,
}

impl<T: AsyncWrite + Unpin> Corked<T> {
    pub(super) fn new(io: T) -> Self {
        let inner = Inner { io, buffer: BytesMut::new(), needs_flush: false };
        Self(Arc::new(Mutex::new(inner)))
    }

    /// Runs `connection`, which alone may write, and sends what it has written each time that it waits.
    pub(super) fn drive<F: Future>(
        &self,
        mut connection: Pin<&mut F>,
    ) -> impl Future<Output = io::Result<F::Output>> {
        poll_fn(move |cx| {
            // A busy connection can use up its task's turn, and leave none for the write after it.
            _ = self.0.lock().poll_send(cx)?;
            let outcome = connection.as_mut().poll(cx);
            _ = self.0.lock().poll_send(cx)?;
            outcome.map(Ok)
        })
    }
}

impl<T: AsyncWrite + Unpin> Inner<T> {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.needs_flush {
            return Poll::Ready(Ok(()));
        }
        while !self.buffer.is_empty() {
            match ready!(Pin::new(&mut self.io).poll_write(cx, &self.buffer))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent => self.buffer.advance(sent),
            }
        }
        // Most connections are idle, and should keep no buffer.
        self.buffer = BytesMut::new();
        ready!(Pin::new(&mut self.io).poll_flush(cx))?;
        self.needs_flush = false;
        Poll::Ready(Ok(()))
    }
}

impl<T> Clone for Corked<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Corked<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().io).poll_read(cx, buffer)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Corked<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let inner = &mut *self.0.lock();
        if inner.buffer.len() >= MAX_BUFFERED {
            ready!(inner.poll_send(cx))?;
        }
        // A peer can allow frames of 16 MiB.
        let length = slices.iter().map(|slice| slice.len()).sum::<usize>().min(MAX_BUFFERED);
        // With room for the status that follows a message.
        inner.buffer.reserve(length + 64);
        let mut left = length;
        for slice in slices {
            let taken = &slice[..slice.len().min(left)];
            inner.buffer.extend_from_slice(taken);
            left -= taken.len();
        }
        inner.needs_flush = true;
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let inner = &mut *self.0.lock();
        ready!(inner.poll_send(cx))?;
        Pin::new(&mut inner.io).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter, duplex};

    use super::*;

    #[tokio::test]
    async fn what_is_written_in_one_turn_is_sent_at_its_end() {
        let (near, mut far) = duplex(64);
        // Like TLS, this sends nothing until it is flushed.
        let io = Corked::new(BufWriter::new(near));
        let mut received = [0; 64];
        {
            let connection = pin!(async {
                for part in ["message", "status"] {
                    io.clone().write_all(part.as_bytes()).await?;
                    io.clone().flush().await?;
                }
                assert!(far.read(&mut received).now_or_never().is_none());
                std::future::pending::<io::Result<()>>().await
            });
            assert!(io.drive(connection).now_or_never().is_none());
        }
        let length = far.read(&mut received).now_or_never().unwrap().unwrap();
        assert_eq!(&received[..length], b"messagestatus");
    }

    #[tokio::test]
    async fn a_slow_reader_gets_everything_in_order_and_little_is_buffered() {
        let (near, mut far) = duplex(1000);
        let io = Corked::new(near);
        let mut random = fastrand::Rng::with_seed(1);
        let sent = Vec::from_iter((0..20 * MAX_BUFFERED).map(|_| random.u8(..)));
        let connection = pin!(async {
            let mut rest = &sent[..];
            while !rest.is_empty() {
                let [first, second] = [(); 2].map(|()| random.usize(..=MAX_BUFFERED));
                let (first, second) =
                    rest[..rest.len().min(first + second)].split_at(first.min(rest.len()));
                let written = io.clone().write_vectored(&[first, second].map(IoSlice::new)).await?;
                rest = &rest[written..];
                assert!(io.0.lock().buffer.len() < 2 * MAX_BUFFERED);
            }
            io.clone().shutdown().await
        });
        let mut received = Vec::new();
        let (driven, read) = tokio::join!(io.drive(connection), far.read_to_end(&mut received));
        assert!(driven.flatten().is_ok() && read.is_ok() && received == sent);
    }
}
