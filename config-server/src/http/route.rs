//! What a `GET` asks for. Spring tells its routes apart by the number of segments and the extension.

use http::Uri;
use percent_encoding::percent_decode_str;

use crate::{
    error::ReadError,
    selector::{Selector, check_file},
    view::View,
};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Route {
    Environment(Selector),
    View { selector: Selector, view: View, resolve: bool },
    File { selector: Selector, path: String, resolve: bool },
}

impl Route {
    pub(super) fn of(uri: &Uri) -> Result<Self, ReadError> {
        let parameter = |name: &str| {
            let mut parameters = form_urlencoded::parse(uri.query()?.as_bytes());
            parameters.find(|(key, _)| key == name).map(|(_, value)| value.to_lowercase())
        };
        let resolve = || match parameter("resolvePlaceholders").as_deref() {
            None | Some("" | "true" | "yes" | "on" | "1") => Ok(true),
            Some("false" | "no" | "off" | "0") => Ok(false),
            Some(_) => Err(ReadError::Invalid("resolvePlaceholders must be true or false".into())),
        };
        let unknown = || {
            ReadError::NotFound(
                "ask for /{application}/{profiles}[/{label}] or /{application}-{profiles}.yml"
                    .into(),
            )
        };
        let file = |selector, path| {
            let path = name(path)?;
            check_file(&path)?;
            Ok(Self::File { selector, path, resolve: resolve()? })
        };
        let view = |label, segment: &str| {
            let (stem, extension) = segment.rsplit_once('.')?;
            let view = View::of_extension(extension)?;
            Some(stem.rsplit_once('-').ok_or_else(unknown).and_then(|(application, profiles)| {
                let selector = select(application, profiles, label)?;
                Ok(Self::View { selector, view, resolve: resolve()? })
            }))
        };

        // Spring forgave a slash at the end until version 6, and scripts have come to rely on it.
        let path = uri.path().strip_prefix('/').ok_or_else(unknown)?;
        let mut segments = path.strip_suffix('/').unwrap_or(path).splitn(3, '/');
        match (segments.next().unwrap_or_default(), segments.next(), segments.next()) {
            (only, None, _) => view(None, only).unwrap_or_else(|| Err(unknown())),
            (first, Some(second), None) => view(Some(first), second)
                .unwrap_or_else(|| select(first, second, None).map(Self::Environment)),
            (application, Some(profiles), Some(path)) if parameter("useDefaultLabel").is_some() => {
                file(select(application, profiles, None)?, path)
            }
            (application, Some(profiles), Some(rest)) => match rest.split_once('/') {
                Some((label, path)) => file(select(application, profiles, Some(label))?, path),
                None => select(application, profiles, Some(rest)).map(Self::Environment),
            },
        }
    }
}

fn select(application: &str, profiles: &str, label: Option<&str>) -> Result<Selector, ReadError> {
    Selector::new(name(application)?, decode(profiles)?, label.map(name).transpose()?)
}

fn decode(segment: &str) -> Result<String, ReadError> {
    let text = percent_decode_str(segment).decode_utf8();
    text.map(String::from).map_err(|_| ReadError::Invalid("the path is not UTF-8".into()))
}

/// In an application, label or file path, `(_)` stands for a slash.
fn name(segment: &str) -> Result<String, ReadError> {
    decode(segment).map(|text| if text.contains("(_)") { text.replace("(_)", "/") } else { text })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(uri: &str) -> String {
        match Route::of(&uri.parse().unwrap()) {
            Ok(Route::Environment(selector)) => format!("{selector}"),
            Ok(Route::View { selector, view, resolve }) => format!("{selector} {view:?} {resolve}"),
            Ok(Route::File { selector, path, .. }) => format!("{selector} file {path}"),
            Err(ReadError::Invalid(_)) => "400".into(),
            Err(_) => "404".into(),
        }
    }

    #[test]
    fn routes_are_told_apart_as_in_spring() {
        for (uri, expected) in [
            ("/shop/dev%2Ceu", "shop/dev,eu"),
            ("/shop/dev/feature(_)x", "shop/dev/feature/x"),
            ("/shop/dev/v1.yml", "shop/dev/v1.yml"),
            ("/pay-api-dev.yml", "pay-api/dev Yaml true"),
            ("/v1/shop-dev.json?resolvePlaceholders=false", "shop/dev/v1 Json false"),
            ("/shop/dev/main/a/b.conf", "shop/dev/main file a/b.conf"),
            ("/shop/dev/a/b.conf?useDefaultLabel", "shop/dev file a/b.conf"),
            ("/shop", "404"),
            ("/shop/dev.yml", "404"),
            ("/shop/dev/main/%2e%2e/x", "400"),
            ("/shop/dev/main/%252e%252e/x", "400"),
            ("/shop/dev/main/(_)etc(_)passwd", "400"),
            ("/shop/dev/main//etc/passwd", "400"),
            ("/shop/dev/..(_)x", "400"),
            ("/shop/%ff", "400"),
        ] {
            assert_eq!(route(uri), expected, "{uri}");
        }
    }
}
