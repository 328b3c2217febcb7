//! Placeholders that only the server's real environment can fill, for a check that runs elsewhere.

use muster_properties::Layer;

use super::local::LocalFiles;

/// A placeholder with no value and no default.
pub(super) struct Unset {
    pub(super) name: String,
    /// The key in whose value it is.
    pub(super) key: String,
    /// It is all of a URL.
    is_url: bool,
}

pub(super) fn find(files: &LocalFiles, imported: &[Layer]) -> Vec<Unset> {
    let layers: Vec<_> = files.layers(imported.to_vec()).collect();
    let mut found = Vec::new();
    for (key, property) in imported.iter().chain(&files.documents).flat_map(Layer::properties) {
        let text = property.value.written();
        let names = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        for name in names.filter(|name| is_variable(name)) {
            if layers.iter().all(|layer| layer.text(name).is_none()) {
                let lower_case = key.to_lowercase();
                let is_url = text.starts_with(&format!("${{{name}}}"))
                    && ["uri", "url", "zone", "endpoint"]
                        .iter()
                        .any(|end| lower_case.ends_with(end));
                found.push(Unset { name: name.to_owned(), key: key.clone(), is_url });
            }
        }
    }
    found
}

/// A name such as `${segment}` is left alone, since in a route it stands for a regular expression's group.
fn is_variable(name: &str) -> bool {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.[]".contains(c));
    is_plain && (name.contains(['_', '.', '-']) || !name.contains(|c: char| c.is_ascii_lowercase()))
}

/// Values that bind: `1` will do for a host, a port, a password and a switch.
pub(super) fn made_up(unset: &[Unset]) -> Layer {
    // A name that is a URL anywhere comes last, and so wins.
    let ordered = [false, true]
        .into_iter()
        .flat_map(|is_url| unset.iter().filter(move |it| it.is_url == is_url));
    Layer::variables(
        ordered.map(|it| {
            (it.name.clone(), if it.is_url { "http://localhost" } else { "1" }.to_owned())
        }),
    )
}
