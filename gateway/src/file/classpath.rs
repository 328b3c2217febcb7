//! Finds the file that a Spring resource's location names.

use std::path::PathBuf;

/// The folder that stands for `classpath:`.
#[derive(Clone, Default)]
pub(super) struct Classpath(pub(super) PathBuf);

impl Classpath {
    pub(super) fn locate(&self, location: &str) -> PathBuf {
        match location.strip_prefix("classpath:") {
            Some(name) => self.0.join(name.trim_start_matches('/')),
            None => location.trim_start_matches("file://").trim_start_matches("file:").into(),
        }
    }
}
