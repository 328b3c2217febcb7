//! Values, and where they are written.

use std::borrow::Cow;
use std::fmt;

use indexmap::IndexMap;
use serde::{Serialize, Serializer, ser};
use serde_json::value::RawValue;

/// One document's flat keys, such as `servers[0].host`, in file order.
pub type Properties = IndexMap<String, Property>;

/// A value and its place in its file.
#[derive(Clone, Debug, PartialEq)]
pub struct Property {
    /// The value.
    pub value: Value,
    /// Where the value starts. Like Spring, we keep none for XML files or for `{}`.
    pub position: Option<Position>,
}

impl From<Value> for Property {
    fn from(value: Value) -> Self {
        Self { value, position: None }
    }
}

/// A place in a file. Displays as `line:column`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    /// Counted from 1.
    pub line: u32,
    /// In characters, counted from 1.
    pub column: u32,
}

impl Position {
    /// The place of the byte at `offset` in `text`.
    pub(crate) fn in_text(text: &str, offset: usize) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let (line, last) = before.split('\n').fold((0, ""), |(count, _), line| (count + 1, line));
        Self { line, column: last.chars().count() as u32 + 1 }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.line, self.column)
    }
}

/// A scalar, both as written and as Spring types it.
///
/// YAML 1.1 makes `1.10` the number 1.1 and `no` a boolean. Spring's clients expect that, so `Display` gives what
/// Java prints and `Serialize` the JSON that Spring writes. A Rust `String` binds to [`written`](Self::written).
#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    written: Box<str>,
    typed: Typed,
}

/// What YAML 1.1 makes of a scalar. Everything in other formats is [`Text`](Self::Text).
#[derive(Clone, Debug, PartialEq)]
pub enum Typed {
    /// A string.
    Text,
    /// `true`, `yes`, `on` and their opposites.
    Bool(bool),
    /// An integer in base 2, 8, 10, 16 or 60.
    Integer(i64),
    /// An integer beyond 64 bits, in decimal.
    BigInteger(Box<str>),
    /// A floating-point number.
    Float(f64),
}

impl Value {
    /// A value whose type is already known.
    pub fn new(written: impl Into<Box<str>>, typed: Typed) -> Self {
        Self { written: written.into(), typed }
    }

    /// A string.
    pub fn text(text: impl Into<Box<str>>) -> Self {
        Self::new(text, Typed::Text)
    }

    /// The text in the file, without quotes or escapes. Empty for YAML's null, `[]` and `{}`.
    pub fn written(&self) -> &str {
        &self.written
    }

    /// The type and value that Spring gives it.
    pub fn typed(&self) -> &Typed {
        &self.typed
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.typed {
            Typed::Text => f.write_str(&self.written),
            Typed::Bool(value) => value.fmt(f),
            Typed::Integer(value) => value.fmt(f),
            Typed::BigInteger(digits) => f.write_str(digits),
            Typed::Float(value) => f.write_str(&java_double(*value)),
        }
    }
}

/// Meant for `serde_json`, which alone can write a number exactly as Java spells it.
impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.typed {
            Typed::Text => serializer.serialize_str(&self.written),
            Typed::Bool(value) => serializer.serialize_bool(*value),
            Typed::Integer(value) => serializer.serialize_i64(*value),
            Typed::Float(value) if !value.is_finite() => serializer.collect_str(self),
            Typed::Float(_) | Typed::BigInteger(_) => RawValue::from_string(self.to_string())
                .map_err(ser::Error::custom)?
                .serialize(serializer),
        }
    }
}

/// Java's `Double.toString`: always a fraction, and an exponent outside 10⁻³..10⁷.
fn java_double(value: f64) -> Cow<'static, str> {
    if value.is_nan() {
        return "NaN".into();
    }
    if value.is_infinite() {
        return if value > 0.0 { "Infinity" } else { "-Infinity" }.into();
    }
    if value == 0.0 || (1e-3..1e7).contains(&value.abs()) {
        return format!("{value:?}").into();
    }
    let scientific = format!("{value:E}");
    if scientific.contains('.') { scientific } else { scientific.replace('E', ".0E") }.into()
}
