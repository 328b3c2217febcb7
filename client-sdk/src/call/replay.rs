//! A request body that can be sent again. A body in memory is cloned for each attempt, and a stream is buffered up to a
//! limit as it is sent.

use std::{
    collections::VecDeque,
    ops::Deref,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use parking_lot::Mutex;
use tower::BoxError;

use super::UploadTimer;
use crate::boilerplate::partial_debug;

/// A request body that can be sent more than once. The clients do that by themselves; a proxy needs it to send one
/// request to a second service. Dropping it says that no further attempt will be made.
#[derive(Debug)]
pub struct Replay(RequestBody);

/// The body of a request, as a client's [layers](super::ClientBuilder::layer) see it. Clones share it.
#[derive(Clone, Debug)]
pub struct RequestBody(Content);

/// One reading of a request's body, for one attempt.
#[derive(Debug)]
pub struct Playback {
    content: Content,
    generation: u32,
}

#[derive(Clone, Debug)]
enum Content {
    /// Already in memory, so it can be sent again at any size and no cost.
    Whole {
        bytes: Bytes,
        announces_length: bool,
    },
    Stream(Arc<Mutex<Buffer>>),
}

/// Keeps the frames that it passes on, until they exceed its capacity.
struct Buffer {
    source: UnsyncBoxBody<Bytes, BoxError>,
    timer: UploadTimer,
    size: SizeHint,
    frames: VecDeque<Frame<Bytes>>,
    /// The index in `frames` that the current playback reads next.
    position: usize,
    /// How many more bytes may be kept. `None` once frames are dropped as they are played.
    room: Option<usize>,
    ended: bool,
    error: Option<BoxError>,
    /// Numbers the playbacks. Only the latest may read, since an earlier one can outlive its attempt.
    generation: u32,
}

impl Replay {
    pub(crate) fn whole(bytes: Bytes) -> Self {
        Self(bytes.into())
    }

    /// Keeps up to `capacity` bytes of a body that turns out to be a stream.
    pub fn new<B>(mut body: B, capacity: usize) -> Result<Self, BoxError>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        // Most bodies, such as a unary gRPC message, are one frame that is ready at once.
        let size = body.size_hint();
        let mut peek = || match body.is_end_stream() {
            true => Poll::Ready(Ok(None)),
            false => Pin::new(&mut body)
                .poll_frame(&mut Context::from_waker(Waker::noop()))
                .map(|frame| frame.transpose().map_err(Into::<BoxError>::into)),
        };
        let (first, second) = match peek()? {
            Poll::Ready(None) => return Ok(Self::whole(Bytes::new())),
            Poll::Ready(Some(first)) => (Some(first), peek()?),
            Poll::Pending => (None, Poll::Pending),
        };
        let ended = matches!(second, Poll::Ready(None));
        if let Some(bytes) = first.as_ref().and_then(Frame::data_ref).filter(|_| ended) {
            let announces_length = size.exact().is_some();
            return Ok(Self(RequestBody(Content::Whole {
                bytes: bytes.clone(),
                announces_length,
            })));
        }
        let mut frames = VecDeque::from_iter(first);
        if let Poll::Ready(second) = second {
            frames.extend(second);
        }
        Ok(Self::stream(body, size, frames, ended, capacity))
    }

    /// Like [`new`](Self::new), but reads nothing before an attempt does.
    pub fn unread<B>(body: B, capacity: usize) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let size = body.size_hint();
        Self::stream(body, size, VecDeque::new(), false, capacity)
    }

    /// `frames` have been read from `rest` already.
    fn stream<B>(
        rest: B,
        size: SizeHint,
        frames: VecDeque<Frame<Bytes>>,
        ended: bool,
        capacity: usize,
    ) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let room = Some(capacity.saturating_sub(frames.iter().map(cost).sum()));
        let timer = UploadTimer::default();
        let source = timer.time(rest.map_err(Into::into)).boxed_unsync();
        let buffer = Buffer {
            source,
            timer,
            size,
            frames,
            position: 0,
            room,
            ended,
            error: None,
            generation: 0,
        };
        Self(RequestBody(Content::Stream(Arc::new(Mutex::new(buffer)))))
    }
}

impl Deref for Replay {
    type Target = RequestBody;

    fn deref(&self) -> &RequestBody {
        &self.0
    }
}

impl From<Bytes> for RequestBody {
    fn from(bytes: Bytes) -> Self {
        Self(Content::Whole { bytes, announces_length: true })
    }
}

impl RequestBody {
    /// The whole body, unless it is a stream. A unary gRPC call's is its one framed message.
    pub fn bytes(&self) -> Option<&Bytes> {
        let Content::Whole { bytes, .. } = &self.0 else { return None };
        Some(bytes)
    }

    pub(super) fn timer(&self) -> Option<UploadTimer> {
        let Content::Stream(buffer) = &self.0 else { return None };
        Some(buffer.lock().timer.clone())
    }

    /// Stops any playback under way, and says whether another can start from the beginning.
    pub fn rewind(&self) -> bool {
        let Content::Stream(buffer) = &self.0 else { return true };
        let mut buffer = buffer.lock();
        if buffer.room.is_some() {
            buffer.generation += 1;
            buffer.position = 0;
        }
        buffer.room.is_some()
    }

