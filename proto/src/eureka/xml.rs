//! Parses and escapes XML as Eureka's XStream codec does, since its clients depend on how that spells element names.

use std::borrow::Cow;
use std::error::Error;
use std::fmt::{Display, Write as _};
use std::iter::successors;

use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::ReadError;
use super::tree::{Fields, MAX_DEPTH, Node};

/// Reads a document as an object whose one field is the root element.
pub(super) fn parse(text: &str) -> Result<Node<'static>, ReadError> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let mut parents = Vec::new();
    let mut current = Element::default();
    loop {
        let event = reader.read_event();
        match event.map_err(|error| {
            let causes = successors(Some(&error as &dyn Error), |&error| error.source());
            let causes: Vec<_> = causes.map(ToString::to_string).collect();
            syntax(format!("{} at byte {}", causes.join(": "), reader.error_position()))
        })? {
            Event::Start(_) if parents.len() == MAX_DEPTH => return Err(ReadError::TooDeep),
            Event::Start(start) => {
                parents.push(std::mem::replace(&mut current, Element::open(&start)?))
            }
            Event::End(end) => {
                let parent = parents.pop().ok_or_else(|| syntax("an end tag has no start tag"))?;
                let child = std::mem::replace(&mut current, parent);
                current.fields.push((unescape_name(end.name().0).into(), child.close()));
            }
            Event::Text(text) => current.text.push_str(&text.xml10_content()),
            Event::CData(text) => current.text.push_str(&text.xml10_content()),
            Event::GeneralRef(reference) => current.push_reference(&reference)?,
            Event::DocType(_) => return Err(syntax("a DOCTYPE is not allowed")),
            Event::Eof if !parents.is_empty() => {
                return Err(syntax("the document ends inside an element"));
            }
            Event::Eof if current.fields.len() != 1 => {
                return Err(syntax("the document must have one root element"));
            }
            Event::Eof => return Ok(Node::Object(current.fields)),
            Event::Empty(_) | Event::Comment(_) | Event::Decl(_) | Event::PI(_) => {}
        }
    }
}

fn syntax(cause: impl Display) -> ReadError {
    ReadError::Syntax(cause.to_string())
}

#[derive(Default)]
struct Element {
    fields: Fields<'static>,
    text: String,
}

impl Element {
    fn open(start: &BytesStart) -> Result<Self, ReadError> {
        let mut element = Self::default();
        // Only `enabled` means anything. A `class` is never trusted, and namespaces are not used.
        if let Some(enabled) = start.try_get_attribute("enabled").map_err(syntax)? {
            let value = enabled.normalized_value(XmlVersion::Implicit1_0).map_err(syntax)?;
            element.fields.push(("@enabled".into(), Node::Text(value.into_owned().into())));
        }
        Ok(element)
    }

    fn push_reference(&mut self, reference: &BytesRef) -> Result<(), ReadError> {
        let name: &str = reference;
        match reference.resolve_char_ref().map_err(syntax)? {
            Some(character) => self.text.push(character),
            None => {
                self.text += resolve_xml_entity(name)
                    .ok_or_else(|| syntax(format!("unknown entity &{name};")))?
            }
        }
        Ok(())
    }

    fn close(mut self) -> Node<'static> {
        if self.fields.is_empty() {
            return Node::Text(self.text.into());
        }
        if !self.text.trim().is_empty() {
            self.fields.push((Cow::Borrowed("$"), Node::Text(self.text.into())));
        }
        Node::Object(self.fields)
    }
}

/// Appends text, with U+FFFD for each character that XML 1.0 cannot carry at all.
pub(super) fn push_text(out: &mut String, text: &str) {
    let is_plain = |byte| matches!(byte, b' '..=b'~') && !b"<>&\"'".contains(&byte);
    if text.bytes().all(is_plain) {
        return out.push_str(text);
    }
    for character in text.chars() {
        match character {
            '<' => out.push_str("&lt;"),
            '>' => out.push_str("&gt;"),
            '&' => out.push_str("&amp;"),
            '"' => out.push_str("&quot;"),
            '\'' => out.push_str("&apos;"),
            '\r' => out.push_str("&#xd;"),
            '\t' | '\n' => out.push(character),
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => out.push(char::REPLACEMENT_CHARACTER),
            _ => out.push(character),
        }
    }
}

/// Appends any text that is not empty as a legal element name.
pub(super) fn push_name(out: &mut String, name: &str) {
    for (position, character) in name.char_indices() {
        match character {
            '_' => out.push_str("__"),
            '$' => out.push_str("_-"),
            '0'..='9' | '-' | '.' if position > 0 => out.push(character),
            _ if is_letter(character) => out.push(character),
            _ => {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    write!(out, "_.{unit:04x}").expect("a String takes any text");
                }
            }
        }
    }
}

/// Letters that every edition of XML 1.0 allows in a name: Latin, Greek, Cyrillic, kana, Han and Hangul.
fn is_letter(character: char) -> bool {
    matches!(character,
        'A'..='Z' | 'a'..='z' | 'À'..='Ö' | 'Ø'..='ö' | 'ø'..='\u{131}' | '\u{3a3}'..='\u{3ce}' | '\u{40e}'..='\u{44f}'
        | '\u{3041}'..='\u{3094}' | '\u{30a1}'..='\u{30fa}' | '\u{4e00}'..='\u{9fa5}' | '\u{ac00}'..='\u{d7a3}')
}

/// Reverses [`push_name`]. An underscore that starts no escape stands for itself, as clients outside Java mean it to.
fn unescape_name(name: &str) -> String {
    let mut units = Vec::with_capacity(name.len());
    let mut rest = name;
    while let Some((before, after)) = rest.split_once('_') {
        units.extend(before.encode_utf16());
        let hex = after
            .strip_prefix('.')
            .and_then(|digits| u16::from_str_radix(digits.get(..4)?, 16).ok());
        let (unit, length) = match (after.as_bytes().first(), hex) {
            (_, Some(unit)) => (unit, 5),
            (Some(b'-'), _) => (u16::from(b'$'), 1),
            (Some(b'_'), _) => (u16::from(b'_'), 1),
            _ => (u16::from(b'_'), 0),
        };
        units.push(unit);
        rest = &after[length..];
    }
    units.extend(rest.encode_utf16());
    String::from_utf16_lossy(&units)
}
