//! Java's XML properties: `<properties><entry key="a">1</entry></properties>`.
//!
//! The document type is never read, so entities other than XML's own five are errors and nothing is fetched.

use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::{Reader, XmlVersion, escape};

use super::{Text, Weight};
use crate::{ParseError, Position, Problem, Properties, Value};

pub(super) fn parse(text: &Text<'_>) -> Result<Vec<Properties>, ParseError> {
    let mut reader = Reader::from_str(&text.content);
    reader.config_mut().expand_empty_elements = true;
    let read = read_properties(&mut reader, text);
    let position = || Position::in_text(&text.content, reader.buffer_position() as usize);
    Ok(vec![read.map_err(|problem| problem.at(position()))?])
}

fn read_properties(reader: &mut Reader<&[u8]>, text: &Text<'_>) -> Result<Properties, Problem> {
    if next_element(reader)?.is_none_or(|root| root.name().0 != "properties") {
        return Err(Problem::syntax(
            "not a Java properties file: the root element must be <properties>",
        ));
    }
    let mut properties = Properties::new();
    let mut weight = Weight::default();
    while let Some(element) = next_element(reader)? {
        let value = content(reader)?;
        match element.name().0 {
            "comment" => {}
            "entry" => {
                let key = element.try_get_attribute("key").map_err(malformed)?;
                let key =
                    key.ok_or_else(|| Problem::syntax("an <entry> needs a `key` attribute"))?;
                let key = key.normalized_value(XmlVersion::Implicit1_0).map_err(malformed)?;
                text.check(&key).and(text.check(&value))?;
                weight.add(Weight::of_value(&value), key.len())?;
                properties.insert(key.into_owned(), Value::text(value).into());
            }
            _ => return Err(Problem::syntax("<properties> may hold only <entry> and <comment>")),
        }
    }
    Ok(properties)
}

/// The next child of the open element, or `None` when that element ends.
fn next_element<'a>(reader: &mut Reader<&'a [u8]>) -> Result<Option<BytesStart<'a>>, Problem> {
    loop {
        match next_event(reader)? {
            Event::Start(element) => return Ok(Some(element)),
            Event::End(_) => return Ok(None),
            _ => {}
        }
    }
}

/// The text of the open element, up to its end.
fn content(reader: &mut Reader<&[u8]>) -> Result<String, Problem> {
    let mut content = String::new();
    loop {
        match next_event(reader)? {
            Event::Text(text) => content.push_str(&text.xml10_content()),
            Event::CData(text) => content.push_str(&text.xml10_content()),
            Event::GeneralRef(reference) => content.push(referenced(&reference)?),
            Event::Start(_) => {
                return Err(Problem::syntax("an <entry> or <comment> may hold only text"));
            }
            Event::End(_) => return Ok(content),
            _ => {}
        }
    }
}

fn referenced(reference: &BytesRef<'_>) -> Result<char, Problem> {
    let character = reference.resolve_char_ref().map_err(malformed)?;
    character
        .or_else(|| escape::resolve_xml_entity(reference)?.chars().next())
        .ok_or_else(|| Problem::syntax("unknown entity; write & as &amp;"))
}

fn next_event<'a>(reader: &mut Reader<&'a [u8]>) -> Result<Event<'a>, Problem> {
    match reader.read_event().map_err(malformed)? {
        Event::Eof => Err(Problem::syntax("the file ends before </properties>")),
        event => Ok(event),
    }
}

/// The parser's own message is dropped, because it can quote a value.
fn malformed<E>(_: E) -> Problem {
    Problem::syntax("malformed XML")
}
