use std::{sync::Arc, time::Duration};

use tempfile::TempDir;

use super::*;
use crate::model::{Edit, LeaseKind, NodeId, Record, Registration, Stamp, Status, Tombstone};

const STAMP: Stamp = Stamp { time: 7, node: NodeId(9) };

fn key() -> InstanceKey {
    InstanceKey::new("cart", "../odd/ü id").unwrap()
}

fn edits() -> Edits {
    let metadata = [("set".into(), Some("1".into())), ("cleared".into(), None)].into();
    let edit = Edit {
        status: Some(Some(Status::Down)),
        until_cancel: true,
        weight: Some(Some(0)),
        metadata,
    };
    Edits::default().with(edit, STAMP).unwrap()
}

fn record() -> Arc<Record> {
    let registration = Registration {
        host: "localhost".into(),
        secure_port: 443,
        weight: Some(2),
        metadata: [("a".into(), "b".into())].into(),
        attachment: vec![0, 255],
        by_user: true,
        ..Registration::default()
    };
    Arc::new(
        Record::new(registration, STAMP, LeaseKind::Stream, Duration::from_secs(9), 5).unwrap(),
    )
}

fn filled() -> TempDir {
    let folder = TempDir::new().unwrap();
    let (disk, _) = Disk::open(folder.path()).unwrap();
    let tombstone = Some(Tombstone { stamp: STAMP, cancelled: true });
    let instance = SavedInstance {
        key: key(),
        record: Some(record()),
        tombstone,
        tombstone_age: Duration::from_millis(4),
        unchanged_for: Duration::from_millis(3),
        expires_at: None,
    };
    disk.save_snapshot(&[None], [instance], 100).unwrap();
    disk.save_edits(&key(), Some(&edits())).unwrap();
    disk.mark_alive(200).unwrap();
    folder
}

fn files(folder: &TempDir) -> [PathBuf; 2] {
    let edits = fs::read_dir(folder.path().join("edits")).unwrap().next().unwrap().unwrap().path();
    [folder.path().join("snapshot"), edits]
}

#[test]
fn what_was_saved_comes_back() {
    let folder = filled();
    fs::write(files(&folder)[1].with_extension("unfinished"), "half").unwrap();
    let (disk, saved) = Disk::open(folder.path()).unwrap();
    assert_eq!(
        (saved.edits, saved.current_at, saved.snapshot.polled),
        (vec![(key(), edits())], 200, vec![None])
    );
    assert_eq!(
        (&saved.snapshot.instances[0].key, &saved.snapshot.instances[0].record),
        (&key(), &Some(record()))
    );
    let SavedInstance { tombstone_age, unchanged_for, .. } = saved.snapshot.instances[0];
    assert_eq!((tombstone_age.as_millis(), unchanged_for.as_millis()), (4, 3));
    disk.save_edits(&key(), None).unwrap();
    assert!(Disk::open(folder.path()).unwrap().1.edits.is_empty());
}

#[test]
fn any_flipped_bit_or_lost_tail_is_an_error_that_names_the_file_and_leaves_it_alone() {
    let folder = filled();
    for path in files(&folder) {
        let good = fs::read(&path).unwrap();
        for at in 0..good.len() {
            let mut flipped = good.clone();
            flipped[at] ^= 1 << (at % 8);
            for bad in [&flipped[..], &good[..at]] {
                fs::write(&path, bad).unwrap();
                let error = format!("{:#}", Disk::open(folder.path()).unwrap_err());
                assert!(
                    error.contains(&*path.to_string_lossy()) && error.contains("move it away"),
                    "{error}"
                );
                assert_eq!(fs::read(&path).unwrap(), bad);
            }
        }
        fs::write(&path, good).unwrap();
    }
}

#[test]
fn a_later_format_is_told_from_damage() {
    let folder = filled();
    let [path, _] = files(&folder);
    fs::write(&path, b"MUSTERRG\x02\0\0\0anything").unwrap();
    assert!(Disk::open(folder.path()).unwrap_err().to_string().contains("is in format 2"));
}

#[test]
fn a_torn_alive_mark_only_makes_the_snapshot_look_older() {
    let folder = filled();
    fs::write(folder.path().join("alive"), [0xff; 16]).unwrap();
    assert_eq!(Disk::open(folder.path()).unwrap().1.current_at, 100);
}