    /// The body, from where [`rewind`](Self::rewind) left it.
    pub fn play(&self) -> Playback {
        let generation =
            if let Content::Stream(buffer) = &self.0 { buffer.lock().generation } else { 0 };
        Playback { content: self.0.clone(), generation }
    }

    /// The error with which the caller's own stream failed, if it did.
    pub fn take_error(&self) -> Option<BoxError> {
        let Content::Stream(buffer) = &self.0 else { return None };
        buffer.lock().error.take()
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        if let Content::Stream(buffer) = &self.0.0 {
            buffer.lock().stop_keeping();
        }
    }
}

impl Buffer {
    fn stop_keeping(&mut self) {
        self.room = None;
        self.frames.drain(..std::mem::take(&mut self.position));
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.position == self.frames.len() {
            let next =
                if self.ended { None } else { ready!(Pin::new(&mut self.source).poll_frame(cx)) };
            match next {
                Some(Ok(frame)) => {
                    self.room = self.room.and_then(|room| room.checked_sub(cost(&frame)));
                    self.frames.push_back(frame);
                }
                Some(Err(error)) => {
                    (self.error, self.ended) = (Some(error), true);
                    self.stop_keeping();
                    return Poll::Ready(Some(Err("the request's body failed".into())));
                }
                None => {
                    self.ended = true;
                    return Poll::Ready(None);
                }
            }
        }
        let frame = &self.frames[self.position];
        let data = frame.data_ref().cloned().map(Frame::data);
        let copy = data.or_else(|| frame.trailers_ref().cloned().map(Frame::trailers));
        self.position += 1;
        if self.room.is_none() {
            self.stop_keeping();
        }
        Poll::Ready(copy.map(Ok))
    }
}

/// The memory that keeping a frame takes. Counting the frame itself bounds a stream of tiny ones too.
fn cost(frame: &Frame<Bytes>) -> usize {
    size_of_val(frame) + frame.data_ref().map_or(0, Bytes::len)
}

partial_debug!(Buffer, room = self.room);

impl Body for Playback {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let generation = self.generation;
        match &mut self.content {
            Content::Whole { bytes, .. } => {
                Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes)))))
            }
            Content::Stream(buffer) => match buffer.lock() {
                mut buffer if buffer.generation == generation => buffer.poll_next(cx),
                _ => Poll::Ready(Some(Err("a later attempt has the request's body".into()))),
            },
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(&self.content, Content::Whole { bytes, .. } if bytes.is_empty())
    }

    /// Right only before the first frame, which is when hyper asks.
    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Whole { bytes, announces_length: true } => {
                SizeHint::with_exact(bytes.len() as u64)
            }
            Content::Whole { .. } => SizeHint::new(),
            Content::Stream(buffer) => buffer.lock().size,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use http_body_util::StreamBody;
    use proptest::prelude::*;

    use super::*;

    fn streamed(chunks: &[Vec<u8>], capacity: usize) -> Replay {
        let frame = |chunk: &Vec<u8>| Ok::<_, BoxError>(Frame::data(Bytes::from(chunk.clone())));
        let frames: Vec<_> = chunks.iter().map(frame).collect();
        Replay::new(StreamBody::new(stream::iter(frames)), capacity).unwrap()
    }

    fn read(playback: Playback) -> Result<Vec<u8>, BoxError> {
        Ok(playback.collect().now_or_never().unwrap()?.to_bytes().into())
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_body_that_rewinds_is_intact(
            chunks in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..300), 0..8),
            capacity in 0..3000usize,
            frames_read in prop::collection::vec(0..9usize, 0..4),
            committed: bool,
        ) {
            let replay = streamed(&chunks, capacity);
            for count in frames_read {
                let mut playback = replay.play();
                (0..count).for_each(|_| drop(playback.frame().now_or_never()));
                if !replay.rewind() {
                    let size = chunks.concat().len() + chunks.len() * size_of::<Frame<Bytes>>();
                    prop_assert!(size > capacity);
                    return Ok(());
                }
            }
            let playback = replay.play();
            if committed {
                drop(replay);
            }
            prop_assert_eq!(read(playback).unwrap(), chunks.concat());
        }
    }

    #[test]
    fn an_abandoned_attempt_takes_nothing_from_the_next() {
        let replay = streamed(&[vec![1], vec![2], vec![3]], 1 << 10);
        let abandoned = replay.play();
        assert!(replay.rewind());
        assert!(read(abandoned).is_err());
        assert_eq!(read(replay.play()).unwrap(), [1, 2, 3]);
    }

    #[test]
    fn a_long_stream_is_not_kept() {
        let replay = streamed(&vec![vec![0; 1000]; 100], 10_000);
        assert_eq!(read(replay.play()).unwrap().len(), 100_000);
        let Content::Stream(buffer) = &replay.0.0 else { panic!("not a stream") };
        assert!(buffer.lock().frames.is_empty());
        assert!(!replay.rewind());
    }
}
