//! Taking an operator's edit. It is made in two steps, so that the driver can put it on disk between them.

use std::sync::Arc;

use super::State;
use crate::model::{Edit, Edits, InstanceKey, Listing, Rejection};

impl State {
    /// The instance's edits as they would be after this one. Nothing changes yet.
    pub(crate) fn prepare_edit(
        &mut self,
        key: &InstanceKey,
        edit: Edit,
    ) -> Result<Edits, Rejection> {
        let listing = self.listing(key).ok_or_else(|| Rejection::NotFound(key.clone()))?;
        let edits = listing.edits.clone().unwrap_or_default();
        edits.with(edit, self.mint_for_edit(key))
    }

    /// Applies edits that are on disk, and gives the listing if there is one.
    pub(crate) fn apply_saved_edits(
        &mut self,
        key: &InstanceKey,
        edits: &Edits,
    ) -> Option<Listing> {
        self.note_stamp(key, edits.stamp());
        self.update(key, |entry| entry.adopt(edits));
        if self.edits(key).as_deref() == Some(edits) {
            self.unsaved_edits.remove(key);
        }
        self.listing(key).cloned()
    }

    /// Takes the next instance whose edits differ from those on disk, with `None` if they have gone.
    pub(crate) fn next_unsaved_edits(&mut self) -> Option<(InstanceKey, Option<Arc<Edits>>)> {
        let key = self.unsaved_edits.pop_first()?;
        let edits = self.edits(&key);
        Some((key, edits))
    }

    /// Puts back what [`State::next_unsaved_edits`] gave, since it could not be written.
    pub(crate) fn edits_not_saved(&mut self, key: InstanceKey) {
        self.unsaved_edits.insert(key);
    }

    pub(super) fn edits(&self, key: &InstanceKey) -> Option<Arc<Edits>> {
        self.entry(key)?.edits().cloned()
    }
}
