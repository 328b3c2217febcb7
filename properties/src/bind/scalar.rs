//! One value as a serde deserializer. The target type decides how the text is read.

use std::borrow::Cow;
use std::fmt::Display;

use serde::de::value::SeqDeserializer;
use serde::de::{Deserializer, Error, IntoDeserializer, Visitor};

use super::{BindError, units};
use crate::{Typed, name};

/// A value with its placeholders resolved, or a map's key.
pub(super) struct Scalar<'a> {
    pub(super) text: Cow<'a, str>,
    pub(super) typed: &'a Typed,
}

/// Whether serde is asking on behalf of `std::time::Duration`, which thus needs no attribute.
pub(super) fn is_duration(name: &str, fields: &[&str]) -> bool {
    name == "Duration" && fields == ["secs", "nanos"]
}

impl<'a> Scalar<'a> {
    pub(super) fn text(text: &'a str) -> Self {
        Self { text: text.into(), typed: &Typed::Text }
    }

    fn integer<T: TryFrom<i128> + std::str::FromStr + Display>(
        &self,
        min: T,
        max: T,
    ) -> Result<T, BindError> {
        let text = self.text.trim();
        let integer = match (self.typed, text.strip_prefix("0x").or(text.strip_prefix("0X"))) {
            (Typed::Integer(value), _) => i128::from(*value).try_into().ok(),
            (Typed::BigInteger(digits), _) => digits.parse().ok(),
            (_, Some(hex)) => {
                i128::from_str_radix(hex, 16).ok().and_then(|value| value.try_into().ok())
            }
            (_, None) => text.parse().ok(),
        };
        integer
            .ok_or_else(|| BindError::expected(format_args!("a whole number from {min} to {max}")))
    }
}

macro_rules! integers {
    ($($method:ident $visit:ident $integer:ty,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
            visitor.$visit(self.integer(<$integer>::MIN, <$integer>::MAX)?)
        }
    )*};
}

macro_rules! strings {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
            visitor.visit_str(&self.text)
        }
    )*};
}

impl<'de> Deserializer<'de> for Scalar<'_> {
    type Error = BindError;

    integers! {
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_i128 visit_i128 i128,
        deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64, deserialize_u128 visit_u128 u128,
    }

    strings! { deserialize_char deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf }
    strings! { deserialize_identifier }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        match self.typed {
            Typed::Bool(value) => visitor.visit_bool(*value),
            Typed::Integer(value) => visitor.visit_i64(*value),
            Typed::Float(value) => visitor.visit_f64(*value),
            Typed::Text | Typed::BigInteger(_) => self.deserialize_str(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        match self.text.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => visitor.visit_bool(true),
            "false" | "no" | "off" | "0" => visitor.visit_bool(false),
            _ => Err(BindError::expected("true or false")),
        }
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        self.deserialize_f64(visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        visitor.visit_f64(match self.typed {
            Typed::Float(value) => *value,
            Typed::Integer(value) => *value as f64,
            _ => self.text.trim().parse().map_err(|_| BindError::expected("a number"))?,
        })
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        if self.text.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, BindError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, BindError> {
        let typed = if self.text.contains(',') { &Typed::Text } else { self.typed };
        let items = self.text.split(',').map(str::trim).filter(|item| !item.is_empty());
        SeqDeserializer::new(items.map(|item| Scalar { text: item.into(), typed }))
            .deserialize_seq(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, BindError> {
        if !is_duration(name, fields) {
            return Err(BindError::expected("keys under it, not a single value"));
        }
        let duration = units::duration(&self.text);
        let duration = duration
            .ok_or_else(|| BindError::expected("a duration such as 500ms, 30s or 1h30m"))?;
        visitor.visit_seq(SeqDeserializer::new(
            [duration.as_secs(), duration.subsec_nanos().into()].into_iter(),
        ))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, BindError> {
        let text = self.text.trim();
        let exact = variants.iter().find(|variant| **variant == text);
        match exact.or_else(|| variants.iter().find(|variant| name::same(variant, text))) {
            Some(variant) => visitor.visit_enum(variant.into_deserializer()),
            // The type may have a variant for all other names.
            None => visitor
                .visit_enum(text.into_deserializer())
                .map_err(|_: BindError| Error::unknown_variant("", variants)),
        }
    }

    serde::forward_to_deserialize_any! { unit unit_struct tuple tuple_struct map ignored_any }
}

impl<'de> IntoDeserializer<'de, BindError> for Scalar<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
