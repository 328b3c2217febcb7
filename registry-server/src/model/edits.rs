//! An operator's changes to an instance. The last writer of each field wins, and a clear is a write like any other.

use std::collections::BTreeMap;

use muster_proto::journal::{Entry, EntryKind};

use super::{InstanceKey, Rejection, Stamp, Status, check_name};

/// The most that one node lets an instance's edited metadata grow to.
const MAX_BYTES: usize = 4 * 1024;

/// Nodes that are cut off from each other may each accept [`MAX_BYTES`]. Past this their union would not fit a gossip
/// message, so its oldest keys give way.
const MAX_MERGED_BYTES: usize = 2 * MAX_BYTES;

/// What a metadata key costs beyond its text, once it is encoded with its stamp.
const KEY_OVERHEAD: usize = 32;

/// One request to edit. The outer `None` leaves a field alone, and the inner one goes back to what the instance reports.
#[derive(Debug, Clone, Default)]
pub(crate) struct Edit {
    pub(crate) status: Option<Option<Status>>,
    /// The status set here ends when the instance cancels, rather than outlasting its restarts.
    pub(crate) until_cancel: bool,
    pub(crate) weight: Option<Option<u32>>,
    pub(crate) metadata: BTreeMap<String, Option<String>>,
}

impl Edit {
    /// What the journal says of it. Metadata values may be secrets, so only their keys are named.
    pub(crate) fn entry(&self, key: &InstanceKey) -> Entry {
        let status = self.status.map(|status| match status {
            Some(status) => format!("set the status to {}", status.name()),
            None => "cleared the status".to_owned(),
        });
        let weight = self.weight.map(|weight| match weight {
            Some(weight) => format!("set the weight to {weight}"),
            None => "cleared the weight".to_owned(),
        });
        let metadata = self.metadata.iter().map(|(name, value)| {
            format!("{} the metadata {name}", if value.is_some() { "set" } else { "cleared" })
        });
        let parts: Vec<_> = status.into_iter().chain(weight).chain(metadata).collect();
        let entry = match &parts[..] {
            [_] if self.status == Some(Some(Status::Draining)) => {
                Entry::new(EntryKind::Drain, format!("Began to drain {key}"))
                    .with("outcome", "started")
            }
            _ => Entry::new(EntryKind::Edit, format!("Edited {key}: {}", parts.join(", "))),
        };
        entry.in_services([&key.service]).at_instance(&key.id)
    }
}

/// The last write to one field.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Written<T> {
    pub(super) stamp: Stamp,
    pub(super) value: Option<T>,
}

impl<T: Clone> Written<T> {
    fn merge(&mut self, other: &Self) {
        // Equal stamps are one write, which a node may since have ended.
        if other.stamp > self.stamp || (other.stamp == self.stamp && other.value.is_none()) {
            self.clone_from(other);
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Override {
    pub(super) status: Status,
    pub(super) until_cancel: bool,
}

/// Every edit made to one instance.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Edits {
    pub(super) status: Written<Override>,
    pub(super) weight: Written<u32>,
    pub(super) metadata: BTreeMap<String, Written<String>>,
}

impl Edits {
    pub(crate) fn status(&self) -> Option<Status> {
        Some(self.status.value?.status)
    }

    pub(crate) fn weight(&self) -> Option<u32> {
        self.weight.value
    }

    pub(crate) fn metadata(&self) -> impl Iterator<Item = (&str, &str)> {
        self.metadata
            .iter()
            .filter_map(|(key, written)| Some((key.as_str(), written.value.as_deref()?)))
    }

    /// The stamp of the latest write.
    pub(crate) fn stamp(&self) -> Stamp {
        self.metadata
            .values()
            .map(|written| written.stamp)
            .fold(self.status.stamp.max(self.weight.stamp), Stamp::max)
    }

    /// These edits after one more.
    pub(crate) fn with(&self, edit: Edit, stamp: Stamp) -> Result<Self, Rejection> {
        let mut edits = self.clone();
        if let Some(status) = edit.status {
            let value = status.map(|status| Override { status, until_cancel: edit.until_cancel });
            edits.status = Written { stamp, value };
        }
        if let Some(value) = edit.weight {
            edits.weight = Written { stamp, value };
        }
        for (key, value) in edit.metadata {
            check_name("a metadata key", &key)?;
            edits.metadata.insert(key, Written { stamp, value });
        }
        let size = edits.size();
        if size > MAX_BYTES.max(self.size()) {
            return Err(Rejection::Invalid(format!(
                "the instance's edited metadata would take {size} bytes, and the limit is {MAX_BYTES}"
            )));
        }
        Ok(edits)
    }

    /// These edits after the instance's cancel, if that changes them.
    pub(crate) fn after_cancel(&self, cancel: Stamp) -> Option<Self> {
        let ends = self.status.value?.until_cancel && self.status.stamp < cancel;
        ends.then(|| Self {
            status: Written { stamp: self.status.stamp, value: None },
            ..self.clone()
        })
    }

    pub(crate) fn merged(&self, other: &Self) -> Self {
        let mut edits = self.clone();
        edits.status.merge(&other.status);
        edits.weight.merge(&other.weight);
        for (key, written) in &other.metadata {
            edits.metadata.entry(key.clone()).or_default().merge(written);
        }
        while edits.size() > MAX_MERGED_BYTES {
            let oldest = edits.metadata.values().map(|written| written.stamp).min();
            edits.metadata.retain(|_, written| Some(written.stamp) != oldest);
        }
        edits
    }

    pub(super) fn size(&self) -> usize {
        let size_of = |(key, written): (&String, &Written<String>)| {
            KEY_OVERHEAD + key.len() + written.value.as_ref().map_or(0, String::len)
        };
        self.metadata.iter().map(size_of).sum()
    }
}
