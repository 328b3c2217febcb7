//! The format of the registry's files: a versioned header, length-delimited messages, and a checksum that reveals damage.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use prost::Message;
use tower::BoxError;

const MAGIC: &[u8; 8] = b"MUSTERRG";
const VERSION: u32 = 1;

/// The extension of a file that is still being written. One that is left over was never acknowledged.
const UNFINISHED: &str = "unfinished";

/// Why the data folder could not be read or written.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DiskError {
    #[error("cannot {action} {path}")]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error(
        "{path} is damaged, and has been left as it is. Put back a copy, or move it away to start without what it held"
    )]
    Damaged { path: PathBuf, source: BoxError },
    #[error(
        "{path} is in format {version}, and this registry reads format {VERSION}. Run the version that wrote it, or move it away"
    )]
    OtherFormat { path: PathBuf, version: u32 },
}

/// Describes a failure to `action` the file or folder at `path`.
pub(crate) fn cannot(action: &'static str, path: &Path) -> impl Fn(io::Error) -> DiskError {
    move |source| DiskError::Io { action, path: path.into(), source }
}

/// Takes the messages of a file that is being written.
pub(crate) struct Writer {
    file: BufWriter<File>,
    checksum: crc32fast::Hasher,
}

impl Writer {
    pub(crate) fn push(&mut self, message: &impl Message) -> io::Result<()> {
        self.write(&message.encode_length_delimited_to_vec())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum.update(bytes);
        self.file.write_all(bytes)
    }
}

/// Replaces a file so that, whenever the process or the machine stops, it is wholly the old or wholly the new.
pub(crate) fn replace(
    path: &Path,
    fill: impl FnOnce(&mut Writer) -> io::Result<()>,
) -> Result<(), DiskError> {
    let unfinished = path.with_extension(UNFINISHED);
    let write = || {
        let file = BufWriter::with_capacity(64 * 1024, File::create(&unfinished)?);
        let mut writer = Writer { file, checksum: crc32fast::Hasher::new() };
        writer.write(MAGIC)?;
        writer.write(&VERSION.to_le_bytes())?;
        fill(&mut writer)?;
        writer.file.write_all(&writer.checksum.finalize().to_le_bytes())?;
        writer.file.into_inner()?.sync_all()?;
        fs::rename(&unfinished, path)?;
        path.parent().map_or(Ok(()), sync_folder)
    };
    write().map_err(cannot("write", path)).inspect_err(|_| {
        // It would only keep a full disk full.
        let _ = fs::remove_file(&unfinished);
    })
}

/// Removes a file, if it is there.
pub(crate) fn remove(path: &Path) -> Result<(), DiskError> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(cannot("remove", path)),
    }
}

/// Makes sure of the folder `name` in `parent`, and gives its path.
pub(crate) fn create_folder(parent: &Path, name: &str) -> Result<PathBuf, DiskError> {
    let folder = parent.join(name);
    let created = fs::create_dir_all(&folder).and_then(|()| sync_folder(parent));
    created.map_err(cannot("keep data in", parent)).map(|()| folder)
}

/// Makes the folder's list of files durable. Only Unix has, or needs, a way to.
fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// Checks a file and gives its messages to `parse`. `None` if there is no such file.
pub(crate) fn read<T>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, BoxError>,
) -> Result<Option<T>, DiskError> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.map_err(cannot("read", path))?,
    };
    let damaged = |source| DiskError::Damaged { path: path.into(), source };
    let header = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
    let (version, rest) =
        header.ok_or_else(|| damaged("it does not start as a registry's file does".into()))?;
    let version = u32::from_le_bytes(*version);
    if version != VERSION {
        return Err(DiskError::OtherFormat { path: path.into(), version });
    }
    let intact = |(_, checksum): &(&[u8], &[u8; 4])| {
        crc32fast::hash(&bytes[..bytes.len() - checksum.len()]).to_le_bytes() == **checksum
    };
    let checked = rest.split_last_chunk().filter(intact);
    let (messages, _) = checked.ok_or_else(|| damaged("its checksum is wrong".into()))?;
    parse(messages).map(Some).map_err(damaged)
}
