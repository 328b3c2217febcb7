//! A predicate or filter as a file writes it, `Name=a, b` or a `name` with `args`, and binding its arguments to a type.

use std::{fmt, marker::PhantomData};

use anyhow::bail;
use indexmap::IndexMap;
use muster_properties::{Environment, Layer, Properties, Reader, Value};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, MapAccess, Visitor, value::MapAccessDeserializer},
};

/// One line of text, or keys.
pub(super) enum Written<T> {
    Short(String),
    Long(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Written<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
            type Value = Written<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a line of text, or keys")
            }

            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(Written::Short(text.to_owned()))
            }

            fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<Self::Value, M::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(Written::Long)
            }
        }
        deserializer.deserialize_any(Either(PhantomData))
    }
}

/// Dotted keys with their text.
pub(super) type Flat = IndexMap<String, String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Long {
    name: String,
    #[serde(default)]
    args: Flat,
}

#[derive(Clone, Deserialize, PartialEq)]
#[serde(from = "Written<Long>")]
pub(super) struct Definition {
    pub(super) name: String,
    pub(super) arguments: RawArguments,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct RawArguments {
    pub(super) positional: Vec<String>,
    pub(super) named: Flat,
}

impl From<Written<Long>> for Definition {
    fn from(written: Written<Long>) -> Self {
        let mut arguments = RawArguments::default();
        let name = match written {
            Written::Short(text) => {
                let (name, rest) = text.split_once('=').unwrap_or((&text, ""));
                let items = rest.split(',').map(str::trim).filter(|item| !item.is_empty());
                arguments.positional = items.map(str::to_owned).collect();
                name.trim().to_owned()
            }
            Written::Long(Long { name, args }) => {
                let (numbered, named): (Flat, Flat) =
                    args.into_iter().partition(|(key, _)| key.starts_with("_genkey_"));
                arguments = RawArguments { positional: numbered.into_values().collect(), named };
                name
            }
        };
        Self { name, arguments }
    }
}

impl Definition {
    /// Its name, for a message. If the `=` was forgotten, what follows the name may be a secret.
    pub(super) fn label(&self) -> &str {
        self.name.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default()
    }
}

impl RawArguments {
    /// See [`Arguments::bind`](super::Arguments::bind).
    pub(super) fn bind<T: DeserializeOwned>(
        &self,
        order: &[&str],
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<T> {
        let keys = self.keys(order, warnings)?;
        let reader = keys.reader();
        let bound = reader.bind("")?;
        refuse_unread(&reader).map(|()| bound)
    }

    fn keys(&self, order: &[&str], warnings: &mut Vec<String>) -> anyhow::Result<Environment> {
        let mut pairs = Vec::new();
        for (place, text) in self.positional.iter().enumerate() {
            let list = order
                .last()
                .and_then(|last| last.strip_suffix("[]"))
                .filter(|_| place + 1 >= order.len());
            match (list, order.get(place)) {
                (Some(list), _) => {
                    pairs.push((format!("{list}[{}]", place + 1 - order.len()), text))
                }
                (None, Some(name)) => pairs.push(((*name).to_owned(), text)),
                (None, None) => warnings.push(format!(
                    "argument {} is ignored; for a value with a comma, use `name` and `args`",
                    place + 1
                )),
            }
        }
        pairs.extend(self.named.iter().map(|(key, text)| (key.clone(), text)));
        if pairs.iter().any(|(_, text)| text.starts_with("#{") && !text.starts_with("#{@")) {
            bail!("Spring's expressions, #{{...}}, are not supported");
        }
        Ok(environment(pairs.into_iter().map(|(key, text)| (key, text.as_str()))))
    }

    /// Gives the positional argument at `place` a name, if it is `true` or `false`. Anything else there is more likely
    /// the rest of a value that has a comma.
    pub(super) fn name_switch(&mut self, place: usize, name: &str) {
        if self.positional.get(place).is_some_and(|it| it.to_lowercase().parse::<bool>().is_ok()) {
            self.named.insert(name.to_owned(), self.positional.remove(place));
        }
    }

    /// Reads one value as Spring would.
    pub(super) fn convert<T: DeserializeOwned>(text: &str) -> Option<T> {
        environment([("value".to_owned(), text)].into_iter()).bind("value").ok()
    }
}

fn refuse_unread(reader: &Reader<'_>) -> anyhow::Result<()> {
    match reader.unread().first() {
        Some(unread) => bail!("there is no argument `{}`", unread.key),
        None => Ok(()),
    }
}

fn environment<'a>(pairs: impl Iterator<Item = (String, &'a str)>) -> Environment {
    let properties: Properties = pairs.map(|(key, text)| (key, Value::text(text).into())).collect();
    Environment::new([Layer::new("an argument", properties)])
}

/// Binds [`Arguments`](super::Arguments) to variables with the given names and types.
macro_rules! arguments {
    ($given:expr, $order:expr, { $($(#[$option:meta])* $name:ident: $kind:ty,)* }) => {
        #[derive(serde::Deserialize)]
        struct Bound {
            $($(#[$option])* $name: $kind,)*
        }
        let Bound { $($name,)* } = $given.bind(&$order)?;
    };
}
pub(super) use arguments;
