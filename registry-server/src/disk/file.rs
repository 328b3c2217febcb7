//! The one file format: a header with a version, length-delimited messages, and a checksum of all that.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::Path,
};

use anyhow::{Context, ensure};
use prost::Message;

const MAGIC: &[u8; 8] = b"MUSTERRG";
const VERSION: u32 = 1;

/// The extension of a file that is still being written. One that is left over was never acknowledged.
const UNFINISHED: &str = "unfinished";

/// Takes the messages of a file that is being written.
pub(super) struct Writer {
    file: BufWriter<File>,
    checksum: crc32fast::Hasher,
}

impl Writer {
    pub(super) fn push(&mut self, message: &impl Message) -> io::Result<()> {
        self.write(&message.encode_length_delimited_to_vec())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum.update(bytes);
        self.file.write_all(bytes)
    }
}

/// Replaces a file so that, whenever the process or the machine stops, it is wholly the old or wholly the new.
pub(super) fn replace(
    path: &Path,
    fill: impl FnOnce(&mut Writer) -> io::Result<()>,
) -> anyhow::Result<()> {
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
    write().with_context(|| format!("cannot write {}", path.display())).inspect_err(|_| {
        // It would only keep a full disk full.
        let _ = fs::remove_file(&unfinished);
    })
}

/// Makes the folder's list of files durable. Only Unix has, or needs, a way to.
pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// Checks a file and gives its messages to `parse`. `None` if there is no such file.
pub(super) fn read<T>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> anyhow::Result<T>,
) -> anyhow::Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let damaged = || {
        format!(
            "{} is damaged, and has been left as it is. Put back a copy, or move it away to start without what it held",
            path.display()
        )
    };
    let header = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
    let (version, rest) =
        header.context("it does not start as a registry's file does").with_context(damaged)?;
    let version = u32::from_le_bytes(*version);
    ensure!(
        version == VERSION,
        "{} is in format {version}, and this registry reads format {VERSION}. Run the version that wrote it, or move it away",
        path.display()
    );
    let intact = |(_, checksum): &(&[u8], &[u8; 4])| {
        crc32fast::hash(&bytes[..bytes.len() - checksum.len()]).to_le_bytes() == **checksum
    };
    let (messages, _) = rest
        .split_last_chunk()
        .filter(intact)
        .context("its checksum is wrong")
        .with_context(damaged)?;
    parse(messages).with_context(damaged).map(Some)
}
