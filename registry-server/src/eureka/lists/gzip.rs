//! Builds one gzip stream out of parts that were compressed separately, and at different times.
//!
//! A deflate stream is a run of blocks (RFC 1951). Each part here starts with an empty window and ends on a byte
//! boundary, so parts can be joined in any order. The result is a single gzip member: some HTTP clients stop reading
//! after the first.

use std::io::Write;

use bytes::{BufMut, Bytes};
use crc32fast::Hasher;
use flate2::Compression;
use flate2::write::DeflateEncoder;

/// Deflate, no flags, no time, an unknown system (RFC 1952).
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];

/// Instances are so alike that higher levels gain little.
const LEVEL: Compression = Compression::new(4);

/// Compresses a part, and returns it with the checksum of its text.
pub(super) fn compress(text: &str) -> (Bytes, Hasher) {
    let mut encoder = DeflateEncoder::new(Vec::new(), LEVEL);
    encoder
        .write_all(text.as_bytes())
        .and_then(|()| encoder.flush())
        .expect("a Vec takes any bytes");
    let mut checksum = Hasher::new();
    checksum.update(text.as_bytes());
    (Bytes::copy_from_slice(encoder.get_ref()), checksum)
}

/// Returns what goes before and after the parts that have these checksums. `head` and `tail` must be short: they are
/// stored as they are.
pub(super) fn enclose<'a>(
    head: &str,
    parts: impl Iterator<Item = &'a Hasher>,
    tail: &str,
) -> (Bytes, Bytes) {
    let mut checksum = Hasher::new();
    checksum.update(head.as_bytes());
    parts.for_each(|part| checksum.combine(part));
    checksum.update(tail.as_bytes());

    let mut before = HEADER.to_vec();
    store(&mut before, head, false);
    let mut after = Vec::new();
    store(&mut after, tail, true);
    // The format keeps only the length's low 32 bits.
    let length = checksum.total_len() as u32;
    after.put_u32_le(checksum.finalize());
    after.put_u32_le(length);
    (before.into(), after.into())
}

fn store(out: &mut Vec<u8>, text: &str, is_last: bool) {
    let length = u16::try_from(text.len()).expect("a list's head and tail are short");
    out.put_u8(is_last.into());
    out.put_u16_le(length);
    out.put_u16_le(!length);
    out.put_slice(text.as_bytes());
}
