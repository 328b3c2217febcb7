//! Reading and removing headers. Hop-by-hop headers belong to one connection, so the gateway does not pass them on.

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, HOST, TE, TRANSFER_ENCODING},
};

/// The comma-separated items of all of a header's lines.
pub(crate) fn list_items<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl DoubleEndedIterator<Item = &'a str> + use<'a> {
    let lines = headers.get_all(name).into_iter();
    let lines = lines.filter_map(|line| str::from_utf8(line.as_bytes()).ok());
    lines.flat_map(|line| line.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

/// The `Content-Type` in lower case, without its parameters.
pub(crate) fn media_type(headers: &HeaderMap) -> Option<String> {
    let written = headers.get(CONTENT_TYPE)?.as_bytes().split(|&byte| byte == b';').next()?;
    Some(String::from_utf8_lossy(written.trim_ascii()).to_ascii_lowercase())
}

pub(crate) fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    let names: Vec<_> = headers.keys().filter(|name| unwanted(name)).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

pub(crate) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let mut unwanted = Vec::new();
    for (name, value) in headers.iter().filter(|(name, _)| is_hop_by_hop(name)) {
        unwanted.push(name.clone());
        if name == TRANSFER_ENCODING {
            unwanted.push(CONTENT_LENGTH);
        } else if name == CONNECTION && !value.as_bytes().eq_ignore_ascii_case(b"keep-alive") {
            let named = value.as_bytes().split(|&byte| byte == b',');
            let named = named.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok());
            unwanted.extend(named.filter(|name| name != HOST));
        }
    }
    for name in unwanted {
        headers.remove(name);
    }
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "http2-settings"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "transfer-encoding"
            | "upgrade"
            | "x-application-context"
    )
}

pub(crate) fn clean_request(headers: &mut HeaderMap) {
    let takes_trailers = list_items(headers, &TE).any(|item| item.eq_ignore_ascii_case("trailers"));
    remove_hop_by_hop(headers);
    // The gateway passes trailers on, so it can say the same to the backend.
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    // HTTP/2 sends each cookie by itself, and HTTP/1.1 allows only one line.
    let cookies = headers.get_all(COOKIE);
    if cookies.iter().nth(1).is_some() {
        let lines: Vec<_> = cookies.iter().map(HeaderValue::as_bytes).collect();
        let joined = HeaderValue::try_from(lines.join(&b"; "[..]));
        headers.insert(COOKIE, joined.expect("its parts were valid"));
    }
}
