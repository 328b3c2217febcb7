//! From the bytes of one file to its documents.

mod properties;
mod xml;
mod yaml;

use std::borrow::Cow;
use std::sync::Arc;

use serde::Deserialize;

use crate::document::Document;
use crate::error::within;
use crate::{ParseError, Problem, Properties, expression};

/// The largest file that is parsed.
pub const MAX_FILE_BYTES: usize = 16 << 20;
/// The most that one file may hold once aliases and lists are expanded.
const MAX_PROPERTIES: usize = 500_000;
const MAX_EXPANDED_BYTES: usize = 64 << 20;
const MAX_DOCUMENTS: usize = 10_000;

/// A file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    /// `.properties`, in Spring Boot's dialect.
    Properties,
    /// Java's XML properties.
    Xml,
    /// YAML 1.1.
    Yaml,
}

impl Format {
    /// Each extension, from the lowest precedence to the highest.
    pub const EXTENSIONS: [(&str, Self); 4] = [
        ("yaml", Self::Yaml),
        ("yml", Self::Yaml),
        ("xml", Self::Xml),
        ("properties", Self::Properties),
    ];

    /// The format that a path's extension stands for.
    pub fn of_path(path: &str) -> Option<Self> {
        let (_, extension) = path.rsplit_once('.')?;
        Self::EXTENSIONS
            .iter()
            .find(|(known, _)| extension.eq_ignore_ascii_case(known))
            .map(|(_, format)| *format)
    }
}

/// The encoding of `.properties` files that have no byte-order mark. Other formats are always UTF-8 without one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, serde::Serialize)]
pub enum Charset {
    /// What editors save today.
    #[default]
    #[serde(rename = "utf-8", alias = "UTF-8")]
    Utf8,
    /// What Spring assumes.
    #[serde(rename = "latin-1", alias = "iso-8859-1", alias = "ISO-8859-1")]
    Latin1,
}

/// A parsed file. It does not depend on the file's name or on any profile, so it can be cached by content.
#[derive(Debug)]
pub struct File {
    pub(crate) documents: Vec<Arc<Document>>,
}

impl File {
    /// Parses a file. Bytes that do not decode are tolerated in comments only.
    pub fn parse(bytes: &[u8], format: Format, charset: Charset) -> Result<Self, ParseError> {
        within(bytes.len(), MAX_FILE_BYTES, "bytes in a file")
            .map_err(|problem| problem.at(None))?;
        let text =
            Text::decode(bytes, if format == Format::Properties { charset } else { Charset::Utf8 });
        let documents = match format {
            Format::Properties => properties::parse(&text)?,
            Format::Xml => xml::parse(&text)?,
            Format::Yaml => yaml::parse(&text)?,
        };
        within(documents.len(), MAX_DOCUMENTS, "documents in a file")
            .map_err(|problem| problem.at(None))?;
        Ok(Self {
            documents: documents
                .into_iter()
                .map(|properties| Arc::new(Document::new(properties)))
                .collect(),
        })
    }

    /// Its documents in file order, whatever their conditions. Empty ones are left out.
    pub fn documents(&self) -> impl DoubleEndedIterator<Item = &Arc<Properties>> {
        self.documents.iter().map(|document| &document.properties)
    }

    /// The profiles that decide which of its documents apply. They may repeat.
    pub fn profiles(&self) -> impl Iterator<Item = &str> {
        let conditions = self.documents.iter().flat_map(|document| document.conditions());
        conditions.flat_map(|condition| &condition.values).flat_map(|list| expression::names(list))
    }
}

/// A file's text, with U+FFFD for each byte that did not decode.
struct Text<'a> {
    content: Cow<'a, str>,
    damaged: bool,
}

impl<'a> Text<'a> {
    /// A byte-order mark overrides `charset`.
    fn decode(bytes: &'a [u8], charset: Charset) -> Self {
        let content = match bytes {
            [0xFF, 0xFE, rest @ ..] => return Self::utf16(rest, u16::from_le_bytes),
            [0xFE, 0xFF, rest @ ..] => return Self::utf16(rest, u16::from_be_bytes),
            [0xEF, 0xBB, 0xBF, rest @ ..] => String::from_utf8_lossy(rest),
            _ if charset == Charset::Latin1 => {
                return Self {
                    content: bytes.iter().copied().map(char::from).collect(),
                    damaged: false,
                };
            }
            _ => String::from_utf8_lossy(bytes),
        };
        Self { damaged: matches!(content, Cow::Owned(_)), content }
    }

    fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Self {
        // An odd last byte becomes a lone surrogate, which does not decode either.
        let units = Vec::from_iter(bytes.chunks(2).map(|it| it.try_into().map_or(0xD800, unit)));
        let damaged = String::from_utf16(&units).is_err();
        Self { content: String::from_utf16_lossy(&units).into(), damaged }
    }

    /// Fails if a key or value taken from this text holds a byte that did not decode.
    fn check(&self, part: &str) -> Result<(), Problem> {
        if self.damaged && part.contains(char::REPLACEMENT_CHARACTER) {
            Err(Problem::Undecodable)
        } else {
            Ok(())
        }
    }
}

/// How much room some properties take once flattened.
#[derive(Clone, Copy, Debug, Default)]
struct Weight {
    properties: usize,
    bytes: usize,
}

impl Weight {
    fn of_value(value: &str) -> Self {
        Self { properties: 1, bytes: value.len() }
    }

    /// Adds `more`, with `key_bytes` put in front of each of its keys.
    fn add(&mut self, more: Self, key_bytes: usize) -> Result<(), Problem> {
        self.properties += more.properties;
        self.bytes = self
            .bytes
            .saturating_add(more.bytes)
            .saturating_add(more.properties.saturating_mul(key_bytes));
        within(self.properties, MAX_PROPERTIES, "properties in a file, with aliases expanded")?;
        within(
            self.bytes,
            MAX_EXPANDED_BYTES,
            "bytes of keys and values in a file, with aliases expanded",
        )
    }
}
