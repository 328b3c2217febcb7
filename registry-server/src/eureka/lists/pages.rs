//! Encodes a list in pages, so that a change costs the encoding and compression of one page.
//!
//! Whether a row ends a page depends on that row alone, unless the page is full. Adding or removing a row therefore leaves
//! nearly all other pages as they were, and they are reused. Pages run across services, because small ones compress badly
//! on their own.
//!
//! A reply that is being sent does not keep its pages alive. It keeps their rows, which are a tenth of the size, and encodes
//! a page again if that has gone by the time the reader wants it. So readers that stall do not each hold a copy of the list.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::{Arc, Weak};

use axum::body::Body;
use bytes::Bytes;
use crc32fast::Hasher;

use super::gzip;
use crate::eureka::record::describe;
use crate::eureka::wire::{Action, Envelope, Format, Writer};
use crate::model::{Listing, ServiceName};

/// One row in 2^6 ends a page. Smaller pages are quicker to rebuild, and larger ones compress better.
const PAGE_BITS: u32 = 6;

/// A page also ends once its rows take this much. A reader that stalls holds the page that it is being sent, and by
/// chance alone some pages would be ten times the usual size.
const MAX_PAGE_BYTES: usize = 64 * 1024;

/// A reply up to this size is sent from one buffer. Larger ones are sent page by page, so that slow readers of many
/// versions of a list share its pages.
const MAX_JOINED_BYTES: usize = 1024 * 1024;

/// How much of the pages that have been replaced is kept for the readers who are still due them.
const MAX_REPLACED_BYTES: usize = 8 * 1024 * 1024;

/// A list of up to this many rows keeps no pages, since they would double its memory and save little.
const MAX_UNPAGED_ROWS: usize = 128;

/// How a list is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Encoding {
    pub(crate) format: Format,
    pub(crate) gzip: bool,
}

/// One instance in a list.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub(super) service: &'a ServiceName,
    pub(super) listing: &'a Listing,
    pub(super) action: Action,
}

impl Row<'_> {
    fn ends_page(&self) -> bool {
        // Fibonacci hashing spreads stamps that were minted in sequence.
        self.listing.record.stamp.time.wrapping_mul(0x9e37_79b9_7f4a_7c15)
            >> (u64::BITS - PAGE_BITS)
            == 0
    }
}

/// What a page is made from.
struct Contents {
    /// The service of the row before the page, which decides how the page starts.
    after: Option<ServiceName>,
    rows: Vec<(ServiceName, Listing, Action)>,
}

impl Contents {
    /// A record belongs to one instance, so the names need no comparing.
    fn is(&self, after: Option<&ServiceName>, rows: &[Row]) -> bool {
        let kept =
            self.rows.iter().map(|(_, it, action)| (Arc::as_ptr(&it.record), &it.edits, *action));
        self.after.as_ref() == after
            && kept.eq(rows
                .iter()
                .map(|it| (Arc::as_ptr(&it.listing.record), &it.listing.edits, it.action)))
    }

    fn encode(self: Arc<Self>, encoding: Encoding) -> Page {
        let mut writer = Writer::new(encoding.format);
        let mut previous = self.after.as_ref();
        for (service, listing, action) in &self.rows {
            let instance = describe(service, listing, *action);
            if previous == Some(service) {
                writer.separator();
            } else {
                if previous.is_some() {
                    writer.close_application();
                    writer.separator();
                }
                writer.open_application(&instance.app);
            }
            writer.instance(&instance);
            previous = Some(service);
        }
        let text = writer.finish();
        let (bytes, checksum) = if encoding.gzip {
            gzip::compress(&text)
        } else {
            (Bytes::copy_from_slice(text.as_bytes()), Hasher::new())
        };
        Page { contents: self, bytes, checksum }
    }
}

struct Page {
    contents: Arc<Contents>,
    bytes: Bytes,
    checksum: Hasher,
}

#[derive(Default)]
pub(super) struct Pages {
    /// By the address of their first record.
    current: HashMap<usize, Arc<Page>>,
    /// The latest first.
    replaced: VecDeque<Arc<Page>>,
}

