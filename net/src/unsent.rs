//! Counts the responses that wait for their clients, and bounds the memory that they take.
//!
//! hyper takes a body's chunk whole, however large, and keeps it until the client has read it. So each chunk is handed
//! over with a charge that ends when hyper lets go of it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::Duration,
};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::connection_state::{ConnectionState, InFlight};

/// What a connection may have waiting before it counts against the budget, so that ordinary responses take no lock.
const FREE_BYTES: usize = 64 * 1024;
/// This many buffers may wait whatever their size, or a response that is larger than the budget could never be sent.
const FREE_BUFFERS: usize = 4;
/// A client that has not taken a chunk in this time is the first to go when memory is short.
const SLOW: Duration = Duration::from_secs(2);

/// The memory that all of a listener's waiting responses may take together.
#[derive(Debug)]
pub(super) struct Budget {
    limit: usize,
    ledger: Mutex<Ledger>,
}

#[derive(Debug, Default)]
struct Ledger {
    charges: BTreeMap<u64, Charge>,
    next_id: u64,
    /// How many charges each buffer has. A cached response that many clients wait for takes its memory once.
    buffers: HashMap<Buffer, usize>,
    total: usize,
}

#[derive(Debug)]
struct Charge {
    connection: Arc<ConnectionState>,
    buffer: Buffer,
    since: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Buffer {
    start: usize,
    length: usize,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, ledger: Mutex::default() })
    }

    fn charge(&self, connection: &Arc<ConnectionState>, bytes: &[u8]) -> u64 {
        let ledger = &mut *self.ledger.lock();
        let buffer = Buffer { start: bytes.as_ptr().addr(), length: bytes.len() };
        let count = ledger.buffers.entry(buffer).or_default();
        *count += 1;
        if *count == 1 {
            ledger.total += buffer.length;
        }
        ledger.next_id += 1;
        let charge = Charge { connection: connection.clone(), buffer, since: Instant::now() };
        ledger.charges.insert(ledger.next_id, charge);
        if ledger.exceeds(self.limit) {
            // Going well below the limit spreads the cost of the search over many charges.
            ledger.shrink_to(self.limit / 4 * 3);
        }
        ledger.next_id
    }
}

impl Ledger {
    fn exceeds(&self, limit: usize) -> bool {
        self.total > limit && self.buffers.len() > FREE_BUFFERS
    }

    /// Closes slow clients' connections first, and then those with the most waiting. Among equals the newest goes, so that
    /// under a crowd of healthy clients some always finish.
    fn shrink_to(&mut self, target: usize) {
        let mut connections = HashMap::<_, (bool, usize, Vec<u64>)>::new();
        for (&id, charge) in &self.charges {
            let (is_slow, bytes, ids) =
                connections.entry(Arc::as_ptr(&charge.connection)).or_default();
            *is_slow |= charge.since.elapsed() >= SLOW;
            *bytes += charge.buffer.length / self.buffers[&charge.buffer];
            ids.push(id);
        }
        let mut connections = Vec::from_iter(connections.into_values());
        connections.sort_by_key(|(is_slow, bytes, ids)| Reverse((*is_slow, *bytes, ids[0])));
        for (_, _, ids) in connections {
            if !self.exceeds(target) {
                return;
            }
            let connection = &self.charges[&ids[0]].connection;
            tracing::warn!(address = %connection.address.ip(), "closing a connection: too many responses wait to be read");
            connection.close();
            ids.into_iter().for_each(|id| self.release(id));
        }
    }

    /// Does nothing if the charge ended when its connection was closed.
    fn release(&mut self, id: u64) {
        let Some(Charge { buffer, .. }) = self.charges.remove(&id) else { return };
        match self.buffers.get_mut(&buffer) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                self.buffers.remove(&buffer);
                self.total -= buffer.length;
            }
        }
    }
}

