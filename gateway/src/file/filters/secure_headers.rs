//! The headers that `SecureHeaders` adds, by its arguments and the keys under `filter.secure-headers`.

use http::{HeaderName, HeaderValue};
use muster_properties::{Reader, canonical_key};

use crate::file::{definition::arguments, factories::Arguments, spring::setting};

/// Sent only where it is enabled.
const OPTIONAL: &str = "permissions-policy";

/// Each header, with its key and Spring's value for it.
const HEADERS: [(&str, &str, &str); 9] = [
    ("x-xss-protection", "xss-protection-header", "1 ; mode=block"),
    ("strict-transport-security", "strict-transport-security", "max-age=631138519"),
    ("x-frame-options", "frame-options", "DENY"),
    ("x-content-type-options", "content-type-options", "nosniff"),
    ("referrer-policy", "referrer-policy", "no-referrer"),
    (
        "content-security-policy",
        "content-security-policy",
        "default-src 'self' https:; font-src 'self' https: data:; img-src 'self' https: data:; object-src 'none'; \
         script-src https:; style-src 'self' https: 'unsafe-inline'",
    ),
    ("x-download-options", "download-options", "noopen"),
    ("x-permitted-cross-domain-policies", "permitted-cross-domain-policies", "none"),
    (
        OPTIONAL,
        OPTIONAL,
        "accelerometer=(), ambient-light-sensor=(), autoplay=(), battery=(), camera=(), cross-origin-isolated=(), \
         display-capture=(), document-domain=(), encrypted-media=(), execution-while-not-rendered=(), \
         execution-while-out-of-viewport=(), fullscreen=(), geolocation=(), gyroscope=(), keyboard-map=(), \
         magnetometer=(), microphone=(), midi=(), navigation-override=(), payment=(), picture-in-picture=(), \
         publickey-credentials-get=(), screen-wake-lock=(), sync-xhr=(), usb=(), web-share=(), xr-spatial-tracking=()",
    ),
];

/// What the keys say for every route.
pub(in crate::file) struct SecureHeaderKeys {
    /// In the order of [`HEADERS`].
    values: Vec<String>,
    enable: Vec<String>,
    disable: Vec<String>,
}

impl SecureHeaderKeys {
    pub(in crate::file) fn read(reader: &Reader<'_>) -> anyhow::Result<Self> {
        let key = |name: &str| format!("filter.secure-headers.{name}");
        let list = |name| setting(reader, &key(name)).map(Option::unwrap_or_default);
        let values = HEADERS.iter().map(|(_, name, default)| {
            Ok(setting(reader, &key(name))?.unwrap_or_else(|| (*default).to_owned()))
        });
        let values = values.collect::<anyhow::Result<_>>()?;
        Ok(Self { values, enable: list("enable")?, disable: list("disable")? })
    }
}

pub(super) fn read(given: &mut Arguments<'_>) -> anyhow::Result<Vec<(HeaderName, HeaderValue)>> {
    // Later versions of Spring add `HeaderValue` to each argument's name.
    let stem = |name: &str| canonical_key(name).replace("value", "").replace("header", "");
    let own = HEADERS.map(|(_, key, _)| {
        let is_it = |name: &String| stem(name).replace("permissionp", "permissionsp") == stem(key);
        let place = given.raw.named.keys().position(is_it)?;
        given.raw.named.shift_remove_index(place).map(|(_, value)| value)
    });
    arguments!(given, [], { enable: Option<Vec<String>>, disable: Option<Vec<String>>, });
    let keys = &given.options.secure_headers;
    // As in Spring, a route that has either list, or its own policy, has none of the global lists.
    let (enable, disable) = match (enable, disable, own.last()) {
        (None, None, Some(None)) => (keys.enable.clone(), keys.disable.clone()),
        (enable, disable, _) => (enable.unwrap_or_default(), disable.unwrap_or_default()),
    };
    let has = |list: &[String], header: &str| list.iter().any(|it| it.eq_ignore_ascii_case(header));
    let mut headers = Vec::new();
    for (((header, ..), own), global) in HEADERS.into_iter().zip(&own).zip(&keys.values) {
        if (header != OPTIONAL || has(&enable, header)) && !has(&disable, header) {
            headers
                .push((HeaderName::from_static(header), own.as_ref().unwrap_or(global).parse()?));
        }
    }
    Ok(headers)
}
