//! The property model, through its public API.

mod binding;
mod generated;
mod loading;
mod placeholders;
mod properties_files;
mod yaml;

use muster_properties::{Charset, File, Format, ParseError};

fn parse(text: impl AsRef<[u8]>, format: Format) -> Result<File, ParseError> {
    File::parse(text.as_ref(), format, Charset::Utf8)
}

/// The documents as Spring's JSON, with a space between them.
fn json(file: &File) -> String {
    let document = |properties: &std::sync::Arc<muster_properties::Properties>| {
        let values: indexmap::IndexMap<_, _> =
            properties.iter().map(|(key, found)| (key, &found.value)).collect();
        serde_json::to_string(&values).unwrap()
    };
    file.documents().map(document).collect::<Vec<_>>().join(" ")
}

/// Each key and its `line:column`.
fn origins(file: &File) -> Vec<String> {
    let all = file.documents().flat_map(|properties| properties.iter());
    all.map(|(key, found)| {
        format!("{key} {}", found.position.map_or("-".to_owned(), |at| at.to_string()))
    })
    .collect()
}
