//! Holds the journal's entries within its size and its age.
//!
//! Entries stand on three shelves, each with a third of the room, so that a flood of instances or of problems cannot push
//! out what people did. A shelf is a row of segments. Each segment is one file, and is dropped whole.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    ops::Range,
};

use bytes::Bytes;
use muster_proto::journal::{Entry, EntryKind};
use prost::Message;

use crate::model::{stable_hash, wire};

const DAY: u64 = 24 * 60 * 60 * 1000;
const RETENTION: u64 = 30 * DAY;

/// The newest segment's file is replaced whenever it grows, so segments are small.
const SEGMENT_BYTES: usize = 32 * 1024;
/// What an entry takes in a file beyond its encoding.
const FRAMING_BYTES: usize = 3;

/// An entry's place in the journal, which is the same on every node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    /// In milliseconds since the Unix epoch.
    pub(crate) time: u64,
    /// A hash of its id.
    pub(crate) id: u64,
}

impl Position {
    pub(crate) fn of(entry: &Entry) -> Self {
        Self { time: entry.time.map_or(0, wire::read_time), id: stable_hash(&entry.id) }
    }

    /// The first place at `time`.
    pub(crate) fn at(time: u64) -> Self {
        Self { time, id: 0 }
    }
}

/// An entry is kept encoded, which takes a fraction of the memory, beside what most queries go by.
#[derive(Debug)]
pub(super) struct Stored {
    pub(super) kind: i32,
    /// One on each line.
    pub(super) services: Box<str>,
    pub(super) encoded: Bytes,
}

#[derive(Debug, Default)]
struct Segment {
    positions: Vec<Position>,
    bytes: usize,
    /// The time of its latest entry.
    latest: u64,
}

#[derive(Debug, Default)]
struct Shelf {
    /// By their files' numbers.
    segments: BTreeMap<u64, Segment>,
    bytes: usize,
    /// Entries before this time have been dropped for room, and are not taken back from a peer.
    floor: u64,
}

#[derive(Debug, Default)]
pub(super) struct Shelves {
    shelves: [Shelf; 3],
    shelf_bytes: usize,
    entries: BTreeMap<Position, Stored>,
    ids: HashSet<u64>,
    next_number: u64,
    /// The segments whose files must be written or removed.
    unsaved: BTreeSet<u64>,
}

impl Shelves {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { shelf_bytes: max_bytes / 3, ..Self::default() }
    }

    /// Puts back the segment that was read from a file.
    pub(super) fn restore(&mut self, number: u64, entries: &[Entry]) {
        self.next_number = self.next_number.max(number.saturating_add(1));
        for entry in entries {
            let position = Position::of(entry);
            if !self.ids.contains(&position.id) {
                self.place(entry, position, number);
            }
        }
    }

    /// Returns whether the entry was new, and recent enough to keep.
    pub(super) fn add(&mut self, entry: &Entry, now: u64) -> bool {
        let (position, index) = (Position::of(entry), shelf_of(entry));
        let shelf = &self.shelves[index];
        if position.time < shelf.floor.max(now.saturating_sub(RETENTION))
            || self.ids.contains(&position.id)
        {
            return false;
        }
        // A segment ends with its day, or a quiet journal would keep old entries for the sake of new ones.
        let has_room =
            |it: &Segment| it.bytes < SEGMENT_BYTES && position.time / DAY <= it.latest / DAY;
        let open = shelf.segments.last_key_value().filter(|(_, segment)| has_room(segment));
        let number = open.map_or(self.next_number, |(number, _)| *number);
        self.next_number = self.next_number.max(number.saturating_add(1));
        self.place(entry, position, number);
        self.unsaved.insert(number);
        while self.shelves[index].bytes > self.shelf_bytes && self.drop_oldest(index, u64::MAX) {}
        true
    }

    pub(super) fn expire(&mut self, now: u64) {
        for index in 0..self.shelves.len() {
            while self.drop_oldest(index, now.saturating_sub(RETENTION)) {}
        }
    }

    /// Newest first.
    pub(super) fn within(
        &self,
        range: Range<Position>,
    ) -> impl Iterator<Item = (&Position, &Stored)> {
        self.entries.range(range.start.min(range.end)..range.end).rev()
    }

    pub(super) fn days(&self) -> BTreeMap<u64, u64> {
        let mut days = BTreeMap::new();
        for position in self.entries.keys() {
            *days.entry(position.time / DAY).or_default() ^= position.id;
        }
        days
    }

    /// Oldest first.
    pub(super) fn of_day(&self, day: u64) -> Vec<Bytes> {
        let entries = self.entries.range(Position::at(day * DAY)..Position::at((day + 1) * DAY));
        entries.map(|(_, stored)| stored.encoded.clone()).collect()
    }

    /// A file's number and what it should hold. Those to remove come first, since that may make room on a full disk.
    pub(super) fn take_unsaved(&mut self) -> Option<(u64, Vec<Entry>)> {
        let segment =
            |number: &u64| self.shelves.iter().find_map(|shelf| shelf.segments.get(number));
        let number = *self.unsaved.iter().min_by_key(|number| segment(number).is_some())?;
        let positions = segment(&number).map_or(&[][..], |segment| &segment.positions);
        let stored = positions.iter().filter_map(|position| self.entries.get(position));
        let entries = stored.filter_map(|it| Entry::decode(&*it.encoded).ok()).collect();
        self.unsaved.remove(&number);
        Some((number, entries))
    }

    pub(super) fn mark_unsaved(&mut self, number: u64) {
        self.unsaved.insert(number);
    }

    fn place(&mut self, entry: &Entry, position: Position, number: u64) {
        let (encoded, shelf) = (entry.encode_to_vec(), &mut self.shelves[shelf_of(entry)]);
        let segment = shelf.segments.entry(number).or_default();
        segment.positions.push(position);
        segment.latest = segment.latest.max(position.time);
        segment.bytes += encoded.len() + FRAMING_BYTES;
        shelf.bytes += encoded.len() + FRAMING_BYTES;
        let services = entry.services.join("\n").into();
        self.entries
            .insert(position, Stored { kind: entry.kind, services, encoded: encoded.into() });
        self.ids.insert(position.id);
    }

    /// Drops a shelf's oldest segment, if all of it is from before `time`.
    fn drop_oldest(&mut self, index: usize, time: u64) -> bool {
        let shelf = &mut self.shelves[index];
        let old = shelf.segments.iter().filter(|(_, segment)| segment.latest < time);
        let oldest = old.min_by_key(|(_, segment)| segment.latest).map(|(number, _)| *number);
        let Some((number, segment)) = oldest.and_then(|it| shelf.segments.remove_entry(&it)) else {
            return false;
        };
        shelf.bytes -= segment.bytes;
        shelf.floor = shelf.floor.max(segment.latest);
        for position in segment.positions {
            self.entries.remove(&position);
            self.ids.remove(&position.id);
        }
        self.unsaved.insert(number);
        true
    }
}

fn shelf_of(entry: &Entry) -> usize {
    match entry.kind() {
        EntryKind::Instance => 0,
        EntryKind::Problem => 1,
        _ => 2,
    }
}
