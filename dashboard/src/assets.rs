//! The style sheets, scripts and icon, which are compiled into the binary.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use axum::{extract::RawQuery, routing::get};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};

use crate::Route;

const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Each asset's path, media type and content.
const ASSETS: [(&str, &str, &str); 12] = [
    ("/base.css", CSS, include_str!("../assets/base.css")),
    ("/parts.css", CSS, include_str!("../assets/parts.css")),
    ("/figures.css", CSS, include_str!("../assets/figures.css")),
    ("/theme.js", SCRIPT, include_str!("../assets/theme.js")),
    ("/patch.js", SCRIPT, include_str!("../assets/patch.js")),
    ("/dress.js", SCRIPT, include_str!("../assets/dress.js")),
    ("/charts.js", SCRIPT, include_str!("../assets/charts.js")),
    ("/live.js", SCRIPT, include_str!("../assets/live.js")),
    ("/actions.js", SCRIPT, include_str!("../assets/actions.js")),
    ("/keys.js", SCRIPT, include_str!("../assets/keys.js")),
    ("/session.js", SCRIPT, include_str!("../assets/session.js")),
    ("/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

static VERSION: LazyLock<u64> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    ASSETS.hash(&mut hasher);
    hasher.finish()
});

/// An asset's URL. It changes with the content, so browsers may keep what they fetch.
pub(crate) fn url(name: &str) -> String {
    format!("{name}?v={:x}", *VERSION)
}

pub(crate) fn routes() -> [Route; ASSETS.len()] {
    ASSETS.map(|(path, media_type, content)| {
        let asset = async move |RawQuery(version): RawQuery| {
            // One script imports another by its bare name.
            let caching =
                if version.is_some() { "max-age=31536000, immutable" } else { "no-cache" };
            ([(CONTENT_TYPE, media_type), (CACHE_CONTROL, caching)], content)
        };
        (path, get(asset))
    })
}
