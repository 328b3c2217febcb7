//! Small records that every node has, and keeps on disk: what must last or be shared, and is not a lease.
//!
//! Any node may write any record, with no quorum. Each kind has a rule that merges two versions, so nodes that have
//! exchanged their records hold the same ones. `sharing` does the exchanging.

mod table;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use muster_proto::cluster::StoredRecord;
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{SetOnce, watch},
    task::spawn_blocking,
    time::{Instant, sleep, timeout},
};

use self::table::AnyTable;
pub(crate) use self::table::Table;
use crate::disk::{DiskError, file};

/// The pause after a round of writes grows with their size, so that a busy table cannot keep the disk busy.
const MIN_PAUSE: Duration = Duration::from_millis(250);
const PAUSE_PER_BYTE: Duration = Duration::from_micros(2);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(10);
/// A clock that gains this many milliseconds between two rounds has jumped, and is not believed for a while.
const JUMP: u64 = 60 * 60 * 1000;
const JUMP_DOUBTED_FOR: Duration = Duration::from_hours(24);

/// One kind of record.
pub(crate) trait Record: Message + Default + Clone + PartialEq + 'static {
    /// Its name between nodes, and its file's. A change that an older node would misread needs a new name.
    const KIND: &str;
    /// How many a node takes from its own writers. Nodes that are cut off may each do so, so it takes twice as many from
    /// its peers.
    const CAPACITY: usize;
    /// The limit on one, encoded and with its key. It must be at most 2 MiB.
    const MAX_BYTES: usize = 128 * 1024;
    /// Whether it is kept on disk.
    const DURABLE: bool = true;

    /// Merges two versions. The result must not depend on their order, their grouping, or how often one is merged.
    fn merged(self, other: Self) -> Self;

    /// When every node drops it, in milliseconds since the Unix epoch. Nothing else removes a record, since a peer would
    /// bring it back: a deletion is a version that says so, and expires.
    fn expires_at(&self) -> Option<u64>;

    /// Whether a full table may drop it early to make room.
    fn gives_way(&self) -> bool {
        false
    }
}

/// The revision for a write at `now` that must win over the one with revision `last`.
pub(crate) fn next_revision(last: u64, now: u64) -> u64 {
    now.max(last.saturating_add(1))
}

/// Merges by letting the higher revision win. Two writes with one revision are told apart by their bytes.
pub(crate) fn later<T: Message>(one: T, other: T, revision: impl Fn(&T) -> u64) -> T {
    let order = revision(&one).cmp(&revision(&other));
    if order.then_with(|| one.encode_to_vec().cmp(&other.encode_to_vec())).is_ge() {
        one
    } else {
        other
    }
}

/// Gives milliseconds since the Unix epoch.
type Clock = Arc<dyn Fn() -> u64 + Send + Sync>;

/// Every kind's table. It is cheap to clone.
#[derive(Clone)]
pub(crate) struct Records(Arc<Shared>);

struct Shared {
    folder: PathBuf,
    clock: Clock,
    tables: Mutex<BTreeMap<&'static str, Arc<dyn AnyTable>>>,
    changed: watch::Sender<()>,
    caught_up: SetOnce<()>,
}

/// Notices when the clock jumps ahead. A lone node has no peer to correct it, and would drop nearly every record.
#[derive(Default)]
struct Jumps {
    last_reading: Option<u64>,
    /// The times that it has jumped over, and when it last did.
    skipped: Option<(Range<u64>, Instant)>,
}

impl Jumps {
    /// Takes a reading, and returns the times that may not really have passed.
    fn skipped(&mut self, now: u64) -> Range<u64> {
        self.skipped.take_if(|(_, at)| at.elapsed() >= JUMP_DOUBTED_FOR);
        if let Some(last) = self.last_reading.replace(now).filter(|last| last + JUMP < now) {
            let earlier = self.skipped.take().map_or(u64::MAX, |(times, _)| times.start);
            self.skipped = Some((earlier.min(last + JUMP)..now + 1, Instant::now()));
        }
        self.skipped.as_ref().map_or(0..0, |(times, _)| times.clone())
    }
}

