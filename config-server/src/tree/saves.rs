//! The last whole version of each file that was read from a disk, which stands in while the next is being written.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
    thread::sleep,
    time::Duration,
};

use aws_lc_rs::digest::{SHA256, digest};
use muster_properties::saved;

use super::ContentId;
use crate::cache::{self, Cache, Weigh};

/// How long a file may be missing because it is being replaced.
const REPLACEMENT: Duration = Duration::from_millis(50);

/// By real path.
static LAST_READ: LazyLock<Cache<PathBuf, Save>> = LazyLock::new(|| cache::by_weight(64 << 20));

#[derive(Debug)]
pub(crate) struct Save {
    pub(super) id: ContentId,
    pub(super) content: Vec<u8>,
}

impl Weigh for Save {
    fn weight(&self) -> usize {
        256 + self.content.len()
    }
}

/// The file's newest whole version, and whether a newer one is being written. Blocks.
pub(super) fn read(real: &Path) -> io::Result<(Arc<Save>, bool)> {
    let content = saved::read(real).or_else(|error| match error.kind() {
        ErrorKind::NotFound if reappears(real) => saved::read(real),
        _ => Err(error),
    });
    match content {
        Ok(mut content) => {
            content.shrink_to_fit();
            let hash = digest(&SHA256, &content).as_ref().try_into().expect("it has 32 bytes");
            let save = Arc::new(Save { id: ContentId::Sha256(hash), content });
            LAST_READ.insert(real.to_owned(), Arc::clone(&save));
            Ok((save, false))
        }
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            LAST_READ.get(real).map(|save| (save, true)).ok_or(error)
        }
        Err(error) => Err(error),
    }
}

/// Whether a missing file is back in a moment. Git and some editors remove a file before they write it anew.
pub(super) fn reappears(real: &Path) -> bool {
    if LAST_READ.peek(real).is_none() {
        return false;
    }
    sleep(REPLACEMENT);
    let is_back = real.exists();
    if !is_back {
        LAST_READ.remove(real);
    }
    is_back
}
