//! The journal: what happened, and who did it. Every node keeps all of it, in memory and on disk.
//!
//! Ids tell copies apart from news, so nodes simply pass entries on.

mod instances;
mod query;
mod shelves;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use muster_net::cause::WithCauses;
use muster_proto::journal::Entry;
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{Notify, broadcast},
    task::spawn_blocking,
    time::{sleep, timeout},
};

use self::shelves::Shelves;
pub(crate) use self::{
    instances::InstanceNews,
    query::{CALLER, Query, may_see_other_end, shown_to},
    shelves::Position,
};
use crate::{
    disk::{DiskError, file},
    model::wire,
};

/// How many batches a reader may fall behind by before it loses some.
const BACKLOG: usize = 1024;
const SAVE_PAUSE: Duration = Duration::from_millis(250);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60 * 60);

/// One node's copy of the journal.
pub(crate) struct Log {
    folder: PathBuf,
    shelves: Mutex<Shelves>,
    /// Held during a write, so that an older version of a file never lands on a newer.
    writing: Mutex<()>,
    storage_problem: Mutex<Option<String>>,
    unsaved: Notify,
    added: broadcast::Sender<Arc<[Entry]>>,
}

impl Log {
    /// Reads the journal's files. One that is damaged is passed over, since history is no reason not to serve.
    pub(crate) fn open(data_folder: &Path, max_bytes: usize) -> Result<Self, DiskError> {
        let folder = file::create_folder(data_folder, "journal")?;
        let mut shelves = Shelves::new(max_bytes);
        for item in fs::read_dir(&folder).map_err(file::cannot("list", &folder))? {
            let item = item.map_err(file::cannot("list", &folder))?;
            let Ok(number) = item.file_name().to_string_lossy().parse() else { continue };
            let entries = file::read(&item.path(), |mut bytes| {
                let mut entries = Vec::new();
                while !bytes.is_empty() {
                    entries.push(Entry::decode_length_delimited(&mut bytes)?);
                }
                Ok(entries)
            });
            let entries = entries.inspect_err(|error| tracing::error!("{}", WithCauses(error)));
            shelves.restore(number, &entries.ok().flatten().unwrap_or_default());
        }
        Ok(Self {
            folder,
            shelves: Mutex::new(shelves),
            writing: Mutex::new(()),
            storage_problem: Mutex::new(None),
            unsaved: Notify::new(),
            added: broadcast::Sender::new(BACKLOG),
        })
    }

    /// Adds entries that were made on this node or reported to it. What they leave out is filled in.
    pub(crate) fn record(&self, entries: impl IntoIterator<Item = Entry>, now: u64) {
        let complete = |mut entry: Entry| {
            if entry.id.is_empty() {
                entry.id = format!("{:016x}", fastrand::u64(..));
            }
            let time = entry.time.map_or(now, |time| wire::read_time(time).min(now));
            Entry { time: wire::write_time(time), ..entry.trimmed() }
        };
        // A reporter can name any id and time, so its entry never takes the place of another.
        self.add(entries.into_iter().map(complete).collect(), now);
    }

    /// Adds those of a peer's entries that are new, and keeps the earlier of two accounts of one event.
    pub(crate) fn take(&self, entries: Vec<Entry>, now: u64) {
        for entry in &entries {
            if self.shelves.lock().prefer_earlier(entry) {
                self.unsaved.notify_one();
            }
        }
        self.add(entries, now);
    }

    fn add(&self, mut entries: Vec<Entry>, now: u64) {
        let mut shelves = self.shelves.lock();
        entries.retain(|entry| shelves.add(entry, now));
        if !entries.is_empty() {
            _ = self.added.send(entries.into());
            self.unsaved.notify_one();
        }
    }

    /// The entries that are added from now on, in batches.
    pub(crate) fn additions(&self) -> broadcast::Receiver<Arc<[Entry]>> {
        self.added.subscribe()
    }

    /// The latest entries that match, newest first, and where the next page begins if there is one.
    pub(crate) fn find(&self, query: &Query) -> (Vec<Entry>, Option<Position>) {
        query.run(&self.shelves.lock())
    }

    /// Like [`find`](Self::find), with the [additions](Self::additions) that follow it.
    pub(crate) fn follow(&self, query: &Query) -> (Vec<Entry>, broadcast::Receiver<Arc<[Entry]>>) {
        let shelves = self.shelves.lock();
        (query.run(&shelves).0, self.additions())
    }

    /// A checksum of each day's entries.
    pub(crate) fn days(&self) -> BTreeMap<u64, u64> {
        self.shelves.lock().days()
    }

    /// The entries of one of the [days](Self::days).
    pub(crate) fn entries_of(&self, day: u64) -> impl Iterator<Item = Entry> + use<> {
        let encoded = self.shelves.lock().of_day(day);
        encoded.into_iter().filter_map(|entry| Entry::decode(entry).ok())
    }

    /// Why the disk is not up to date, if it is not.
    pub(crate) fn storage_problem(&self) -> Option<String> {
        self.storage_problem.lock().clone()
    }

    /// Writes what is added and drops what is too old, for ever. `now` gives milliseconds since the Unix epoch.
    pub(crate) async fn keep_saving(self: Arc<Self>, now: impl Fn() -> u64) {
        loop {
            if self.storage_problem().is_none() {
                _ = timeout(EXPIRY_INTERVAL, self.unsaved.notified()).await;
            }
            let now = now();
            self.shelves.lock().expire(now);
            self.save().await;
            sleep(SAVE_PAUSE).await;
        }
    }

    /// Returns once every entry so far is on disk, or the [failure](Self::storage_problem) has been noted.
    pub(crate) async fn save(self: &Arc<Self>) {
        let log = self.clone();
        let saving = spawn_blocking(move || {
            let _writing = log.writing.lock();
            let problem = log.write().err().map(|error| WithCauses(&error).to_string());
            let earlier = std::mem::replace(&mut *log.storage_problem.lock(), problem.clone());
            if let (Some(problem), None) = (problem, earlier) {
                tracing::error!("{problem}");
            }
        });
        _ = saving.await;
    }

    fn write(&self) -> Result<(), DiskError> {
        loop {
            let Some((number, entries)) = self.shelves.lock().take_unsaved() else { return Ok(()) };
            let path = self.folder.join(number.to_string());
            let written = match entries.is_empty() {
                true => file::remove(&path),
                false => {
                    file::replace(&path, |file| entries.iter().try_for_each(|it| file.push(it)))
                }
            };
            written.inspect_err(|_| self.shelves.lock().mark_unsaved(number))?;
        }
    }
}
