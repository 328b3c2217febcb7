//! From a tree of given values to typed settings, with errors that say what to change and never quote a value.

use anyhow::{anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// The dotted path of each setting in `schema`.
pub(super) fn paths(schema: &Value) -> Vec<String> {
    let within = |(key, value): (&String, &Value)| match value {
        Value::Object(_) => paths(value).iter().map(|rest| format!("{key}.{rest}")).collect(),
        _ => vec![key.clone()],
    };
    schema.as_object().into_iter().flatten().flat_map(within).collect()
}

/// Converts text to the type of each setting's default, and drops settings that were left blank.
pub(super) fn coerce(given: &mut Map<String, Value>, schema: &Value) {
    given.retain(|key, value| !value.is_null() || schema.get(key).is_none());
    for (key, value) in given {
        match (&mut *value, schema.get(key)) {
            (Value::Object(section), Some(schema)) => coerce(section, schema),
            (Value::String(text), Some(Value::Array(_))) => {
                *value = text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect();
            }
            (Value::String(text), Some(Value::Bool(_) | Value::Number(_))) => {
                if let Ok(converted) = serde_json::from_str(&text.to_lowercase()) {
                    *value = converted;
                }
            }
            _ => {}
        }
    }
}

/// Checks the top level, which two structs share, so that the suggestion can come from either.
pub(super) fn reject_unknown_keys(
    given: &Map<String, Value>,
    schema: &Value,
) -> anyhow::Result<()> {
    match given.keys().find(|key| schema.get(key).is_none()) {
        Some(key) => {
            let known = schema.as_object().into_iter().flat_map(Map::keys);
            bail!("{key}: {}", no_such_setting(key, known.map(String::as_str).collect()))
        }
        None => Ok(()),
    }
}

pub(super) fn read<T: DeserializeOwned>(given: Map<String, Value>) -> anyhow::Result<T> {
    serde_path_to_error::deserialize(Value::Object(given))
        .map_err(|error| anyhow!("{}: {}", error.path(), explain(&error.inner().to_string())))
}

/// serde offers only the text of an error.
fn explain(message: &str) -> String {
    if message.starts_with("unknown field") {
        let mut quoted = message.split('`').skip(1).step_by(2);
        return no_such_setting(quoted.next().unwrap_or_default(), quoted.collect());
    }
    match message.rsplit_once(", expected ").filter(|_| message.starts_with("invalid ")) {
        // Converting would turn the password 0123 into "123", and the branch 1.10 into "1.1".
        Some((_, "a string")) => "expected text; put the value in quotes".to_owned(),
        Some((_, expected)) => format!("expected {expected}"),
        None => message.to_owned(),
    }
}

fn no_such_setting(key: &str, known: Vec<&str>) -> String {
    let key = key.to_lowercase();
    let scored = known.iter().map(|candidate| (strsim::jaro_winkler(&key, candidate), candidate));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(score, _)| *score > 0.8) {
        Some((_, nearest)) => format!("there is no such setting; did you mean `{nearest}`?"),
        None => format!("there is no such setting; here there are: {}", known.join(", ")),
    }
}
