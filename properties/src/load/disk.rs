//! Files on the local disk.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use crate::{Charset, Fault, File, Files, Format, saved};

/// Reads UTF-8 files wherever their paths lead, and caches nothing. It suits a program's own files.
///
/// A file that is [still being written](saved::read) is waited for, and is then a fault.
#[derive(Clone, Copy, Debug, Default)]
pub struct Disk;

impl Files for Disk {
    fn read(&mut self, path: &str, format: Format) -> Result<Option<Arc<File>>, Fault> {
        match saved::read(Path::new(path)) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            bytes => Ok(Some(Arc::new(File::parse(&bytes?, format, Charset::Utf8)?))),
        }
    }
}
