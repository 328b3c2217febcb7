//! Encodes a list in pages, so that a change costs the encoding and compression of one page.
//!
//! Whether a row ends a page depends on that row alone. Adding or removing a row therefore leaves the other pages as
//! they were, and they are reused. Pages run across services, because small ones compress badly on their own.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use crc32fast::Hasher;

use super::gzip;
use crate::eureka::record::describe;
use crate::eureka::wire::{Action, Format, Writer};
use crate::model::{Listing, ServiceName, Stamp};

/// One row in 2^6 ends a page. Smaller pages are quicker to rebuild, and larger ones compress better.
const PAGE_BITS: u32 = 6;

/// A reply up to this size is sent from one buffer. Larger ones are sent page by page, so that slow readers of many
/// versions of a list share its pages.
const MAX_JOINED_BYTES: usize = 1024 * 1024;

/// A list of up to this many rows keeps no pages, since they would double its memory and save little.
const MAX_UNPAGED_ROWS: usize = 128;

/// What a list's rows are wrapped in.
pub(super) enum Envelope {
    Applications {
        version: i64,
        hash: String,
    },
    /// For the rows of one service, of which there is at least one.
    Application,
}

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
    /// A record belongs to one instance, so the names need no comparing. Shared `Arc`s are equal without being read.
    fn is(&self, after: Option<&ServiceName>, rows: &[Row]) -> bool {
        let kept = self.rows.iter().map(|(_, it, action)| (&it.record, &it.edits, *action));
        self.after.as_ref() == after
            && kept.eq(rows.iter().map(|it| (&it.listing.record, &it.listing.edits, it.action)))
    }

    fn encode(self, encoding: Encoding) -> Page {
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
    contents: Contents,
    bytes: Bytes,
    checksum: Hasher,
}

/// A list's pages, by the stamp of their first record.
#[derive(Default)]
pub(super) struct Pages(HashMap<Stamp, Arc<Page>>);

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
        let pages = rows.split_inclusive(Row::ends_page).map(|rows| {
            let after = std::mem::replace(&mut after, rows.last().map(|row| row.service));
            match self
                .0
                .get(&rows[0].listing.record.stamp)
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
            DraftPage::Changed(contents) => Arc::new(contents.encode(encoding)),
        };
        let pages: Vec<_> = self.0.into_iter().map(encode).collect();

        let (mut head, mut tail) = (Writer::new(encoding.format), Writer::new(encoding.format));
        if !pages.is_empty() {
            tail.close_application();
        }
        match envelope {
            Envelope::Applications { version, hash } => {
                head.open_applications(*version, hash);
                tail.close_applications();
            }
            Envelope::Application => {
                head.open_application_document();
                tail.close_application_document();
            }
        }
        let (head, tail) = (head.finish(), tail.finish());
        let (head, tail) = if encoding.gzip {
            gzip::enclose(&head, pages.iter().map(|page| &page.checksum), &tail)
        } else {
            (head.into(), tail.into())
        };

        let parts =
            [head].into_iter().chain(pages.iter().map(|page| page.bytes.clone())).chain([tail]);
        let document = Document::new(parts.collect());
        if pages.iter().map(|page| page.contents.rows.len()).sum::<usize>() <= MAX_UNPAGED_ROWS {
            return (document, Pages::default());
        }
        let by_stamp = pages.into_iter().map(|page| (page.contents.rows[0].1.record.stamp, page));
        (document, Pages(by_stamp.collect()))
    }
}

/// An encoded list. It is cheap to clone.
#[derive(Clone)]
pub(crate) struct Document {
    parts: Arc<[Bytes]>,
    length: usize,
}

impl Document {
    fn new(parts: Vec<Bytes>) -> Self {
        let length = parts.iter().map(Bytes::len).sum();
        let parts = if length <= MAX_JOINED_BYTES { vec![parts.concat().into()] } else { parts };
        Self { parts: parts.into(), length }
    }

    pub(crate) fn length(&self) -> usize {
        self.length
    }

    pub(crate) fn into_body(self) -> Body {
        if let [whole] = &*self.parts {
            return whole.clone().into();
        }
        let parts =
            (0..self.parts.len()).map(move |index| Ok::<_, Infallible>(self.parts[index].clone()));
        Body::from_stream(futures_util::stream::iter(parts))
    }
}
