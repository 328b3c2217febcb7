//! The records of one kind, in memory and in one file.

use std::{collections::BTreeMap, ops::Range, path::PathBuf, sync::Arc};

use muster_net::cause::WithCauses;
use muster_proto::cluster::StoredRecord;
use parking_lot::Mutex;
use prost::Message;
use tokio::{sync::watch, task::spawn_blocking};

use super::{Clock, Record};
use crate::{
    disk::{DiskError, file},
    model::Rejection,
};

/// The records of one kind, by key. It is cheap to clone.
#[derive(Clone)]
pub(crate) struct Table<T>(Arc<Shared<T>>);

struct Shared<T> {
    path: PathBuf,
    clock: Clock,
    rows: Mutex<Rows<T>>,
    /// Held during a write, so that an older version never lands on a newer.
    writing: Mutex<()>,
    changed: watch::Sender<()>,
    any_table_changed: watch::Sender<()>,
}

#[derive(Default)]
struct Rows<T> {
    /// Each with the version in which it last changed.
    by_key: BTreeMap<String, (u64, T)>,
    /// Rises with each change. It means nothing to another node.
    version: u64,
    saved_version: u64,
    storage_problem: Option<Arc<DiskError>>,
}

impl<T: Record> Table<T> {
    pub(super) fn open(
        path: PathBuf,
        clock: Clock,
        any_table_changed: watch::Sender<()>,
    ) -> Result<Self, DiskError> {
        let saved = file::read(&path, |mut bytes| {
            let mut by_key = BTreeMap::new();
            while !bytes.is_empty() {
                let record = StoredRecord::decode_length_delimited(&mut bytes)?;
                by_key.insert(record.key, (1, T::decode(record.value)?));
            }
            Ok(by_key)
        });
        let by_key = saved?.unwrap_or_default();
        let rows = Mutex::new(Rows { by_key, version: 1, saved_version: 1, storage_problem: None });
        let (writing, changed) = (Mutex::new(()), watch::Sender::new(()));
        Ok(Self(Arc::new(Shared { path, clock, rows, writing, changed, any_table_changed })))
    }

    pub(crate) fn get(&self, key: &str) -> Option<T> {
        self.0.rows.lock().by_key.get(key).map(|(_, record)| record.clone())
    }

    /// Every record, by key.
    pub(crate) fn all(&self) -> Vec<(String, T)> {
        self.select(|key, record| Some((key.to_owned(), record.clone())))
    }

    /// What `pick` makes of each record, by key. It runs under the table's lock.
    pub(crate) fn select<U>(&self, mut pick: impl FnMut(&str, &T) -> Option<U>) -> Vec<U> {
        self.0
            .rows
            .lock()
            .by_key
            .iter()
            .filter_map(|(key, (_, record))| pick(key, record))
            .collect()
    }

    /// The records that changed after `version`, which moves to the present one.
    pub(crate) fn newer_than(&self, version: &mut u64) -> Vec<T> {
        let rows = self.0.rows.lock();
        let since = std::mem::replace(version, rows.version);
        rows.by_key
            .values()
            .filter(|(version, _)| *version > since)
            .map(|it| it.1.clone())
            .collect()
    }

    /// Merges in what `change` makes of the present record, in one step, and returns the record that then stands.
    ///
    /// Fails if the record is too large, or the table is full.
    pub(crate) fn update(
        &self,
        key: &str,
        change: impl FnOnce(Option<&T>) -> Option<T>,
    ) -> Result<Option<T>, Rejection> {
        let mut rows = self.0.rows.lock();
        if let Some(record) = change(rows.by_key.get(key).map(|(_, record)| record)) {
            self.merge(&mut rows, key, record, T::CAPACITY)?;
        }
        Ok(rows.by_key.get(key).map(|(_, record)| record.clone()))
    }

    /// Returns once every change so far is on disk. After a failure the changes still stand, and are written later.
    pub(crate) async fn saved(&self) -> Result<(), Rejection> {
        let table = self.clone();
        match spawn_blocking(move || table.save()).await {
            Ok(saved) => saved.map(drop).map_err(|error| Rejection::NotSaved(error)),
            Err(error) => Err(Rejection::NotSaved(Arc::new(error))),
        }
    }

