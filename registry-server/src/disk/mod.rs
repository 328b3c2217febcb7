//! What the registry keeps in its data folder. Everything here blocks.
//!
//! Each instance's edits have a file of their own, so that an edit costs the same however many there are. The rest of
//! the view is one snapshot, which is written in the background.

pub(crate) mod file;
#[cfg(test)]
mod tests;

use std::{
    fs::{self, File},
    io::{Read, Seek, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use muster_proto::cluster;
use prost::Message;
use sha2::{Digest, Sha256};
use tower::BoxError;

pub(crate) use self::file::DiskError;
use self::file::cannot;
use crate::{
    model::{Edits, InstanceKey, ServiceName, parse_service_or_all, service_or_all, wire},
    state::{SavedInstance, Snapshot},
};

/// What an earlier run left.
#[derive(Debug, Default)]
pub(crate) struct Saved {
    pub(crate) edits: Vec<(InstanceKey, Edits)>,
    pub(crate) snapshot: Snapshot,
    /// When the snapshot was last known to be true, in milliseconds since the Unix epoch.
    pub(crate) current_at: u64,
}

/// A data folder that no other process is using.
#[derive(Debug)]
pub(crate) struct Disk {
    edits: PathBuf,
    snapshot: PathBuf,
    /// Renewals change no snapshot, so this file records when the last one was still accurate.
    alive: File,
}

impl Disk {
    /// Reads the folder. Nothing in it is changed if any of it is damaged.
    pub(crate) fn open(folder: &Path) -> Result<(Self, Saved), DiskError> {
        let edits = file::create_folder(folder, "edits")?;
        let alive = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(folder.join("alive"));
        let alive = alive.map_err(cannot("keep data in", folder))?;
        let disk = Self { edits, snapshot: folder.join("snapshot"), alive };
        let (taken_at, snapshot) = file::read(&disk.snapshot, parse_snapshot)?.unwrap_or_default();
        let saved = Saved {
            edits: disk.read_edits()?,
            snapshot,
            current_at: disk.alive_at().unwrap_or(0).max(taken_at),
        };
        Ok((disk, saved))
    }

    /// Replaces an instance's edits, or with `None` removes them.
    pub(crate) fn save_edits(
        &self,
        key: &InstanceKey,
        edits: Option<&Edits>,
    ) -> Result<(), DiskError> {
        // Names may hold any character, and differ only in case.
        let path =
            self.edits.join(hex::encode(Sha256::digest(format!("{}\t{}", key.service, key.id))));
        let Some(edits) = edits else {
            return file::remove(&path);
        };
        file::replace(&path, |file| {
            file.push(&cluster::SavedEdits { key: Some(key.into()), edits: Some(edits.into()) })
        })
    }

    /// Finds out whether an edit could be written now.
    pub(crate) fn try_edits(&self) -> Result<(), DiskError> {
        let path = self.edits.join("trial");
        file::replace(&path, |_| Ok(()))?;
        fs::remove_file(&path).map_err(cannot("remove", &path))
    }

    /// Writes the parts of a [`Snapshot`].
    pub(crate) fn save_snapshot(
        &self,
        polled: &[Option<ServiceName>],
        instances: impl IntoIterator<Item = SavedInstance>,
        taken_at: u64,
    ) -> Result<(), DiskError> {
        let polled = polled.iter().map(|service| service_or_all(service.as_ref()).into()).collect();
        let time_of =
            |age: Duration| taken_at.saturating_sub(age.as_millis().try_into().unwrap_or(u64::MAX));
        file::replace(&self.snapshot, |file| {
            file.push(&cluster::SnapshotHeader { taken_at, polled })?;
            instances.into_iter().try_for_each(|saved| {
                file.push(&cluster::SavedInstance {
                    key: Some((&saved.key).into()),
                    record: saved.record.as_deref().map(Into::into),
                    tombstone: saved.tombstone.map(Into::into),
                    tombstone_at: saved.tombstone.map(|_| time_of(saved.tombstone_age)),
                    changed_at: time_of(saved.unchanged_for),
                    expires_at: saved.expires_at,
                })
            })
        })
    }

    /// Notes that the snapshot's leases were still being renewed at `wall`. This is not synced: losing it only makes the
    /// snapshot look older than it is.
    pub(crate) fn mark_alive(&self, wall: u64) -> Result<(), DiskError> {
        let mut file = &self.alive;
        let mark = [wall.to_le_bytes(), (!wall).to_le_bytes()];
        let written = file.rewind().and_then(|()| file.write_all(mark.as_flattened()));
        written.map_err(cannot("write", &self.snapshot.with_file_name("alive")))
    }

    fn alive_at(&self) -> Option<u64> {
        let mut mark = [[0; 8]; 2];
        (&self.alive).read_exact(mark.as_flattened_mut()).ok()?;
        let [wall, complement] = mark.map(u64::from_le_bytes);
        (wall == !complement).then_some(wall)
    }

    fn read_edits(&self) -> Result<Vec<(InstanceKey, Edits)>, DiskError> {
        let cannot_list = cannot("list", &self.edits);
        let mut all = Vec::new();
        for item in fs::read_dir(&self.edits).map_err(&cannot_list)? {
            let item = item.map_err(&cannot_list)?;
            // Anything else is an unfinished write, an operator's backup or a file manager's litter.
            if hex::decode(item.file_name().as_encoded_bytes()).is_ok() {
                all.extend(file::read(&item.path(), parse_edits)?);
            }
        }
        Ok(all)
    }
}

fn parse_edits(bytes: &[u8]) -> Result<(InstanceKey, Edits), BoxError> {
    let saved = cluster::SavedEdits::decode_length_delimited(bytes)?;
    Ok((wire::read_key(saved.key)?, wire::required("edits", saved.edits)?.try_into()?))
}

fn parse_snapshot(mut bytes: &[u8]) -> Result<(u64, Snapshot), BoxError> {
    let header = cluster::SnapshotHeader::decode_length_delimited(&mut bytes)?;
    let polled =
        header.polled.iter().map(|name| parse_service_or_all(name)).collect::<Result<_, _>>()?;
    // These times and the header's came from one clock, so their differences are right even if it was wrong.
    let age_of = |time: u64| Duration::from_millis(header.taken_at.saturating_sub(time));
    let mut instances = Vec::new();
    while !bytes.is_empty() {
        let saved = cluster::SavedInstance::decode_length_delimited(&mut bytes)?;
        instances.push(SavedInstance {
            key: wire::read_key(saved.key)?,
            record: saved.record.map(wire::read_record).transpose()?,
            tombstone: saved.tombstone.map(Into::into),
            tombstone_age: age_of(saved.tombstone_at.unwrap_or(saved.changed_at)),
            unchanged_for: age_of(saved.changed_at),
            expires_at: saved.expires_at,
        });
    }
    Ok((header.taken_at, Snapshot { instances, polled }))
}
