//! Files on the local disk.

use std::fs;
use std::io::{ErrorKind, Read};
use std::sync::Arc;

use crate::{Charset, Fault, File, Files, Format, MAX_FILE_BYTES};

/// Reads UTF-8 files wherever their paths lead, and caches nothing. It suits a program's own files.
#[derive(Clone, Copy, Debug, Default)]
pub struct Disk;

impl Files for Disk {
    fn read(&mut self, path: &str, format: Format) -> Result<Option<Arc<File>>, Fault> {
        let file = match fs::File::open(path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            opened => opened?,
        };
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(Some(Arc::new(File::parse(&bytes, format, Charset::Utf8)?)))
    }
}