fn address(first: &Listing) -> usize {
    Arc::as_ptr(&first.record).addr()
}

/// A list that has been copied out of the registry, and can be encoded without holding its lock.
pub(super) struct Draft(Vec<DraftPage>);

enum DraftPage {
    Kept(Arc<Page>),
    Changed(Contents),
}

impl Pages {
    /// Lays out rows, which must be grouped by service. Only those of changed pages are copied.
    pub(super) fn draft(&self, rows: &[Row]) -> Draft {
        let mut after = None;
        let mut bytes = 0;
        let pages = rows.split_inclusive(|row| {
            bytes += row.listing.size();
            let is_last = row.ends_page() || bytes >= MAX_PAGE_BYTES;
            bytes = if is_last { 0 } else { bytes };
            is_last
        });
        let pages = pages.map(|rows| {
            let after = std::mem::replace(&mut after, rows.last().map(|row| row.service));
            match self
                .current
                .get(&address(rows[0].listing))
                .filter(|page| page.contents.is(after, rows))
            {
                Some(page) => DraftPage::Kept(Arc::clone(page)),
                None => DraftPage::Changed(Contents {
                    after: after.cloned(),
                    rows: rows
                        .iter()
                        .map(|row| (row.service.clone(), row.listing.clone(), row.action))
                        .collect(),
                }),
            }
        });
        Draft(pages.collect())
    }

    /// Moves on to the pages of a new version. Drop the cached document of the old one first.
    pub(super) fn replace(&mut self, new: Self) {
        let old = std::mem::replace(&mut self.current, new.current);
        let replaced = old.into_values().filter(|page| Arc::strong_count(page) == 1);
        replaced.for_each(|page| self.replaced.push_front(page));
        let mut bytes = 0;
        self.replaced.retain(|page| {
            let is_due = Arc::weak_count(page) > 0;
            bytes += if is_due { page.bytes.len() } else { 0 };
            is_due && bytes <= MAX_REPLACED_BYTES
        });
    }
}

impl Draft {
    /// How many rows [`Self::encode`] has to encode.
    pub(super) fn changed_rows(&self) -> usize {
        let changed = |page: &DraftPage| {
            if let DraftPage::Changed(contents) = page { contents.rows.len() } else { 0 }
        };
        self.0.iter().map(changed).sum()
    }

    /// Returns the document, and the pages to draft its next version from.
    pub(super) fn encode(self, encoding: Encoding, envelope: &Envelope) -> (Document, Pages) {
        let encode = |page| match page {
            DraftPage::Kept(page) => page,
            DraftPage::Changed(contents) => Arc::new(Arc::new(contents).encode(encoding)),
        };
        let pages: Vec<_> = self.0.into_iter().map(encode).collect();

        let [head, tail] = Writer::envelope(encoding.format, envelope, pages.is_empty());
        let (head, tail) = if encoding.gzip {
            gzip::enclose(&head, pages.iter().map(|page| &page.checksum), &tail)
        } else {
            (head.into(), tail.into())
        };

        let document = Document::new(head, &pages, tail, encoding);
        let rows: usize = pages.iter().map(|page| page.contents.rows.len()).sum();
        if rows <= MAX_UNPAGED_ROWS && document.length <= MAX_JOINED_BYTES {
            return (document, Pages::default());
        }
        let current = pages.into_iter().map(|page| (address(&page.contents.rows[0].1), page));
        (document, Pages { current: current.collect(), ..Pages::default() })
    }
}

enum Part {
    Bytes(Bytes),
    Page(Weak<Page>, Arc<Contents>, Encoding),
}

impl Part {
    fn bytes(&self) -> Bytes {
        match self {
            Self::Bytes(bytes) => bytes.clone(),
            Self::Page(page, contents, encoding) => match page.upgrade() {
                Some(page) => page.bytes.clone(),
                None => Arc::clone(contents).encode(*encoding).bytes,
            },
        }
    }
}

/// An encoded list. It is cheap to clone.
#[derive(Clone)]
pub(crate) struct Document {
    parts: Arc<[Part]>,
    pub(crate) length: usize,
}

