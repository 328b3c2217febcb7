//! Passes bytes both ways between two connections, and keeps a buffer only for those that one of them has not yet taken.

use std::{
    future::poll_fn,
    io,
    mem::MaybeUninit,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const READ_BYTES: usize = 32 * 1024;

/// Ends when both sides have closed, or either fails. The end of one side's bytes is passed on as a shutdown.
pub(super) async fn join<T: AsyncRead + AsyncWrite + Unpin>(
    mut one: T,
    mut other: T,
) -> io::Result<()> {
    let (mut there, mut back) = (Direction::default(), Direction::default());
    poll_fn(|cx| {
        let there = there.poll(cx, Pin::new(&mut one), Pin::new(&mut other))?;
        ready!(back.poll(cx, Pin::new(&mut other), Pin::new(&mut one)))?;
        there.map(Ok)
    })
    .await
}

#[derive(Default)]
struct Direction {
    unsent: Bytes,
    needs_flush: bool,
    has_read_all: bool,
    has_ended: bool,
}

impl Direction {
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        mut from: Pin<&mut impl AsyncRead>,
        mut to: Pin<&mut impl AsyncWrite>,
    ) -> Poll<io::Result<()>> {
        let mut space = [const { MaybeUninit::uninit() }; READ_BYTES];
        while !self.has_read_all {
            while !self.unsent.is_empty() {
                match ready!(to.as_mut().poll_write(cx, &self.unsent))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    sent if sent == self.unsent.len() => self.unsent = Bytes::new(),
                    sent => self.unsent.advance(sent),
                }
            }
            let mut read = ReadBuf::uninit(&mut space);
            if from.as_mut().poll_read(cx, &mut read)?.is_pending() {
                if self.needs_flush {
                    ready!(to.poll_flush(cx))?;
                    self.needs_flush = false;
                }
                return Poll::Pending;
            }
            let bytes = read.filled();
            (self.has_read_all, self.needs_flush) = (bytes.is_empty(), true);
            if !bytes.is_empty() {
                let sent = match to.as_mut().poll_write(cx, bytes)? {
                    Poll::Ready(sent) => sent,
                    Poll::Pending => 0,
                };
                self.unsent = Bytes::copy_from_slice(&bytes[sent..]);
            }
        }
        if !self.has_ended {
            ready!(to.poll_shutdown(cx))?;
            self.has_ended = true;
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, BufStream, duplex};

    use super::*;

    #[tokio::test]
    async fn a_slow_reader_gets_everything_and_may_answer_after_the_other_side_has_closed() {
        let ((mut client, near), (far, mut backend)) = (duplex(3 * READ_BYTES), duplex(1000));
        // Like TLS, these send nothing until they are flushed.
        let tunnel = tokio::spawn(join(BufStream::new(near), BufStream::new(far)));
        client.write_u8(7).await.unwrap();
        assert_eq!(backend.read_u8().await.unwrap(), 7);

        let mut random = fastrand::Rng::with_seed(1);
        let sent = Vec::from_iter((0..10 * READ_BYTES).map(|_| random.u8(..)));
        let (mut received, mut answer) = (Vec::new(), String::new());
        let send = async {
            client.write_all(&sent).await?;
            client.shutdown().await
        };
        tokio::try_join!(send, backend.read_to_end(&mut received)).unwrap();
        backend.write_all(b"thanks").await.unwrap();
        drop(backend);
        client.read_to_string(&mut answer).await.unwrap();
        assert!(received == sent && answer == "thanks");
        tunnel.await.unwrap().unwrap();
    }
}
