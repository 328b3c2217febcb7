//! Which files have been changed and not yet closed, from inotify.
//!
//! The kernel queues an event before the writer's call returns, and the queue is emptied before each answer. So no
//! thread is needed, and no answer lags behind a write. Where a watch cannot be set, nothing is known.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{SeekFrom, seek};

/// Waits for the end of a truncation or write that is under way.
///
/// A truncation shows as an empty file at once, but is stamped and reported only when it ends, which on a busy disk can
/// take seconds. It holds the inode's lock meanwhile, and a search for data takes that lock, unlike a read or a `stat`.
pub(super) fn await_change(file: &File) {
    _ = seek(file, SeekFrom::Data(0));
}

#[derive(Default)]
pub(super) struct Writers {
    inotify: Option<OwnedFd>,
    last_events: HashMap<Watched, Event>,
}

/// A watch on a folder and a name in it, or a watch on a file and no name.
type Watched = (i32, OsString);

#[derive(Clone, Copy, PartialEq)]
enum Event {
    Created,
    Modified,
    /// Or renamed to its name.
    Closed,
}

impl Writers {
    pub(super) fn watch(&mut self, path: &Path) -> Option<i32> {
        if self.inotify.is_none() {
            self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let events = WatchFlags::CREATE
            | WatchFlags::MODIFY
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::MOVE
            | WatchFlags::DELETE;
        // The last flag leaves out writes to a file that another has replaced.
        inotify::add_watch(self.inotify.as_ref()?, path, events | WatchFlags::EXCL_UNLINK).ok()
    }

    pub(super) fn is_open(&mut self, path: &Path) -> bool {
        let event = self.last_event(path).map(|(_, event)| event);
        let Ok(file) = path.metadata() else { return false };
        match event {
            // Making a hard link is a creation too, and no close follows it.
            Some(Event::Created) => file.len() == 0 && file.nlink() == 1,
            // Nor does one follow the setting of a modification time, which unlike a write leaves these unequal.
            // So does a writer that has truncated the file and then set its permissions.
            Some(Event::Modified) => {
                file.len() == 0
                    || (file.mtime(), file.mtime_nsec()) == (file.ctime(), file.ctime_nsec())
            }
            Some(Event::Closed) | None => false,
        }
    }

    /// Whether a writer has closed the file since this was last asked. An older close says nothing of a change that
    /// another machine has made on a network mount.
    pub(super) fn take_close(&mut self, path: &Path) -> bool {
        let closed = self.last_event(path).filter(|(_, event)| *event == Event::Closed);
        closed.is_some_and(|(watched, _)| self.last_events.remove(&watched).is_some())
    }

    fn last_event(&mut self, path: &Path) -> Option<(Watched, Event)> {
        let watched = self.watch_file(path)?;
        self.catch_up();
        self.last_events.get(&watched).map(|event| (watched, *event))
    }

    fn watch_file(&mut self, path: &Path) -> Option<Watched> {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let folder = real.parent()?;
        // A folder hears nothing of a write through another hard link, or to a file that is mounted into a container.
        if let (Ok(file), Ok(folder)) = (real.metadata(), folder.metadata())
            && (file.nlink() > 1 || file.dev() != folder.dev())
        {
            return Some((self.watch(&real)?, OsString::new()));
        }
        Some((self.watch(folder)?, real.file_name()?.to_owned()))
    }

    fn catch_up(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            let has = |flags| event.events().intersects(flags);
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            let watched = (event.wd(), name.unwrap_or_default().to_owned());
            if has(ReadFlags::QUEUE_OVERFLOW) {
                // A close may be among the events that were lost.
                self.last_events.clear();
            } else if has(ReadFlags::IGNORED) {
                self.last_events.retain(|(watch, _), _| *watch != event.wd());
            } else if has(ReadFlags::CREATE) {
                self.last_events.insert(watched, Event::Created);
            } else if has(ReadFlags::MODIFY) {
                self.last_events.insert(watched, Event::Modified);
            } else if has(ReadFlags::CLOSE_WRITE | ReadFlags::MOVED_TO) {
                self.last_events.insert(watched, Event::Closed);
            } else {
                self.last_events.remove(&watched);
            }
        }
    }
}
