//! The bounded queue in front of each subscriber, both on its registry node and in its own process.

use std::{
    collections::VecDeque,
    future::poll_fn,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use parking_lot::Mutex;

use super::Gap;

const MAX_EVENTS: usize = 4096;
const MAX_BYTES: usize = 16 << 20;

/// One reader's queue of encoded events. A writer never waits: what does not fit leaves a [`Gap`] in its place.
#[derive(Debug, Default)]
pub struct Mailbox(Mutex<Queue>);

#[derive(Debug, Default)]
struct Queue {
    /// No two gaps are next to each other, so bounding the events bounds the queue.
    items: VecDeque<Result<Bytes, Gap>>,
    events: usize,
    bytes: usize,
    reader: Option<Waker>,
    closed: bool,
}

impl Mailbox {
    /// Says whether there was room.
    pub fn push(&self, event: &Bytes) -> bool {
        self.change(|queue| {
            let fits = queue.events < MAX_EVENTS && queue.bytes + event.len() <= MAX_BYTES;
            if fits {
                queue.events += 1;
                queue.bytes += event.len();
                queue.items.push_back(Ok(event.clone()));
            } else {
                queue.add_gap(Gap { missed: 1, reason: String::new() });
            }
            fits
        })
    }

    /// Adds a gap, for which there is always room.
    pub fn push_gap(&self, gap: Gap) {
        self.change(|queue| queue.add_gap(gap));
    }

    /// The next item, or `None` once the mailbox is closed and empty. Cancel-safe.
    pub async fn recv(&self) -> Option<Result<Bytes, Gap>> {
        poll_fn(|context| self.poll_recv(context)).await
    }

    /// The polling form of [`recv`](Self::recv).
    pub fn poll_recv(&self, context: &Context<'_>) -> Poll<Option<Result<Bytes, Gap>>> {
        let mut queue = self.0.lock();
        let mut next = queue.items.pop_front();
        match &mut next {
            Some(Ok(event)) => {
                queue.events -= 1;
                queue.bytes -= event.len();
            }
            Some(Err(Gap { missed, reason })) if *missed > 0 => {
                *reason = format!("the subscriber fell behind, and missed {missed} events");
            }
            None if !queue.closed => {
                queue.reader = Some(context.waker().clone());
                return Poll::Pending;
            }
            _ => {}
        }
        Poll::Ready(next)
    }

    /// Ends the queue after what it already holds.
    pub fn close(&self) {
        self.change(|queue| queue.closed = true);
    }

    fn change<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queue = self.0.lock();
        let (result, reader) = (change(&mut queue), queue.reader.take());
        drop(queue);
        if let Some(reader) = reader {
            reader.wake();
        }
        result
    }
}

impl Queue {
    /// Adjacent gaps merge. If either has an unknown size, written as 0, so does the result.
    fn add_gap(&mut self, gap: Gap) {
        match self.items.back_mut() {
            Some(Err(last)) if gap.missed == 0 => *last = gap,
            Some(Err(last)) if last.missed > 0 => last.missed += gap.missed,
            Some(Err(_)) => {}
            _ => self.items.push_back(Err(gap)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn try_recv(mailbox: &Mailbox) -> Option<Result<Bytes, Gap>> {
        let next = mailbox.poll_recv(&Context::from_waker(Waker::noop()));
        if let Poll::Ready(next) = next { next } else { None }
    }

    fn take(mailbox: &Mailbox) -> Vec<Result<usize, Gap>> {
        std::iter::from_fn(|| try_recv(mailbox)).map(|item| item.map(|event| event.len())).collect()
    }

    #[test]
    fn what_does_not_fit_is_counted_where_it_would_have_been() {
        let (mailbox, small) = (Mailbox::default(), Bytes::from_static(b"1"));
        assert_eq!((0..MAX_EVENTS + 3).filter(|_| mailbox.push(&small)).count(), MAX_EVENTS);
        try_recv(&mailbox);
        assert!(mailbox.push(&Bytes::from_static(b"22")));
        let gap =
            Gap { missed: 3, reason: "the subscriber fell behind, and missed 3 events".into() };
        assert_eq!(take(&mailbox)[MAX_EVENTS - 2..], [Ok(1), Err(gap), Ok(2)]);
    }

    #[test]
    fn bytes_are_bounded_and_gaps_merge() {
        let (mailbox, half) = (Mailbox::default(), Bytes::from(vec![0; MAX_BYTES / 2]));
        assert_eq!([(); 3].map(|()| mailbox.push(&half)), [true, true, false]);
        let cut = Gap { missed: 0, reason: "cut".into() };
        mailbox.push_gap(cut.clone());
        mailbox.push(&half);
        assert_eq!(take(&mailbox), [Ok(half.len()), Ok(half.len()), Err(cut)]);
    }
}
