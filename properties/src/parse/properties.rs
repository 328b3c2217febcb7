//! `.properties` as Spring Boot reads them: Java's format, plus `key[]=a,b` and `#---` between documents.

use super::{Text, Weight};
use crate::{ParseError, Position, Problem, Properties, Property, Value};

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

pub(super) fn parse(text: &Text<'_>) -> Result<Vec<Properties>, ParseError> {
    let mut cursor = Cursor { rest: &text.content, position: Position { line: 1, column: 1 } };
    let mut documents = Vec::new();
    let mut current = Properties::new();
    let mut weight = Weight::default();
    let mut previous_comment = None;
    while !cursor.rest.is_empty() {
        cursor.skip_blanks();
        let Some(marker) = cursor.rest.chars().next().filter(|c| matches!(c, '#' | '!')) else {
            previous_comment = None;
            cursor.entry(|key, value, position| {
                text.check(&key).and(text.check(&value))?;
                weight.add(Weight::of_value(&value), key.len())?;
                current
                    .insert(key, Property { value: Value::text(value), position: Some(position) });
                Ok(())
            })?;
            continue;
        };
        let indented = cursor.position.column > 1;
        let dashes = cursor.take_line()[1..].trim_end_matches(BLANKS) == "---";
        // Dashes next to other comments are decoration: a comment before them, or after them and before any key.
        if dashes && !indented && previous_comment != Some(marker) {
            if !current.is_empty() {
                documents.push(std::mem::take(&mut current));
            }
        } else {
            if current.is_empty() {
                current = documents.pop().unwrap_or_default();
            }
            previous_comment = Some(marker);
        }
    }
    if !current.is_empty() {
        documents.push(current);
    }
    Ok(documents)
}

/// A character of a key or value.
#[derive(Clone, Copy)]
enum Symbol {
    Bare(char),
    /// Written with a backslash, so it separates nothing.
    Escaped(char),
}

#[derive(Clone, Copy)]
struct Cursor<'a> {
    rest: &'a str,
    position: Position,
}

impl<'a> Cursor<'a> {
    /// Reads one logical line, and hands over its properties.
    fn entry(
        &mut self,
        mut found: impl FnMut(String, String, Position) -> Result<(), Problem>,
    ) -> Result<(), ParseError> {
        let key = self.key()?;
        if let Some(list) = key.strip_suffix("[]") {
            for index in 0.. {
                let (value, position) = self.value(Some(','))?;
                found(format!("{list}[{index}]"), value, position)
                    .map_err(|problem| problem.at(position))?;
                if self.peek()?.is_none() {
                    break;
                }
            }
        } else {
            let (value, position) = self.value(None)?;
            if !key.is_empty() {
                found(key, value, position).map_err(|problem| problem.at(position))?;
            }
        }
        self.take_line();
        Ok(())
    }

    fn key(&mut self) -> Result<String, ParseError> {
        let mut key = String::new();
        while let Some(symbol) = self.next()? {
            match symbol {
                Symbol::Bare('=' | ':') => break,
                Symbol::Bare(c) if BLANKS.contains(&c) => {
                    self.skip_blanks();
                    if let Some(Symbol::Bare('=' | ':')) = self.peek()? {
                        self.next()?;
                    }
                    break;
                }
                Symbol::Bare(c) | Symbol::Escaped(c) => key.push(c),
            }
        }
        Ok(key.trim_matches(|c| c <= ' ').to_owned())
    }

    fn value(&mut self, until: Option<char>) -> Result<(String, Position), ParseError> {
        self.skip_blanks();
        let position = self.position;
        let mut value = String::new();
        while let Some(symbol) = self.next()? {
            match symbol {
                Symbol::Bare(c) if Some(c) == until => break,
                Symbol::Bare(c) | Symbol::Escaped(c) => value.push(c),
            }
        }
        Ok((value, position))
    }

    fn peek(mut self) -> Result<Option<Symbol>, ParseError> {
        self.next()
    }

    /// The next character of the logical line, or `None` at its end.
    fn next(&mut self) -> Result<Option<Symbol>, ParseError> {
        if self.at_continuation() {
            self.skip_blanks();
        }
        let symbol = match self.take_char() {
            None => return Ok(None),
            // UTF-16 without a byte-order mark would otherwise read as a heap of unknown keys.
            Some('\0') => return Err(Problem::Undecodable.at(self.position)),
            Some('\\') => Symbol::Escaped(match self.take_char() {
                None => return Ok(None),
                Some('t') => '\t',
                Some('r') => '\r',
                Some('n') => '\n',
                Some('f') => '\x0c',
                Some('u') => self.unicode().ok_or_else(|| {
                    Problem::syntax("malformed \\uXXXX escape; write a backslash as \\\\")
                        .at(self.position)
                })?,
                Some(other) => other,
            }),
            Some(c) => Symbol::Bare(c),
        };
        self.position.column += 1;
        Ok(Some(symbol))
    }

    /// The character after `\u`, which takes a second escape if it is outside the basic plane.
    fn unicode(&mut self) -> Option<char> {
        let first = self.utf16_unit()?;
        char::from_u32(first.into()).or_else(|| {
            self.rest = self.rest.strip_prefix("\\u")?;
            char::decode_utf16([first, self.utf16_unit()?]).next()?.ok()
        })
    }

    fn utf16_unit(&mut self) -> Option<u16> {
        (0..4).try_fold(0, |unit, _| Some(unit << 4 | self.take_char()?.to_digit(16)? as u16))
    }

    fn at_continuation(&self) -> bool {
        matches!(self.rest.as_bytes(), [b'\\', b'\r' | b'\n', ..])
    }

    /// Skips blanks, onto the next line where one is continued.
    fn skip_blanks(&mut self) {
        loop {
            let trimmed = self.rest.trim_start_matches(BLANKS);
            self.position.column += (self.rest.len() - trimmed.len()) as u32;
            self.rest = trimmed;
            if !self.at_continuation() {
                return;
            }
            self.take_line();
        }
    }

    /// The next character of the physical line.
    fn take_char(&mut self) -> Option<char> {
        let c = self.rest.chars().next().filter(|c| !matches!(c, '\r' | '\n'))?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    /// Moves to the next physical line, and returns what was left of this one.
    fn take_line(&mut self) -> &'a str {
        let (line, rest) =
            self.rest.split_at(self.rest.find(['\r', '\n']).unwrap_or(self.rest.len()));
        self.rest = rest.strip_prefix("\r\n").or(rest.get(1..)).unwrap_or_default();
        self.position = Position { line: self.position.line + 1, column: 1 };
        line
    }
}
