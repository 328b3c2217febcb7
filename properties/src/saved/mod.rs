//! Reads files that another program may be writing.
//!
//! Half of a configuration file usually parses, and then a route runs without its guard or an application without some
//! of its keys. On a local Linux disk the kernel tells when a writer has closed a file. Where it does not tell, as on a
//! network mount or for a write that began before this process looked at the folder, the file must have been still
//! for a moment.

#[cfg_attr(not(target_os = "linux"), path = "no_writers.rs")]
mod writers;

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use self::writers::Writers;
use crate::MAX_FILE_BYTES;

/// How long a file must stay as it is, unless its writer was seen to close it.
const STILLNESS: Duration = Duration::from_millis(100);
/// The same for a file that has lost all its content, which is seldom meant and is how most saves begin.
const EMPTINESS: Duration = Duration::from_millis(500);
/// How long readers wait for a writer. Further reads fail at once, until one has succeeded.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(5);
/// Past this many, what is known of the files that were read is forgotten, which costs each a moment's wait at most.
const MAX_FILES: usize = 65_536;

/// One for the process, since Linux gives each user only 128 inotify instances.
static FILES: LazyLock<Mutex<Files>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Files {
    writers: Writers,
    versions: HashMap<PathBuf, Version>,
}

/// A file as it was last looked at.
#[derive(Clone, Copy)]
struct Version {
    stamp: Stamp,
    first_seen: Instant,
    closed: bool,
    /// Whether the file had content when it was last found whole.
    had_content: bool,
    /// When a reader first had to wait for the file, unless one has read it since.
    awaited_since: Option<Instant>,
}

impl Files {
    /// Whether the file with this stamp is whole. An error means that it is not, and that readers have waited enough.
    fn is_whole(&mut self, path: &Path, stamp: Stamp) -> io::Result<bool> {
        if self.versions.len() > MAX_FILES {
            self.versions.clear();
        }
        let first_seen = Instant::now();
        let new =
            Version { stamp, first_seen, closed: false, had_content: false, awaited_since: None };
        let version = self.versions.entry(path.to_owned()).or_insert(new);
        if version.stamp != stamp {
            *version = Version { stamp, first_seen, closed: false, ..*version };
        }
        // A truncation shows before the kernel reports it, so the close of an empty file may be its last writer's.
        version.closed |= self.writers.take_close(path) && !stamp.is_empty();
        let seen_for = version.first_seen.elapsed();
        let is_still = if stamp.is_empty() && version.had_content {
            // Until a truncation ends, the file keeps the change time of its last content.
            seen_for >= EMPTINESS
        } else {
            // The file system's clock may be ahead of ours.
            seen_for.max(stamp.changed.elapsed().unwrap_or_default()) >= STILLNESS
        };
        if (version.closed || is_still) && !self.writers.is_open(path) {
            (version.had_content, version.awaited_since) = (!stamp.is_empty(), None);
            return Ok(true);
        }
        if version.awaited_since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE {
            return Err(io::Error::new(ErrorKind::WouldBlock, "it is still being written"));
        }
        Ok(false)
    }
}

fn files() -> MutexGuard<'static, Files> {
    FILES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What tells one version of a file from another, with links followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    length: u64,
    /// On Unix this is the inode's change time, which unlike the modification time no program can set back.
    changed: SystemTime,
    inode: u64,
}

impl Stamp {
    /// The stamp of the file at `path`, if there is one.
    pub fn of(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().as_ref().map(Self::new)
    }

    /// Whether the file has no content.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    #[cfg(unix)]
    fn new(metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        let changed = SystemTime::UNIX_EPOCH + changed;
        Self { length: metadata.len(), changed, inode: metadata.ino() }
    }

    #[cfg(not(unix))]
    fn new(metadata: &Metadata) -> Self {
        let changed = metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH);
        Self { length: metadata.len(), changed, inode: 0 }
    }
}

/// Starts to follow the writers of the files in `folder`, so that it is known at a file's first read whether it is whole.
pub fn watch(folder: &Path) {
    files().writers.watch(folder);
}

/// Whether a program is known to have changed the file and not yet closed it.
pub fn is_being_written(path: &Path) -> bool {
    files().writers.is_open(path)
}

