//! A section as a serde deserializer. Its methods are compiled anew for each type that is bound, so they are kept short.

use std::any::type_name;
use std::vec;

use serde::de::value::{MapAccessDeserializer, SeqDeserializer};
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::Section;
use crate::bind::BindError;
use crate::bind::scalar::{Scalar, is_duration};

macro_rules! from_scalar {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
            self.scalar()?.$method(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Section<'_, '_> {
    type Error = BindError;

    from_scalar! {
        deserialize_bool deserialize_char deserialize_str deserialize_string deserialize_identifier
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
        deserialize_f32 deserialize_f64 deserialize_bytes deserialize_byte_buf
    }

    /// With no type to go by, the highest entry decides the shape.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        let first = self
            .entries
            .iter()
            .find(|entry| !entry.rest.is_empty() || !entry.property.value.written().is_empty());
        match first.or(self.own()) {
            Some(entry) if entry.rest.is_empty() => {
                self.own_scalar("a single value")?.deserialize_any(visitor)
            }
            Some(_)
                if self.deeper().all(|entry| entry.is_at_index())
                    && self.deeper().any(|entry| entry.under("0").is_some()) =>
            {
                self.deserialize_seq(visitor)
            }
            _ => self.deserialize_map(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        let (option, blank) = (type_name::<V::Value>(), self.is_blank());
        self.reader.note((self.entries.is_empty(), blank));
        if blank {
            self.reader.mark_read(self.entries.iter().copied());
        }
        if blank && self.hints.may_hold_list(option) {
            return visitor.visit_some(EmptyList).inspect_err(|_| self.hints.mark_not_list(option));
        }
        if blank || self.entries.is_empty() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        let Some(items) = self.items()? else {
            return self.own_scalar("a list")?.deserialize_seq(visitor);
        };
        self.reader.note(items.len());
        let mut items = Items(items.into_iter());
        let list = visitor.visit_seq(&mut items)?;
        if items.0.len() == 0 { Ok(list) } else { Err(BindError::new("has too many items")) }
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, BindError> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, BindError> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        visitor.visit_map(self.as_map(type_name::<V::Value>())?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, BindError> {
        if is_duration(name, fields) {
            return self.scalar()?.deserialize_struct(name, fields, visitor);
        }
        visitor.visit_map(self.as_struct(fields)?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, BindError> {
        let highest = self.entries.first().copied();
        let Some(variant) = variants
            .iter()
            .find(|variant| highest.is_some_and(|entry| entry.under(variant).is_some()))
        else {
            return self.scalar()?.deserialize_enum(name, variants, visitor);
        };
        self.reader.note(variant);
        let content =
            self.child(self.deeper().filter_map(|entry| entry.under(variant)).collect(), None)?;
        visitor.visit_enum(MapAccessDeserializer::new(Keyed::new(vec![(
            (*variant).to_owned(),
            content,
        )])))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, BindError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, BindError> {
        visitor.visit_unit()
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        visitor.visit_unit()
    }
}

impl<'r, 'a> Section<'r, 'a> {
    fn as_map(&self, map: &'static str) -> Result<Keyed<'r, 'a>, BindError> {
        let entries = self.map_entries(map)?;
        entries.iter().for_each(|(key, _)| self.reader.note(key));
        self.reader.note(entries.len());
        Ok(Keyed::new(entries))
    }

    fn as_struct(&self, fields: &'static [&'static str]) -> Result<Keyed<'r, 'a>, BindError> {
        let mut entries = self.fields(fields)?;
        // Moving a key to another line or layer must not look like a change.
        entries.sort_by(|(a, _), (b, _)| a.cmp(b));
        let place = |(key, _): &(String, _)| fields.iter().position(|field| field == key);
        self.reader.note(Vec::from_iter(entries.iter().filter_map(place)));
        Ok(Keyed::new(entries))
    }
}

struct Items<'r, 'a>(vec::IntoIter<Section<'r, 'a>>);

impl<'de> SeqAccess<'de> for Items<'_, '_> {
    type Error = BindError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, BindError> {
        self.0.next().map(|item| item.located(|item| seed.deserialize(item))).transpose()
    }
}

/// A struct's fields or a map's entries.
struct Keyed<'r, 'a> {
    entries: vec::IntoIter<(String, Section<'r, 'a>)>,
    value: Option<Section<'r, 'a>>,
}

impl<'r, 'a> Keyed<'r, 'a> {
    fn new(entries: Vec<(String, Section<'r, 'a>)>) -> Self {
        Self { entries: entries.into_iter(), value: None }
    }
}

impl<'de> MapAccess<'de> for Keyed<'_, '_> {
    type Error = BindError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, BindError> {
        let Some((key, value)) = self.entries.next() else { return Ok(None) };
        value.located(|value| {
            self.value = Some(value);
            seed.deserialize(Scalar::text(&key)).map(Some)
        })
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, BindError> {
        let value = self
            .value
            .take()
            .ok_or_else(|| BindError::new("a value was asked for before its key"))?;
        value.located(|value| seed.deserialize(value))
    }
}

/// An empty value for a type that may turn out to be a list. YAML's `[]` and null reach us alike.
struct EmptyList;

impl<'de> Deserializer<'de> for EmptyList {
    type Error = BindError;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, BindError> {
        Err(BindError::new("is empty"))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        visitor.visit_seq(SeqDeserializer::new(std::iter::empty::<()>()))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct tuple tuple_struct map struct enum identifier ignored_any
    }
}
