//! Protection against cross-site request forgery. Browsers say where each request comes from, so no token is needed.

use http::{
    HeaderMap, HeaderValue,
    header::{ACCESS_CONTROL_ALLOW_CREDENTIALS, ORIGIN},
};

use super::FORBIDDEN;
use crate::{exchange::Exchange, refusal::Refusal};

/// Refuses a request that may change something, or opens a WebSocket, if a page of another origin made it. `granted` is
/// what a CORS rule has granted to that origin, and one that may send credentials passes.
pub(super) fn check(exchange: &Exchange, granted: Option<&HeaderMap>) -> Result<(), Refusal> {
    let is_harmless = exchange.method.is_safe() && exchange.upgrade.is_none();
    let is_trusted = granted.is_some_and(|it| it.contains_key(ACCESS_CONTROL_ALLOW_CREDENTIALS));
    (is_harmless || is_trusted || !is_from_elsewhere(exchange)).then_some(()).ok_or(FORBIDDEN)
}

/// Browsers send `Sec-Fetch-Site` only over HTTPS and to localhost. A client that sends neither header is no browser.
fn is_from_elsewhere(exchange: &Exchange) -> bool {
    let is_own = |origin: &HeaderValue| origin.to_str().is_ok_and(|it| exchange.is_own_origin(it));
    match exchange.headers.get("sec-fetch-site") {
        Some(site) => site != "same-origin" && site != "none",
        None => exchange.headers.get(ORIGIN).is_some_and(|origin| !is_own(origin)),
    }
}
