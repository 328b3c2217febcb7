//! `RedirectTo`: sends the client elsewhere.

use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header::LOCATION};

use crate::proxy::{Exchange, Refusal};

pub(crate) struct Redirect {
    pub(crate) status: StatusCode,
    pub(crate) url: String,
    /// Whether the request's query is added to the URL's own.
    pub(crate) keeps_query: bool,
}

impl Redirect {
    pub(super) fn answer(&self, exchange: &Exchange) -> Result<Response, Refusal> {
        let mut url = self.url.clone();
        if let Some(query) = exchange.query().filter(|query| self.keeps_query && !query.is_empty())
        {
            let end = url.find('#').unwrap_or(url.len());
            let joint = if url[..end].contains('?') { "&" } else { "?" };
            url.insert_str(end, &[joint, query].concat());
        }
        let location = HeaderValue::try_from(url).map_err(|_| Refusal::BAD_REQUEST)?;
        Ok((self.status, [(LOCATION, location)]).into_response())
    }
}
