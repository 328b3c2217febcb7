//! What the targets in `tests/fuzz/` call. It is no part of the crate's API.

use std::{fs, path::Path};

use muster_proto::{
    cluster::{ExpectedService, RaisedProblems, TrackedProblem},
    journal::Entry,
    rollout::LedgerRecord,
};

pub use crate::eureka::fuzzing::eureka_body;
use crate::{
    disk::file,
    journal::{Log, Query},
    records::{Cursor, Record, Records},
};

/// Writes `messages` as a node would, with a header and a checksum that pass.
fn save(path: &Path, messages: &[u8]) {
    file::replace(path, |_| Ok(())).expect("the folder is new");
    let mut bytes = fs::read(path).expect("it was just written");
    bytes.splice(bytes.len() - size_of::<u32>().., messages.iter().copied());
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    fs::write(path, bytes).expect("it was just written");
}

/// Opens a file of the journal in an empty data folder. Panics unless a peer is offered just the entries that it lists.
pub fn journal_file(folder: &Path, messages: &[u8]) {
    save(&file::create_folder(folder, "journal").expect("it is new").join("0"), messages);
    let log = Log::open(folder, 1 << 20).expect("a damaged file is passed over");
    let sorted_ids = |entries: Vec<Entry>| {
        let mut ids = Vec::from_iter(entries.into_iter().map(|entry| entry.id));
        ids.sort();
        ids
    };
    let offered = sorted_ids(log.days().into_keys().flat_map(|day| log.entries_of(day)).collect());
    assert_eq!(sorted_ids(log.find(&Query::own(&[], 0, usize::MAX)).0), offered);
}

/// Opens a file as each kind of record. Panics if the order in which nodes merge its records makes a difference.
pub fn record_file(folder: &Path, messages: &[u8]) {
    merge::<ExpectedService>(folder, messages);
    merge::<LedgerRecord>(folder, messages);
    merge::<RaisedProblems>(folder, messages);
    merge::<TrackedProblem>(folder, messages);
}

fn merge<T: Record + std::fmt::Debug>(folder: &Path, messages: &[u8]) {
    let records = Records::open(folder, || 0).expect("the folder is new");
    save(&folder.join("records").join(T::KIND), messages);
    let Ok(table) = records.table::<T>() else { return };
    let all = table.select(|_, record| Some(record.clone()));
    assert_eq!(records.changed_since(&mut Cursor::default()).len(), all.len());
    for [one, two, three] in all.array_windows().cloned() {
        _ = one.expires_at();
        let pair = one.clone().merged(two.clone());
        assert_eq!(pair, two.clone().merged(one.clone()));
        assert_eq!(pair, pair.clone().merged(two.clone()));
        assert_eq!(pair.merged(three.clone()), one.merged(two.merged(three)));
    }
}
