use std::sync::atomic::{AtomicU64, Ordering};

use tempfile::TempDir;

use super::*;
use crate::model::Rejection;

#[derive(Clone, PartialEq, prost::Message)]
struct Note {
    #[prost(uint64, tag = "1")]
    revision: u64,
    #[prost(string, tag = "2")]
    text: String,
}

impl Record for Note {
    const KIND: &str = "notes";
    const CAPACITY: usize = 10;
    const MAX_BYTES: usize = 100;

    fn merged(self, other: Self) -> Self {
        later(self, other, |note| note.revision)
    }

    fn expires_at(&self) -> Option<u64> {
        self.text.is_empty().then_some(self.revision + 100)
    }

    fn gives_way(&self) -> bool {
        self.text.is_empty()
    }
}

struct Node {
    folder: TempDir,
    clock: Arc<AtomicU64>,
    records: Records,
    notes: Table<Note>,
}

impl Node {
    fn new() -> Self {
        Self::open(tempfile::tempdir().unwrap())
    }

    fn open(folder: TempDir) -> Self {
        let clock = Arc::new(AtomicU64::new(0));
        let read = clock.clone();
        let records = Records::open(folder.path(), move || read.load(Ordering::Relaxed)).unwrap();
        Self { folder, clock, notes: records.table().unwrap(), records }
    }

    fn write(&self, key: &str, revision: u64, text: &str) -> Result<Option<Note>, Rejection> {
        self.notes.update(key, |_| Some(Note { revision, text: text.into() }))
    }

    fn tell(&self, other: &Self, cursor: &mut Cursor) {
        self.records.changed_since(cursor).into_iter().for_each(|it| other.records.take(it));
    }
}

#[test]
fn nodes_that_have_exchanged_their_changes_agree_and_fall_quiet() {
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let nodes = [(); 3].map(|()| Node::new());
        // A chain, so that the ends hear of each other only through the middle.
        let mut links = [(0, 1), (1, 2), (2, 1), (1, 0)].map(|link| (link, Cursor::default()));
        for _ in 0..60 {
            let (key, text) = (rng.char('a'..='e').to_string(), rng.lowercase().to_string());
            nodes[rng.usize(..3)].write(&key, rng.u64(..8), &text).unwrap();
            let ((from, to), cursor) = &mut links[rng.usize(..4)];
            nodes[*from].tell(&nodes[*to], cursor);
        }
        for _ in 0..2 {
            links
                .iter_mut()
                .for_each(|((from, to), cursor)| nodes[*from].tell(&nodes[*to], cursor));
        }
        for ((from, to), cursor) in &mut links {
            assert_eq!(nodes[*from].notes.all(), nodes[*to].notes.all(), "seed {seed}");
            assert_eq!(nodes[*from].records.changed_since(cursor), [], "seed {seed}");
        }
    }
}

#[tokio::test]
async fn what_was_saved_is_there_after_a_restart_and_damage_is_named() {
    let node = Node::new();
    node.write("a", 1, "kept").unwrap();
    node.notes.saved().await.unwrap();
    let node = Node::open(node.folder);
    assert_eq!(node.notes.get("a").unwrap().text, "kept");

    std::fs::write(node.folder.path().join("records/notes"), "litter").unwrap();
    let error = node.records.table::<Note>().err().unwrap().to_string();
    assert!(error.contains("notes is damaged"), "{error}");
}

#[test]
fn a_full_table_drops_only_what_gives_way() {
    let node = Node::new();
    node.write("deleted", 1, "").unwrap();
    (0..10).for_each(|key| _ = node.write(&key.to_string(), 1, "text").unwrap());
    assert_eq!(node.notes.get("deleted"), None);
    assert!(matches!(node.write("more", 1, "text"), Err(Rejection::Full(_))));
    assert!(matches!(node.write("0", 2, &"x".repeat(100)), Err(Rejection::Invalid(_))));
    assert_eq!(node.write("0", 2, "changed").unwrap().unwrap().text, "changed");
}

#[test]
fn an_expired_deletion_deletes_and_is_not_brought_back() {
    let (early, late) = (Node::new(), Node::new());
    early.write("a", 2, "").unwrap();
    late.write("a", 1, "old").unwrap();
    late.clock.store(200, Ordering::Relaxed);
    early.tell(&late, &mut Cursor::default());
    late.notes.expire(200, &(0..0));
    early.tell(&late, &mut Cursor::default());
    assert_eq!(late.notes.all(), []);
}

#[tokio::test(start_paused = true)]
async fn what_a_jump_of_the_clock_would_expire_is_kept_for_a_day() {
    let node = Node::new();
    let keys = || Vec::from_iter(node.notes.all().into_iter().map(|(key, _)| key));
    node.records.mark_caught_up();
    tokio::spawn(node.records.clone().keep_saving());
    sleep(EXPIRY_INTERVAL).await;
    for (key, revision) in [("due", 0), ("next week", 168 * JUMP)] {
        node.write(key, revision, "").unwrap();
    }
    node.clock.store(1000 * JUMP, Ordering::Relaxed);
    sleep(2 * EXPIRY_INTERVAL).await;
    assert_eq!(keys(), ["next week"]);
    tokio::time::advance(JUMP_DOUBTED_FOR).await;
    sleep(2 * EXPIRY_INTERVAL).await;
    assert!(keys().is_empty());
}
