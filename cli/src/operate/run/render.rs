//! An application's configuration in the forms that any program reads: a file, and variables.

use std::{borrow::Cow, collections::BTreeMap, env, fmt::Write, path::Path};

use anyhow::{Context, Result, ensure};
use muster_properties::{Placeholders, Properties, Property, Typed, Unknown, Value, merge};
use muster_proto::config::{self as proto, Environment};

#[derive(Clone, Copy)]
pub(super) enum Format {
    Json,
    Yaml,
    Properties,
}

impl Format {
    pub(super) fn of_path(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "json" => Some(Self::Json),
            "yml" | "yaml" => Some(Self::Yaml),
            "properties" => Some(Self::Properties),
            _ => None,
        }
    }
}

/// The values that win, with their placeholders resolved.
pub(super) struct Values(Vec<(String, Value)>);

impl Values {
    /// As in an application, a placeholder stands for a variable or for another key. An unknown one stays.
    pub(super) fn of(environment: &Environment) -> Result<Self> {
        let source = |source: &proto::PropertySource| {
            let properties = source.properties.iter();
            properties.map(|it| (it.key.clone(), value(it).into())).collect::<Properties>()
        };
        let sources: Vec<_> = environment.sources.iter().map(source).collect();
        let merged = merge(sources.iter());
        let lookup = |key: &str| {
            let variable = env::var(key).ok().map(Cow::Owned);
            variable.or_else(|| Some(merged.get(key)?.value.written().into()))
        };
        let mut placeholders = Placeholders::new(lookup, Unknown::Keep);
        let resolved = merged.iter().map(|(&key, Property { value, .. })| {
            let value = match value.typed() {
                Typed::Text => Value::text(placeholders.resolve(value.written())?),
                _ => value.clone(),
            };
            Ok((key.to_owned(), value))
        });
        resolved.collect::<Result<_>>().map(Self)
    }

    pub(super) fn file(&self, format: Format) -> Result<Vec<u8>> {
        let values = self.0.iter().map(|(key, value)| (key.as_str(), value.clone()));
        match format {
            Format::Json => muster_config::to_json(values),
            Format::Yaml => muster_config::to_yaml(values),
            Format::Properties => {
                let lines =
                    values.map(|(key, it)| format!("{}={}\n", escaped(key), escaped(it.written())));
                Ok(lines.collect::<String>().into())
            }
        }
        .context("the values do not fit in one file")
    }

    /// The keys under these prefixes. Each variable's name keeps its prefix, so that no commit can choose a name such as
    /// `LD_PRELOAD`. Those that this process has already are left out.
    pub(super) fn variables(&self, prefixes: &[String]) -> Result<BTreeMap<String, String>> {
        let prefixes: Vec<_> = prefixes.iter().map(|prefix| variable_name(prefix) + "_").collect();
        let mut variables = BTreeMap::new();
        for (key, value) in &self.0 {
            let name = variable_name(key);
            if prefixes.iter().any(|it| name.starts_with(it)) && env::var_os(&name).is_none() {
                ensure!(
                    !value.written().contains('\0'),
                    "`{key}` holds a NUL, which no variable can"
                );
                variables.insert(name, value.written().to_owned());
            }
        }
        Ok(variables)
    }
}

/// `SHOP_HOSTS_0_MAX_SIZE`, for `shop.hosts[0].max-size`.
pub(super) fn variable_name(key: &str) -> String {
    let words = key.split(|it: char| !it.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_ascii_uppercase()
}

fn value(sent: &proto::Property) -> Value {
    use proto::property::Typed as Sent;
    let typed = match &sent.typed {
        None => Typed::Text,
        Some(Sent::Boolean(value)) => Typed::Bool(*value),
        Some(Sent::Float(value)) => Typed::Float(*value),
        Some(Sent::Integer(digits)) => digits
            .parse()
            .map_or_else(|_| Typed::BigInteger(digits.as_str().into()), Typed::Integer),
    };
    Value::new(sent.text.as_str(), typed)
}

/// As `java.util.Properties` stores a key, which reads the same in any encoding and suits a value too.
fn escaped(text: &str) -> String {
    text.encode_utf16().fold(String::new(), |mut line, unit| {
        _ = match u8::try_from(unit) {
            Ok(byte @ (b'\\' | b' ' | b'=' | b':' | b'#' | b'!')) => {
                write!(line, "\\{}", char::from(byte))
            }
            Ok(byte) if byte.is_ascii_graphic() => line.write_char(byte.into()),
            _ => write!(line, "\\u{unit:04x}"),
        };
        line
    })
}

#[cfg(test)]
mod tests {
    use muster_properties::{Charset, File};

    use super::*;

    #[test]
    fn any_text_reads_back_from_a_properties_file() {
        let mut random = fastrand::Rng::with_seed(7);
        let alphabet: Vec<_> = "ab =:#!\\\n\r\t\0éu你😀".chars().collect();
        let mut text = |least| {
            let length = random.usize(least..8);
            String::from_iter((0..length).map(|_| alphabet[random.usize(..alphabet.len())]))
        };
        for _ in 0..500 {
            let (key, value) = (format!("k{}k", text(0)), text(0));
            let bytes = Values(vec![(key.clone(), Value::text(&*value))]).file(Format::Properties);
            let format = muster_properties::Format::Properties;
            let file = File::parse(&bytes.unwrap(), format, Charset::Utf8).unwrap();
            let read = file.documents().flat_map(|document| document.iter());
            let read: Vec<_> = read.map(|(key, it)| (key.as_str(), it.value.written())).collect();
            assert_eq!(read, [(&*key, &*value)]);
        }
    }
}
