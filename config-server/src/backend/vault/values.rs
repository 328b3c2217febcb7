//! A secret's JSON as flat properties, typed as Spring types them.

use indexmap::IndexMap;
use muster_properties::{MAX_FILE_BYTES, Typed, Value};
use serde_json::value::RawValue;

/// As deep as YAML may nest in Spring.
const MAX_DEPTH: usize = 50;

/// The error is what is wrong with the secret, and quotes nothing of it.
pub(super) fn flatten(json: &str) -> Result<Vec<(String, Value)>, &'static str> {
    let mut flat = Flat { values: Vec::new(), key_bytes: 0 };
    flat.add(String::new(), json, 0)?;
    Ok(flat.values)
}

struct Flat {
    values: Vec<(String, Value)>,
    /// Each key repeats its parent's, so a small secret could make very many bytes of them.
    key_bytes: usize,
}

impl Flat {
    fn add(&mut self, key: String, json: &str, depth: usize) -> Result<(), &'static str> {
        let malformed = |_| "it is not valid JSON";
        self.key_bytes += key.len();
        if depth > MAX_DEPTH || self.key_bytes > MAX_FILE_BYTES {
            return Err("it nests too deeply, or its keys are too long");
        }
        let value = match json.as_bytes().first() {
            Some(b'{') => {
                let fields: IndexMap<String, &RawValue> =
                    serde_json::from_str(json).map_err(malformed)?;
                return fields.into_iter().try_for_each(|(name, value)| {
                    let dot = if key.is_empty() || name.starts_with('[') { "" } else { "." };
                    self.add(format!("{key}{dot}{name}"), value.get(), depth + 1)
                });
            }
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(json).map_err(malformed)?;
                for (index, item) in items.iter().enumerate() {
                    self.add(format!("{key}[{index}]"), item.get(), depth + 1)?;
                }
                if !items.is_empty() {
                    return Ok(());
                }
                Value::text("")
            }
            Some(b'"') => Value::text(serde_json::from_str::<String>(json).map_err(malformed)?),
            Some(b'n') => Value::text(""),
            Some(b't' | b'f') => Value::new(json, Typed::Bool(json == "true")),
            _ if json.contains(['.', 'e', 'E']) => {
                Value::new(json, json.parse().map_or(Typed::Text, Typed::Float))
            }
            _ => {
                let typed =
                    json.parse().map_or_else(|_| Typed::BigInteger(json.into()), Typed::Integer);
                Value::new(json, typed)
            }
        };
        self.values.push((key, value));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_values_become_flat_keys_with_their_types() {
        let json = r#"{"a":{"b":[1,{"c":null}],"[x.y]":true,"e":[],"m":{}},"s":"007","f":1.10,
                       "big":12345678901234567890123}"#;
        let flat: IndexMap<_, _> = flatten(json).unwrap().into_iter().collect();
        assert_eq!(
            serde_json::to_string(&flat).unwrap(),
            r#"{"a.b[0]":1,"a.b[1].c":"","a[x.y]":true,"a.e":"","s":"007","f":1.1,"big":12345678901234567890123}"#
        );
        assert_eq!(flat["f"].written(), "1.10");
    }

    #[test]
    fn depth_and_the_length_of_keys_are_bounded() {
        let nested = |depth| format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
        assert!(flatten(&nested(MAX_DEPTH)).is_ok());
        assert!(flatten(&nested(MAX_DEPTH + 1)).is_err());
        let wide = format!(r#"{{"{}":[{}1]}}"#, "k".repeat(100_000), "1,".repeat(100_000));
        assert!(flatten(&wide).is_err());
    }
}
