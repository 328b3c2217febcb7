//! Places to look for files: a request's locations, and the targets of imports.

use super::Role;
use crate::Format;

/// A folder to search by name, or one file with its variants for profiles.
#[derive(Clone, Debug)]
pub(super) struct Location {
    /// Whether its plain file must exist.
    pub(super) required: bool,
    kind: Kind,
}

#[derive(Clone, Debug)]
enum Kind {
    /// Empty, or ending in a slash.
    Folder(String),
    /// The profile goes between the stem and the suffix.
    File { stem: String, suffix: String, format: Format },
}

/// What an import turns out to be.
pub(super) enum Target {
    Files(Location),
    /// Not a file, as `configserver:` and `vault:` are not.
    Foreign,
    /// Outside what a server may read, or optional and of no known format.
    Nothing,
}

impl Location {
    /// `path` is a folder if it is empty or ends in a slash.
    pub(super) fn new(path: &str, required: bool) -> Result<Self, &'static str> {
        let kind = if path.is_empty() || path.ends_with('/') {
            Kind::Folder(path.to_owned())
        } else if let Some((stem, hint)) =
            path.strip_suffix(']').and_then(|path| path.rsplit_once('['))
        {
            let format = Format::of_path(&hint.replace("extension=", ".")).ok_or(UNKNOWN_FORMAT)?;
            Kind::File { stem: stem.to_owned(), suffix: String::new(), format }
        } else {
            let (format, dot) = Format::of_path(path).zip(path.rfind('.')).ok_or(UNKNOWN_FORMAT)?;
            Kind::File { stem: path[..dot].to_owned(), suffix: path[dot..].to_owned(), format }
        };
        Ok(Self { required: required && matches!(kind, Kind::File { .. }), kind })
    }

    /// The files to try for one profile or for none, lowest precedence first.
    pub(super) fn candidates(
        &self,
        names: &[&str],
        profile: Option<&str>,
    ) -> Vec<(String, Format)> {
        let variant = profile.map(|profile| format!("-{profile}")).unwrap_or_default();
        match &self.kind {
            Kind::File { stem, suffix, format } => {
                vec![(format!("{stem}{variant}{suffix}"), *format)]
            }
            Kind::Folder(folder) => names
                .iter()
                .flat_map(|name| {
                    Format::EXTENSIONS.map(|(extension, format)| {
                        (format!("{folder}{name}{variant}.{extension}"), format)
                    })
                })
                .collect(),
        }
    }
}

const UNKNOWN_FORMAT: &str =
    "names neither a folder (ending in `/`) nor a .yml, .yaml, .properties or .xml file";

/// Interprets an import in the file `importer`. In an application, `classpath:` is the folder of the file `anchor`.
pub(super) fn target(
    import: &str,
    importer: &str,
    anchor: &str,
    role: Role,
) -> Result<Target, &'static str> {
    let (optional, written) =
        import.strip_prefix("optional:").map_or((false, import), |rest| (true, rest));
    let is_scheme = |scheme: &str| {
        scheme.len() > 1 && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "*-".contains(c))
    };
    let path = match (written.split_once(':').filter(|(scheme, _)| is_scheme(scheme)), role) {
        (Some(("file" | "classpath", _)), Role::Server) => return Ok(Target::Nothing),
        (Some(("file", path)), Role::Application) => path.to_owned(),
        (Some(("classpath", path)), Role::Application) => {
            format!("{}{}", folder_of(anchor), path.trim_start_matches('/'))
        }
        (Some(_), _) => return Ok(Target::Foreign),
        (None, _) if written.starts_with('/') => written.to_owned(),
        (None, _) => format!("{}{written}", folder_of(importer)),
    };
    if written.contains('*') {
        return Err("has a wildcard, which is not supported; list the files");
    }
    match Location::new(&normalise(&path), !optional && role == Role::Application) {
        Ok(location) => Ok(Target::Files(location)),
        Err(_) if optional => Ok(Target::Nothing),
        Err(reason) => Err(reason),
    }
}

fn folder_of(path: &str) -> &str {
    path.rfind('/').map_or("", |slash| &path[..=slash])
}

/// Removes `.`, empty steps, and each `..` that follows a name.
pub(super) fn normalise(path: &str) -> String {
    let mut steps = Vec::new();
    for step in path.split('/') {
        match step {
            "" | "." => {}
            ".." if steps.last().is_some_and(|last| *last != "..") => drop(steps.pop()),
            step => steps.push(step),
        }
    }
    let root = if path.starts_with('/') { "/" } else { "" };
    let slash = if path.ends_with('/') && !steps.is_empty() { "/" } else { "" };
    format!("{root}{}{slash}", steps.join("/"))
}

/// Whether a normalised path stays under the root that it is relative to.
pub(super) fn is_under_root(path: &str) -> bool {
    !path.starts_with('/') && !path.starts_with("../") && !path.contains(['\\', '\0'])
}
