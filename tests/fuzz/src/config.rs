//! What the config server reads from its stores and settings, and what `muster run` makes of its values.

#![expect(dead_code, reason = "the files that are compiled in have more than their parsers")]

#[path = "../../../config-server/src/backend/sql/markers.rs"]
mod markers;
#[path = "../../../config-server/src/rollout/policy.rs"]
mod policy;
#[path = "../../../cli/src/operate/run/render.rs"]
mod render;
#[path = "../../../config-server/src/backend/sql/url.rs"]
mod url;
#[path = "../../../config-server/src/backend/vault/values.rs"]
mod values;

use std::collections::BTreeMap;

use muster_properties::{Charset, File, Format, Layer};
use muster_proto::{
    config::{Environment, Property, PropertySource},
    rollout::Step,
};
use serde_json::{Value, value::RawValue};

use self::url::{Database, Dialect, TlsMode};

pub(crate) fn jdbc_url(url: &str) {
    const PASSWORD: &str = "n3ver-sh0wn";
    let parse = |url: &str| Database::parse(url, &Default::default());
    if url.contains(PASSWORD) {
        return;
    }
    let joint = if url.contains('?') { '&' } else { '?' };
    let in_login = url.replacen("://", &format!("://ann:{PASSWORD}@"), 1);
    for url in [format!("{url}{joint}password={PASSWORD}"), in_login] {
        let shown = parse(&url).map_or_else(|it| format!("{it:#}"), |it| it.to_string());
        assert!(!shown.contains(PASSWORD), "{url} is shown as {shown}");
    }
    if let Ok(database) = parse(&format!("{url}{joint}sslmode=verify-full")) {
        assert!(database.tls_mode >= TlsMode::Required, "{database:?}");
    }
}

pub(crate) fn sql_query(query: &str) {
    let whole = query.trim().trim_end_matches(';');
    let (for_mysql, count) = markers::translate(query, Dialect::MySql);
    assert!(for_mysql == whole && count <= query.matches('?').count());

    let (for_postgres, count) = markers::translate(query, Dialect::Postgres);
    let rest = |text: &str| text.replace(|it: char| it.is_ascii_digit() || "?$".contains(it), "");
    assert_eq!(rest(&for_postgres), rest(whole));
    assert_eq!(for_postgres.matches('$').count(), whole.matches('$').count() + count);
}

pub(crate) fn vault_secret(json: &str) {
    fn leaves(value: &Value) -> usize {
        match value {
            Value::Object(fields) => fields.values().map(leaves).sum(),
            Value::Array(items) if !items.is_empty() => items.iter().map(leaves).sum(),
            _ => 1,
        }
    }
    // The client has cut it out of a reply in the same way.
    let Ok(secret) = serde_json::from_str::<&RawValue>(json) else { return };
    let Ok(flat) = values::flatten(secret.get()) else { return };
    flat.iter().for_each(|(_, it)| drop(serde_json::to_string(it).unwrap()));
    if let Ok(tree) = serde_json::from_str(json) {
        assert_eq!(flat.len(), leaves(&tree));
    }
}

pub(crate) fn rollout_policy(bytes: &[u8]) {
    for format in [Format::Yaml, Format::Properties] {
        let Ok(file) = File::parse(bytes, format, Charset::Utf8) else { continue };
        let layers = file.documents().rev().map(|keys| Layer::new("shop", keys.clone()));
        let Some(Ok(policy)) = policy::Policy::read(layers) else { continue };
        let (last, earlier) = policy.steps.split_last().unwrap();
        assert!(*last == Step::ALL && !policy.wait.is_zero());
        assert!(earlier.iter().all(|it| it.size > 0 && (!it.percent || it.size < 100)));
    }
}

/// Keys and values take turns, with form feeds between them.
pub(crate) fn variables(text: &str) {
    let words = Vec::from_iter(text.split('\x0c'));
    let given = BTreeMap::from_iter(words.as_chunks().0.iter().map(|&[key, text]| (key, text)));
    let property = |(key, text): (&&str, &&str)| Property {
        key: key.to_string(),
        text: text.to_string(),
        ..Property::default()
    };
    let properties = given.iter().map(property).collect();
    let sources = vec![PropertySource { properties, ..PropertySource::default() }];
    let environment = Environment { sources, ..Environment::default() };
    let Ok(values) = render::Values::of(&environment) else { return };

    for (name, value) in values.variables(&["shop".into()]).unwrap_or_default() {
        let is_plain = name.bytes().all(|it| matches!(it, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
        assert!(name.starts_with("SHOP_") && is_plain && !value.contains('\0'), "{name}");
    }
    if let Ok(json) = values.file(render::Format::Json) {
        serde_json::from_slice::<&RawValue>(&json).unwrap();
    }
    _ = values.file(render::Format::Yaml);
    let written = values.file(render::Format::Properties).unwrap();
    assert!(written.is_ascii());
    // Spring's reader trims keys, and gives a meaning to brackets and to some prefixes.
    let is_plain = |key: &str| key.starts_with("shop") && key == key.trim_matches(|it| it <= ' ');
    if !text.contains(['$', '[']) && given.keys().all(|key| is_plain(key)) {
        let file = File::parse(&written, Format::Properties, Charset::Utf8).unwrap();
        let read = file.documents().flat_map(|it| it.iter());
        let read = read.map(|(key, it)| (&**key, it.value.written()));
        assert_eq!(BTreeMap::from_iter(read), given);
    }
}
