//! A consistent-hash ring with constant-time lookup.

use super::Candidate;

/// Points for the heaviest instance. Shares then differ from the ideal by about 6 %.
const POINTS: u64 = 256;

#[derive(Debug, Default)]
pub(super) struct Ring {
    /// Positions in order, each with the index of its owner.
    points: Vec<(u32, u32)>,
    /// For each of as many equal arcs as there are points, the first point in or after it.
    arcs: Vec<u32>,
}

impl Ring {
    pub(super) fn new(candidates: &[Candidate]) -> Self {
        let weight = |candidate: &Candidate| u64::from(candidate.instance().weight);
        let heaviest = candidates.iter().map(weight).max().unwrap_or(1);
        let mut points = Vec::new();
        for (owner, candidate) in (0..).zip(candidates) {
            let name = hash(candidate.instance().id.as_bytes());
            let count = (POINTS * weight(candidate)).div_ceil(heaviest);
            points.extend((0..count).map(|point| (position(rehash(name, point)), owner)));
        }
        points.sort_unstable();
        let mut arcs = Vec::with_capacity(points.len());
        for (index, &(position, _)) in (0..).zip(&points) {
            arcs.resize(arc(position, points.len()) + 1, index);
        }
        arcs.resize(points.len(), points.len() as u32);
        Self { points, arcs }
    }

    /// The index of the candidate that owns `hash`.
    pub(super) fn owner(&self, hash: u64) -> usize {
        let position = position(hash);
        let nearby = &self.points[self.arcs[arc(position, self.arcs.len())] as usize..];
        nearby.iter().find(|point| point.0 >= position).unwrap_or(&self.points[0]).1 as usize
    }
}

fn position(hash: u64) -> u32 {
    (hash >> 32) as u32
}

fn arc(position: u32, arcs: usize) -> usize {
    ((u64::from(position) * arcs as u64) >> 32) as usize
}

/// FNV-1a. Every caller must agree on it, across processes and releases, which the standard hasher does not promise.
pub(super) fn hash(bytes: &[u8]) -> u64 {
    let step = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}

/// The `round`th of a series of unrelated, evenly spread values (SplitMix64).
pub(super) fn rehash(hash: u64, round: u64) -> u64 {
    let mut mixed = hash.wrapping_add(round.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}