impl Document {
    fn new(head: Bytes, pages: &[Arc<Page>], tail: Bytes, encoding: Encoding) -> Self {
        let texts: Vec<&[u8]> = [&*head]
            .into_iter()
            .chain(pages.iter().map(|page| &*page.bytes))
            .chain([&*tail])
            .collect();
        let length = texts.iter().map(|text| text.len()).sum();
        if length <= MAX_JOINED_BYTES {
            return Self { parts: [Part::Bytes(texts.concat().into())].into(), length };
        }
        let pages = pages
            .iter()
            .map(|page| Part::Page(Arc::downgrade(page), Arc::clone(&page.contents), encoding));
        let parts = [Part::Bytes(head)].into_iter().chain(pages).chain([Part::Bytes(tail)]);
        Self { parts: parts.collect(), length }
    }

    pub(crate) fn into_body(self) -> Body {
        if let [whole] = &*self.parts {
            return whole.bytes().into();
        }
        let parts =
            (0..self.parts.len()).map(move |index| Ok::<_, Infallible>(self.parts[index].bytes()));
        Body::from_stream(futures_util::stream::iter(parts))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::{LeaseKind, Record, Registration, Stamp, parse_service};

    /// Encodes a list of about 3 MiB in which every instance has registered again.
    fn next_version(pages: &mut Pages, version: u64, encoding: Encoding) -> Document {
        let listing = |id: u64| {
            let text = std::iter::repeat_with(fastrand::alphanumeric).take(10_000).collect();
            let metadata = [("text".into(), text)].into();
            let registration =
                Registration { host: "localhost".into(), metadata, ..Registration::default() };
            let stamp = Stamp { time: 1000 * version + id, ..Stamp::default() };
            let record = Record::new(registration, stamp, LeaseKind::Heartbeat, Duration::ZERO, 0);
            let (id, record) = (id.to_string().into(), Arc::new(record.unwrap()));
            Listing { id, record, edits: None, suspect: false, vouched: false, restricted: false }
        };
        let (service, listings) =
            (parse_service("cart").unwrap(), Vec::from_iter((0..300).map(listing)));
        let row = |listing| Row { service: &service, listing, action: Action::Added };
        let rows: Vec<_> = listings.iter().map(row).collect();
        let (document, new) = pages.draft(&rows).encode(encoding, &Envelope::Application);
        pages.replace(new);
        document
    }

    fn text(document: &Document) -> Vec<Bytes> {
        document.parts.iter().map(Part::bytes).collect()
    }

    fn bytes_held(part: &Part) -> usize {
        match part {
            Part::Bytes(bytes) => bytes.len(),
            Part::Page(page, ..) => page.upgrade().map_or(0, |page| page.bytes.len()),
        }
    }

    #[test]
    fn a_page_of_large_rows_ends_when_it_is_full() {
        let encoding = Encoding { format: Format::Json, gzip: false };
        let document = next_version(&mut Pages::default(), 0, encoding);
        let largest = text(&document).iter().map(Bytes::len).max().unwrap();
        assert!((MAX_PAGE_BYTES..2 * MAX_PAGE_BYTES).contains(&largest), "{largest}");
    }

    #[test]
    fn stalled_readers_hold_a_bounded_text_and_still_get_their_own_version() {
        for gzip in [false, true] {
            let (mut pages, encoding) = (Pages::default(), Encoding { format: Format::Json, gzip });
            let mut stalled = vec![next_version(&mut pages, 0, encoding)];
            let first = text(&stalled[0]);
            stalled.extend((1..7).map(|version| next_version(&mut pages, version, encoding)));
            let held: usize = stalled[..6].iter().flat_map(|it| &*it.parts).map(bytes_held).sum();
            assert!(held < MAX_REPLACED_BYTES + 1024, "{held}");
            assert!(text(&stalled[0]) == first);
            drop(stalled);
            next_version(&mut pages, 7, encoding);
            assert!(pages.replaced.is_empty());
        }
    }
}
