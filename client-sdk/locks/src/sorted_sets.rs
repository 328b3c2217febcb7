//! Serialising equal hash sets alike, however deep in a value they are.
//!
//! Serde has no notion of a set, and each `HashSet` lists its items in an order of its own. But a set hands itself to
//! `collect_seq`, where its type's name tells it from a list. Everything else is passed on unchanged.

use serde::{Serialize, Serializer, ser};

/// A value whose hash sets are written in the order of their items' JSON.
pub(crate) struct SortedSets<T>(pub(crate) T);

impl<T: Serialize> Serialize for SortedSets<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Sorting(serializer))
    }
}

/// A serializer, or one of its compounds, that wraps each nested value in [`SortedSets`].
struct Sorting<S>(S);

macro_rules! scalars {
    ($($method:ident($($name:ident: $type:ty),*);)*) => {$(
        fn $method(self, $($name: $type),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($name),*)
        }
    )*};
}

macro_rules! wrappers {
    ($($method:ident($($name:ident: $type:ty),*);)*) => {$(
        fn $method<T: Serialize + ?Sized>(self, $($name: $type,)* value: &T) -> Result<S::Ok, S::Error> {
            self.0.$method($($name,)* &SortedSets(value))
        }
    )*};
}

macro_rules! compounds {
    ($($method:ident($($name:ident: $type:ty),*) -> $compound:ident;)*) => {$(
        type $compound = Sorting<S::$compound>;

        fn $method(self, $($name: $type),*) -> Result<Self::$compound, S::Error> {
            self.0.$method($($name),*).map(Sorting)
        }
    )*};
}

type Name = &'static str;

impl<S: Serializer> Serializer for Sorting<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<S::Ok, S::Error> {
        let container = std::any::type_name::<I>().split('<').next().unwrap_or_default();
        if !container.ends_with("HashSet") {
            return self.0.collect_seq(items.into_iter().map(SortedSets));
        }
        let items = items.into_iter().map(|item| serde_json::to_value(SortedSets(item)));
        let mut items = items.collect::<Result<Vec<_>, _>>().map_err(ser::Error::custom)?;
        items.sort_by_cached_key(ToString::to_string);
        self.0.collect_seq(items)
    }

    scalars! {
        serialize_bool(value: bool); serialize_char(value: char);
        serialize_i8(value: i8); serialize_i16(value: i16); serialize_i32(value: i32);
        serialize_i64(value: i64); serialize_i128(value: i128);
        serialize_u8(value: u8); serialize_u16(value: u16); serialize_u32(value: u32);
        serialize_u64(value: u64); serialize_u128(value: u128);
        serialize_f32(value: f32); serialize_f64(value: f64);
        serialize_str(value: &str); serialize_bytes(value: &[u8]);
        serialize_none(); serialize_unit(); serialize_unit_struct(name: Name);
        serialize_unit_variant(name: Name, index: u32, variant: Name);
    }

    wrappers! {
        serialize_some();
        serialize_newtype_struct(name: Name);
        serialize_newtype_variant(name: Name, index: u32, variant: Name);
    }

    compounds! {
        serialize_seq(length: Option<usize>) -> SerializeSeq;
        serialize_map(length: Option<usize>) -> SerializeMap;
        serialize_tuple(length: usize) -> SerializeTuple;
        serialize_struct(name: Name, length: usize) -> SerializeStruct;
        serialize_tuple_struct(name: Name, length: usize) -> SerializeTupleStruct;
        serialize_tuple_variant(name: Name, index: u32, variant: Name, length: usize) -> SerializeTupleVariant;
        serialize_struct_variant(name: Name, index: u32, variant: Name, length: usize) -> SerializeStructVariant;
    }
}

macro_rules! members {
    ($($compound:ident: $($method:ident($($key:ident)?)),+;)*) => {$(
        impl<S: ser::$compound> ser::$compound for Sorting<S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($key: Name,)? value: &T) -> Result<(), S::Error> {
                self.0.$method($($key,)? &SortedSets(value))
            })+

            fn end(self) -> Result<S::Ok, S::Error> {
                self.0.end()
            }
        }
    )*};
}

members! {
    SerializeSeq: serialize_element();
    SerializeMap: serialize_key(), serialize_value();
    SerializeTuple: serialize_element();
    SerializeStruct: serialize_field(key);
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeStructVariant: serialize_field(key);
}