/// How the chunks of one response are counted.
#[derive(Debug)]
pub(super) enum Counting {
    /// Not at all: the client may take as long as it likes.
    Off,
    /// For the connection, so that a client that takes nothing is noticed.
    ForConnection,
    /// For the connection, and against the listener's budget.
    Against(Arc<Budget>),
}

/// A response's body, whose chunks are counted until they are sent.
#[derive(Debug)]
pub(super) struct CountedBody {
    pub(super) body: axum::body::Body,
    pub(super) request: InFlight,
    pub(super) counting: Counting,
}

impl CountedBody {
    fn count(&self, bytes: Bytes) -> Chunk {
        let (connection, length) = (&self.request.0, bytes.len());
        let mut chunk = Chunk { bytes, length, connection: None, charge: None };
        if matches!(self.counting, Counting::Off) {
            return chunk;
        }
        chunk.connection = Some(connection.clone());
        let unsent = connection.unsent.fetch_add(length, Relaxed) + length;
        if let Counting::Against(budget) = &self.counting
            && unsent > FREE_BYTES
        {
            chunk.charge = Some((budget.clone(), budget.charge(connection, &chunk.bytes)));
        }
        chunk
    }
}

impl Body for CountedBody {
    type Data = Chunk;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, axum::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        frame.map_ok(|frame| frame.map_data(|bytes| self.count(bytes)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Part of a response that has not been sent in full.
#[derive(Debug)]
pub(super) struct Chunk {
    bytes: Bytes,
    /// Its length at the start. All of that memory is in use until the last byte is sent.
    length: usize,
    connection: Option<Arc<ConnectionState>>,
    charge: Option<(Arc<Budget>, u64)>,
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, sent: usize) {
        self.bytes.advance(sent);
        if let Some(connection) = self.connection.as_ref().filter(|_| sent > 0) {
            connection.has_progressed.store(true, Relaxed);
        }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if let Some(connection) = &self.connection {
            connection.unsent.fetch_sub(self.length, Relaxed);
        }
        if let Some((budget, id)) = &self.charge {
            budget.ledger.lock().release(*id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1024 * 1024;

    /// A chunk that waits on a new connection.
    fn waiting(budget: &Arc<Budget>, bytes: impl Into<Bytes>) -> Chunk {
        let request = ConnectionState::new(([127, 0, 0, 1], 1).into()).begin_request();
        let counting = Counting::Against(budget.clone());
        CountedBody { body: axum::body::Body::empty(), request, counting }.count(bytes.into())
    }

    fn closed(chunks: &[Chunk]) -> Vec<usize> {
        let is_closed = |&nth: &usize| chunks[nth].connection.as_ref().unwrap().is_closed();
        (0..chunks.len()).filter(is_closed).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_response_that_many_wait_for_is_counted_once() {
        let (budget, cached) = (Budget::new(8 * MIB), Bytes::from(vec![0; 4 * MIB]));
        let chunks = Vec::from_iter((0..100).map(|_| waiting(&budget, cached.clone())));
        assert_eq!((closed(&chunks), budget.ledger.lock().total), (vec![], 4 * MIB));
        drop(chunks);
        assert_eq!(budget.ledger.lock().total, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn past_the_budget_the_slow_go_first_and_then_the_largest_and_newest() {
        let budget = Budget::new(16 * MIB);
        let mut chunks = vec![waiting(&budget, vec![0; MIB])];
        tokio::time::advance(SLOW).await;
        chunks.extend([4, 4, 4, 1, 1, 2].map(|size| waiting(&budget, vec![0; size * MIB])));
        assert_eq!((closed(&chunks), budget.ledger.lock().total), (vec![0, 3], 12 * MIB));
    }

    #[tokio::test(start_paused = true)]
    async fn a_few_responses_may_be_larger_than_the_budget() {
        let budget = Budget::new(MIB);
        let chunks = [(); FREE_BUFFERS + 1].map(|()| waiting(&budget, vec![0; 2 * MIB]));
        assert_eq!(closed(&chunks), [FREE_BUFFERS]);
    }
}
