//! Evidence that nothing on disk has changed since it was read.
//!
//! A read must see any save made before it, and file notifications come late or, on some file systems,
//! never. So a cached answer is checked with one `stat` for each file and folder that shaped it.

use std::{
    collections::BTreeMap,
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock, Weak},
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use parking_lot::Mutex;

/// An editor's save is several steps. Watchers wait until there has been none for this long.
const SETTLE_TIME: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Stamps {
    began: SystemTime,
    /// The read that these are for must see every change that was made before this.
    pub(crate) as_of: Instant,
    /// When the last check that found them unchanged began, or else when they were taken.
    confirmed: Mutex<Instant>,
    /// `None` where nothing was found.
    seen: BTreeMap<PathBuf, Option<Stamp>>,
    /// Those of indexes, which many answers share. An index that was replaced or evicted counts as changed.
    shared: Vec<Weak<Stamps>>,
    /// Something is being written, or was changed so lately that a further change might leave its stamp as it is.
    inconclusive: bool,
    last_edit: Option<SystemTime>,
    folders: OnceLock<BTreeMap<PathBuf, FolderId>>,
}

/// An inode, and its time of birth, since inodes are reused.
pub(crate) type FolderId = (u64, Option<SystemTime>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    /// The inode's change time, which unlike the modification time no program can set back.
    changed: Duration,
    is_folder: bool,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.size(),
            changed: Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32),
            is_folder: metadata.is_dir(),
        }
    }

    /// The latest time at which a change could still be given this change time.
    fn ambiguous_until(&self) -> SystemTime {
        let whole_seconds = self.changed.subsec_nanos() == 0;
        let tick = if whole_seconds { Duration::from_secs(2) } else { Duration::from_millis(20) };
        UNIX_EPOCH + self.changed + tick
    }
}

impl Stamps {
    /// Call it before reading anything.
    pub(crate) fn begin() -> Self {
        let now = Instant::now();
        Self {
            began: SystemTime::now(),
            as_of: now,
            confirmed: Mutex::new(now),
            seen: BTreeMap::new(),
            shared: Vec::new(),
            inconclusive: false,
            last_edit: None,
            folders: OnceLock::new(),
        }
    }

    /// Records what is at `path`, following links, and says whether that is a file.
    pub(crate) fn note(&mut self, path: &Path) -> bool {
        self.stamp(path).is_some_and(|stamp| !stamp.is_folder)
    }

    /// Records a file or folder that people edit, as opposed to one of git's.
    pub(super) fn note_edited(&mut self, path: &Path) {
        let changed = self.stamp(path).map(|stamp| UNIX_EPOCH + stamp.changed);
        self.last_edit = self.last_edit.max(changed);
    }

    /// Records that a file was passed over because it is being written. Its close will not change its stamp.
    pub(super) fn note_unfinished(&mut self) {
        self.inconclusive = true;
    }

    pub(super) fn include(&mut self, shared: &Arc<Self>) {
        self.last_edit = self.last_edit.max(shared.last_edit);
        self.shared.push(Arc::downgrade(shared));
    }

    pub(crate) fn shared(&self) -> impl Iterator<Item = Arc<Self>> {
        self.shared.iter().filter_map(Weak::upgrade)
    }

    /// Records what is at `path`, and returns its stamp if any further change will alter that.
    pub(super) fn conclusive(&mut self, path: &Path) -> Option<Stamp> {
        self.stamp(path).filter(|stamp| stamp.ambiguous_until() < self.began)
    }

    fn stamp(&mut self, path: &Path) -> Option<Stamp> {
        if let Some(stamp) = self.seen.get(path) {
            return *stamp;
        }
        let stamp = stamp_now(path);
        self.inconclusive |= stamp.is_some_and(|stamp| stamp.ambiguous_until() >= self.began);
        self.seen.insert(path.to_owned(), stamp);
        stamp
    }

    /// Whether nothing has changed. For an index, a check that began after `as_of` is trusted.
    pub(crate) fn are_unchanged(&self, as_of: Instant) -> bool {
        !self.inconclusive
            && self.seen.iter().all(|(path, stamp)| stamp_now(path) == *stamp)
            && self
                .shared
                .iter()
                .all(|it| it.upgrade().is_some_and(|it| it.were_unchanged_after(as_of)))
    }

    /// Whether a check after `as_of` found no change. This lets all followers that one signal wakes share one check.
    pub(super) fn were_unchanged_after(&self, as_of: Instant) -> bool {
        if !self.inconclusive && *self.confirmed.lock() > as_of {
            return true;
        }
        let began = Instant::now();
        let are_unchanged = self.are_unchanged(began);
        if are_unchanged {
            *self.confirmed.lock() = began;
        }
        are_unchanged
    }

    /// Roughly the memory that it takes, without what is shared.
    pub(crate) fn weight(&self) -> usize {
        self.seen.keys().map(|path| 2 * (96 + path.as_os_str().len())).sum()
    }

    /// How much longer an edit may still be under way.
    pub(crate) fn unsettled_for(&self) -> Option<Duration> {
        let left = (self.last_edit? + SETTLE_TIME).duration_since(SystemTime::now()).ok()?;
        // More than that means that the file system's clock is ahead of ours.
        (left <= SETTLE_TIME).then_some(left)
    }

    /// The folders in which a change would matter, as they are when this is first called.
    pub(crate) fn folders(&self) -> &BTreeMap<PathBuf, FolderId> {
        self.folders.get_or_init(|| {
            let nearest = self.seen.keys().filter_map(|path| {
                path.ancestors().find_map(|path| {
                    let folder = fs::metadata(path).ok().filter(Metadata::is_dir)?;
                    Some((path.to_owned(), (folder.ino(), folder.created().ok())))
                })
            });
            nearest.collect()
        })
    }
}

fn stamp_now(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().as_ref().map(Stamp::of)
}