/// How far one reader has come in each table.
#[derive(Debug, Default)]
pub(crate) struct Cursor(BTreeMap<&'static str, u64>);

impl Records {
    /// `clock` gives milliseconds since the Unix epoch.
    pub(crate) fn open(
        data_folder: &Path,
        clock: impl Fn() -> u64 + Send + Sync + 'static,
    ) -> Result<Self, DiskError> {
        Ok(Self(Arc::new(Shared {
            folder: file::create_folder(data_folder, "records")?,
            clock: Arc::new(clock),
            tables: Mutex::default(),
            changed: watch::Sender::new(()),
            caught_up: SetOnce::new(),
        })))
    }

    /// Reads one kind's table from disk. Call it once for each kind, before the nodes start to share.
    pub(crate) fn table<T: Record>(&self) -> Result<Table<T>, DiskError> {
        let Shared { folder, clock, tables, changed, .. } = &*self.0;
        let table = Table::open(folder.join(T::KIND), clock.clone(), changed.clone())?;
        tables.lock().insert(T::KIND, Arc::new(table.clone()));
        Ok(table)
    }

    /// The time that records expire by, in milliseconds since the Unix epoch.
    pub(crate) fn now(&self) -> u64 {
        (self.0.clock)()
    }

    /// Whether this node has taken in, since it started, what each peer that it can reach has.
    pub(crate) fn is_caught_up(&self) -> bool {
        self.0.caught_up.initialized()
    }

    /// Waits for [`is_caught_up`](Self::is_caught_up).
    pub(crate) async fn caught_up(&self) {
        self.0.caught_up.wait().await;
    }

    pub(crate) fn mark_caught_up(&self) {
        _ = self.0.caught_up.set(());
        self.0.changed.send_replace(());
    }

    /// Follows the changes of all tables.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.0.changed.subscribe()
    }

    /// The records that have changed since `cursor`, which moves past them.
    pub(crate) fn changed_since(&self, cursor: &mut Cursor) -> Vec<StoredRecord> {
        let tables = self.0.tables.lock().clone().into_iter();
        tables.flat_map(|(kind, it)| it.changed_since(cursor.0.entry(kind).or_default())).collect()
    }

    /// Merges a peer's record in.
    pub(crate) fn take(&self, record: StoredRecord) {
        let table = self.0.tables.lock().get(&*record.kind).cloned();
        table.inspect(|table| table.take(record));
    }

    /// Why the disk is not up to date, if it is not.
    pub(crate) fn storage_problem(&self) -> Option<String> {
        self.0.tables.lock().values().find_map(|table| table.storage_problem())
    }

    /// Writes what changes and drops what expires, for ever.
    pub(crate) async fn keep_saving(self) {
        let (mut changes, mut jumps) = (self.changes(), Jumps::default());
        loop {
            // Until then the node's clock has not been compared with its peers'.
            if self.is_caught_up() {
                let now = self.now();
                let skipped = jumps.skipped(now);
                self.0.tables.lock().values().for_each(|table| table.expire(now, &skipped));
            }
            let written = self.save().await.try_into().unwrap_or(u32::MAX);
            sleep(MIN_PAUSE + PAUSE_PER_BYTE * written).await;
            if self.storage_problem().is_none() {
                _ = timeout(EXPIRY_INTERVAL, changes.changed()).await;
            }
        }
    }

    /// Writes every table that has changed, and returns the bytes written. A table keeps its own failure.
    pub(crate) async fn save(&self) -> usize {
        let tables = self.0.tables.lock().clone().into_values();
        let mut written = 0;
        for table in tables.filter(|table| table.is_unsaved()) {
            written += spawn_blocking(move || table.save().unwrap_or(0)).await.unwrap_or(0);
        }
        written
    }
}
