//! Holds the journal's entries within its size and its age.
//!
//! Entries stand on three shelves, each with a third of the room, so that a flood of instances or of problems cannot push
//! out what people did. A shelf is a row of segments. Each segment is one file, and is dropped whole.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Range,
};

use bytes::Bytes;
use muster_proto::journal::{Entry, EntryKind};
use prost::Message;

use crate::model::{stable_hash, wire};

const DAY: u64 = 24 * 60 * 60 * 1000;
const DAYS_KEPT: usize = 30;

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
    /// Entries before this time have been dropped, and are not taken back from a peer.
    floor: u64,
}

#[derive(Debug, Default)]
pub(super) struct Shelves {
    shelves: [Shelf; 3],
    shelf_bytes: usize,
    entries: BTreeMap<Position, Stored>,
    /// The time of the entry that has each id.
    ids: HashMap<u64, u64>,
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
            if !self.ids.contains_key(&position.id) {
                self.place(entry, position, number);
            }
        }
    }

    /// Returns whether the entry was new, and recent enough to keep.
    pub(super) fn add(&mut self, entry: &Entry, now: u64) -> bool {
        let (position, index) = (Position::of(entry), shelf_of(entry));
        let shelf = &self.shelves[index];
        // A floor in the future was left by a wrong clock.
        let is_dropped = position.time < shelf.floor && shelf.floor <= now + DAY;
        if is_dropped || self.is_too_old(position.time, now) || self.ids.contains_key(&position.id)
        {
            return false;
        }
        // A segment holds one day, or a quiet journal would keep old entries for the sake of new ones.
        let has_room =
            |it: &Segment| it.bytes < SEGMENT_BYTES && position.time / DAY == it.latest / DAY;
        let open = shelf.segments.last_key_value().filter(|(_, segment)| has_room(segment));
        let number = open.map_or(self.next_number, |(number, _)| *number);
        self.next_number = self.next_number.max(number.saturating_add(1));
        self.place(entry, position, number);
        self.unsaved.insert(number);
        while self.shelves[index].bytes > self.shelf_bytes
            && let Some(number) = self.shelves[index].oldest(now)
        {
            self.drop_segment(index, number);
        }
        true
    }

    /// Two servers can tell of one event at two nodes at once. Of those accounts, every node ends up with the earlier.
    /// Returns whether `entry` took the place of another.
    pub(super) fn prefer_earlier(&mut self, entry: &Entry) -> bool {
        let position = Position::of(entry);
        let Some(&time) = self.ids.get(&position.id) else { return false };
        let (known, index) = (Position { time, ..position }, shelf_of(entry));
        let old = &self.entries[&known].encoded;
        if (position.time, &*entry.encode_to_vec()) >= (time, old) {
            return false;
        }
        let (bytes, shelf) = (old.len() + FRAMING_BYTES, &mut self.shelves[index]);
        let mut newest_first = shelf.segments.iter_mut().rev();
        let Some((&number, segment)) = newest_first.find(|it| it.1.positions.contains(&known))
        else {
            return false;
        };
        segment.positions.retain(|it| *it != known);
        segment.bytes -= bytes;
        shelf.bytes -= bytes;
        self.entries.remove(&known);
        self.place(entry, position, number);
        self.unsaved.insert(number);
        true
    }

    pub(super) fn expire(&mut self, now: u64) {
        for index in 0..self.shelves.len() {
            let segments = self.shelves[index].segments.iter();
            let old = segments.filter(|(_, segment)| self.is_too_old(segment.latest, now));
            for number in Vec::from_iter(old.map(|(number, _)| *number)) {
                self.drop_segment(index, number);
            }
        }
    }

    /// Only the days that have entries count, so a clock that jumps ahead costs one day and not the whole journal.
    fn is_too_old(&self, time: u64, now: u64) -> bool {
        let next_day = |time: &u64| {
            let midnight = (time / DAY + 1) * DAY;
            self.entries.range(Position::at(midnight)..).next().map(|(position, _)| position.time)
        };
        let mut days = std::iter::successors(Some(time), next_day).take_while(|day| *day <= now);
        days.nth(DAYS_KEPT + 1).is_some()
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
            *days.entry(position.time / DAY).or_default() ^=
                position.id.wrapping_add(position.time);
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
        self.ids.insert(position.id, position.time);
    }

    fn drop_segment(&mut self, index: usize, number: u64) {
        let shelf = &mut self.shelves[index];
        let Some(segment) = shelf.segments.remove(&number) else { return };
        shelf.bytes -= segment.bytes;
        shelf.floor = shelf.floor.max(segment.latest);
        for position in segment.positions {
            self.entries.remove(&position);
            self.ids.remove(&position.id);
        }
        self.unsaved.insert(number);
    }
}

impl Shelf {
    /// The number of the segment that goes first when there is no room. What a wrong clock put in the future is oldest.
    fn oldest(&self, now: u64) -> Option<u64> {
        let oldest = self.segments.iter().min_by_key(|(_, it)| (it.latest <= now + DAY, it.latest));
        oldest.map(|(number, _)| *number)
    }
}

fn shelf_of(entry: &Entry) -> usize {
    match entry.kind() {
        EntryKind::Instance => 0,
        EntryKind::Problem => 1,
        _ => 2,
    }
}