/// Reads a file as its last writer left it, up to one byte past [`MAX_FILE_BYTES`]. It may block for a second.
///
/// # Errors
///
/// [`ErrorKind::WouldBlock`] if the file is still being written, and those of reading it.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    loop {
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            // A pipe ends when its writer closes it, and can be read only once.
            return read_now(path);
        }
        let stamp = Stamp::new(&metadata);
        if files().is_whole(path, stamp)? {
            let bytes = read_now(path)?;
            if Stamp::of(path) == Some(stamp) && !is_being_written(path) {
                return Ok(bytes);
            }
        }
        sleep(PAUSE);
    }
}

fn read_now(path: &Path) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (fs::File::open(path)?, Vec::new());
    (&file).take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    writers::await_change(&file);
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_whose_writer_is_unknown_is_read_once_it_is_still() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.yml");
        fs::write(&path, "a").unwrap();
        assert_eq!(read(&path).unwrap(), b"a");
        assert!(Stamp::of(&path).unwrap().changed.elapsed().unwrap() >= STILLNESS);
    }

    #[test]
    fn a_file_that_is_emptied_is_read_only_once_it_has_stayed_so() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.yml");
        fs::write(&path, "a").unwrap();
        assert_eq!(read(&path).unwrap(), b"a");
        fs::write(&path, "").unwrap();
        assert_eq!(read(&path).unwrap(), b"");
        assert!(Stamp::of(&path).unwrap().changed.elapsed().unwrap() >= EMPTINESS);
    }

    /// Freeing a large file's pages takes long enough for a reader to look in the middle of it.
    #[cfg(target_os = "linux")]
    #[test]
    fn a_truncation_that_is_under_way_is_not_taken_for_an_empty_file() {
        let folder = tempfile::tempdir().unwrap();
        watch(folder.path());
        for round in 0..6 {
            let path = folder.path().join(format!("{round}.yml"));
            fs::write(&path, vec![b'#'; 8 << 20]).unwrap();
            if round % 2 == 0 {
                read(&path).unwrap();
            }
            sleep(STILLNESS);
            std::thread::scope(|scope| {
                let writer = scope.spawn(|| fs::write(&path, "saved").unwrap());
                while !Stamp::of(&path).unwrap().is_empty() && !writer.is_finished() {}
                let outcome = read(&path).map_err(|error| error.kind());
                let is_right =
                    [Ok(b"saved".to_vec()), Err(ErrorKind::WouldBlock)].contains(&outcome);
                assert!(is_right, "{outcome:?}");
            });
        }
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_writer_that_sets_permissions_before_it_writes_is_still_waited_for() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.yml");
        fs::write(&path, "old").unwrap();
        watch(folder.path());
        let file = fs::File::create(&path).unwrap();
        sleep(4 * PAUSE);
        file.set_permissions(file.metadata().unwrap().permissions()).unwrap();
        assert!(is_being_written(&path));
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_writer_is_seen_by_whichever_name_it_opens_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        fs::create_dir(at("other")).unwrap();
        fs::write(at("other/one"), "old").unwrap();
        fs::write(at("other/two"), "old").unwrap();
        std::os::unix::fs::symlink("other/one", at("soft")).unwrap();
        fs::hard_link(at("other/two"), at("hard")).unwrap();
        for (name, written) in [("hard", "other/two"), ("soft", "other/one"), ("new", "new")] {
            assert!(!is_being_written(&at(name)), "{name}");
            let mut file = fs::File::create(at(written)).unwrap();
            assert!(is_being_written(&at(name)), "{name}");
            file.write_all(b"new").unwrap();
            assert!(is_being_written(&at(name)), "{name}");
            drop(file);
            assert_eq!(read(&at(name)).unwrap(), b"new");
        }
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn changes_that_no_close_follows_do_not_hold_a_file_back() {
        let folder = tempfile::tempdir().unwrap();
        let (path, spare) = (folder.path().join("a.yml"), folder.path().join("spare"));
        watch(folder.path());
        fs::write(&spare, "linked").unwrap();
        fs::hard_link(&spare, &path).unwrap();
        fs::remove_file(&spare).unwrap();
        assert_eq!(read(&path).unwrap(), b"linked");

        fs::File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert_eq!(read(&path).unwrap(), b"linked");

        let mut replaced = fs::File::create(&path).unwrap();
        fs::write(&spare, "renamed").unwrap();
        fs::rename(&spare, &path).unwrap();
        replaced.write_all(b"into a file with no name").unwrap();
        assert_eq!(read(&path).unwrap(), b"renamed");
    }
}
