//! Only Linux tells when a file's writer closes it.

use std::fs::File;
use std::path::Path;

pub(super) fn await_change(_: &File) {}

#[derive(Default)]
pub(super) struct Writers;

impl Writers {
    pub(super) fn watch(&mut self, _: &Path) {}

    pub(super) fn is_open(&mut self, _: &Path) -> bool {
        false
    }

    pub(super) fn take_close(&mut self, _: &Path) -> bool {
        false
    }
}