    /// Follows the table's changes, from any node.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.0.changed.subscribe()
    }

    fn merge(
        &self,
        rows: &mut Rows<T>,
        key: &str,
        mut record: T,
        capacity: usize,
    ) -> Result<(), Rejection> {
        if let Some((_, known)) = rows.by_key.get(key) {
            record = known.clone().merged(record);
            if record == *known {
                return Ok(());
            }
        }
        let (kind, size, limit) = (T::KIND, key.len() + record.encoded_len(), T::MAX_BYTES);
        if size > limit {
            let fault = format!("a record of {kind} takes {size} bytes, and the limit is {limit}");
            return Err(Rejection::Invalid(fault));
        }
        if !rows.by_key.contains_key(key) && !rows.make_room(capacity) {
            return Err(Rejection::Full(format!(
                "the registry holds {capacity} records of {kind}"
            )));
        }
        rows.by_key.insert(key.to_owned(), (rows.version + 1, record));
        self.note_change(rows);
        Ok(())
    }

    fn note_change(&self, rows: &mut Rows<T>) {
        rows.version += 1;
        self.0.changed.send_replace(());
        self.0.any_table_changed.send_replace(());
    }
}

impl<T: Record> Rows<T> {
    /// Drops a tenth at a time, soonest to expire first, so that a flood does not search the table for each record.
    fn make_room(&mut self, capacity: usize) -> bool {
        if self.by_key.len() >= capacity {
            let willing = self.by_key.iter().filter(|(_, (_, record))| record.gives_way());
            let mut willing: Vec<_> =
                willing.map(|(key, (_, record))| (record.expires_at(), key.clone())).collect();
            willing.sort_unstable();
            for (_, key) in willing.iter().take(self.by_key.len() - capacity + 1 + capacity / 10) {
                self.by_key.remove(key);
            }
        }
        self.by_key.len() < capacity
    }
}

/// What is done with a table of any kind.
pub(super) trait AnyTable: Send + Sync {
    /// The records that changed after `version`, which moves to the present one.
    fn changed_since(&self, version: &mut u64) -> Vec<StoredRecord>;
    fn take(&self, record: StoredRecord);
    /// Drops what has expired by `now`, unless that was at one of the `spared` times.
    fn expire(&self, now: u64, spared: &Range<u64>);
    fn is_unsaved(&self) -> bool;
    /// Blocks, and returns the bytes written.
    fn save(&self) -> Result<usize, Arc<DiskError>>;
    fn storage_problem(&self) -> Option<String>;
}

impl<T: Record> AnyTable for Table<T> {
    fn changed_since(&self, version: &mut u64) -> Vec<StoredRecord> {
        let rows = self.0.rows.lock();
        let since = std::mem::replace(version, rows.version);
        if since == rows.version {
            return Vec::new();
        }
        let changed = rows.by_key.iter().filter(|(_, (version, _))| *version > since);
        let stored = changed.map(|(key, (_, record))| StoredRecord {
            kind: T::KIND.to_owned(),
            key: key.clone(),
            value: record.encode_to_vec().into(),
        });
        stored.collect()
    }

    fn take(&self, StoredRecord { kind, key, value }: StoredRecord) {
        let now = (self.0.clock)();
        let record = T::decode(value).map_err(|error| Rejection::Invalid(error.to_string()));
        let taken = record.and_then(|record| {
            let mut rows = self.0.rows.lock();
            // An expired deletion still deletes.
            if record.expires_at().is_some_and(|at| at <= now) && !rows.by_key.contains_key(&key) {
                return Ok(());
            }
            self.merge(&mut rows, &key, record, 2 * T::CAPACITY)
        });
        if let Err(error) = taken {
            tracing::warn!(kind, key, "ignoring a peer's record: {error}");
        }
    }

    fn expire(&self, now: u64, spared: &Range<u64>) {
        let mut rows = self.0.rows.lock();
        let before = rows.by_key.len();
        rows.by_key.retain(|_, (_, record)| {
            record.expires_at().is_none_or(|at| at > now || spared.contains(&at))
        });
        if rows.by_key.len() < before {
            self.note_change(&mut rows);
        }
    }

    fn is_unsaved(&self) -> bool {
        let rows = self.0.rows.lock();
        T::DURABLE && rows.saved_version < rows.version
    }

    fn save(&self) -> Result<usize, Arc<DiskError>> {
        let _writing = self.0.writing.lock();
        if !self.is_unsaved() {
            return Ok(0);
        }
        let mut version = 0;
        let records = self.changed_since(&mut version);
        let written =
            file::replace(&self.0.path, |file| records.iter().try_for_each(|it| file.push(it)));
        let (written, mut rows) = (written.map_err(Arc::new), self.0.rows.lock());
        let earlier = std::mem::replace(&mut rows.storage_problem, written.clone().err());
        match &written {
            Ok(()) => rows.saved_version = version,
            Err(error) if earlier.is_none() => tracing::error!("{}", WithCauses(error)),
            Err(_) => {}
        }
        written.map(|()| records.iter().map(Message::encoded_len).sum())
    }

    fn storage_problem(&self) -> Option<String> {
        self.0.rows.lock().storage_problem.as_ref().map(|error| WithCauses(error).to_string())
    }
}
