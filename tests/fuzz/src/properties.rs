//! Takes any bytes through parsing, loading, merging, placeholders and binding, in every format.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc, time::Duration};

use muster_properties::{
    Charset, DataSize, Environment, Fault, File, Files, Format, Layer, Placeholders, Request,
    Unknown, load, merge,
};

/// Gives the one file for the application, for a profile, and for any import of `a`, in any folder.
struct OneFile(Arc<File>);

impl Files for OneFile {
    fn read(&mut self, path: &str, _: Format) -> Result<Option<Arc<File>>, Fault> {
        assert!(!path.starts_with('/') && !path.split('/').rev().skip(1).any(|step| step == ".."));
        let name = path.rsplit('/').next().unwrap_or_default();
        Ok(matches!(name, "application.yml" | "application-b.yml" | "a.yml")
            .then(|| self.0.clone()))
    }
}

#[derive(serde::Deserialize)]
#[expect(dead_code, reason = "only bound")]
struct Typed {
    a: Option<Box<Typed>>,
    b: Option<Vec<Duration>>,
    c: Option<BTreeMap<String, DataSize>>,
    d: Option<BTreeMap<i64, Vec<Result<bool, f32>>>>,
}

pub(crate) fn file(bytes: &[u8]) {
    for format in [Format::Yaml, Format::Properties, Format::Xml] {
        if let Ok(file) = File::parse(bytes, format, Charset::Utf8) {
            exercise(file);
        }
    }
}

fn exercise(file: File) {
    let (profiles, root) = (["a".to_owned()], [String::new()]);
    let request = Request::server(&[], &profiles, &root);
    let Ok(loaded) = load(&mut OneFile(Arc::new(file)), &request) else { return };

    let merged = merge(loaded.sources.iter().map(|source| &*source.properties));
    let lookup = |key: &str| Some(Cow::Borrowed(merged.get(key)?.value.written()));
    let mut placeholders = Placeholders::new(lookup, Unknown::Keep);
    for property in merged.values() {
        _ = placeholders.resolve(property.value.written());
        serde_json::to_string(&property.value).expect("every value has a JSON form");
    }

    let environment = Environment::new(loaded.sources.iter().cloned().map(Layer::from));
    _ = environment.bind::<serde_json::Value>("");
    _ = environment.bind::<Typed>("");
    assert!(environment.changed_keys(&environment).is_empty());
}
