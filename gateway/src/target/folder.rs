//! A folder as a route's target. It serves the folder's files, but not its hidden ones.

use std::path::PathBuf;

use axum::body::Body;
use http::{
    HeaderMap, HeaderValue, Method, Request, StatusCode,
    header::{LOCATION, X_CONTENT_TYPE_OPTIONS},
};
use percent_encoding::percent_decode_str;
use tower::ServiceExt;
use tower_http::services::ServeDir;

use crate::{
    exchange::Exchange,
    path,
    refusal::{Refusal, Reply},
};

pub(crate) struct Folder {
    pub(crate) root: PathBuf,
    /// The file for paths that have none, as a single-page application needs.
    pub(crate) fallback_file: Option<String>,
}

impl Folder {
    pub(super) async fn answer(&self, exchange: &mut Exchange) -> Reply {
        let mut names =
            exchange.path().split('/').map(|it| percent_decode_str(it).decode_utf8_lossy());
        // `.git` and `.env` are in a folder by accident, and an escaped slash would lead deeper than the route does.
        if names.any(|it| it.contains(['/', '\\']) || it.starts_with('.') && it != ".well-known") {
            return Err(Refusal::Status(StatusCode::NOT_FOUND));
        }
        let mut response = self.serve(exchange.path(), &exchange.method, &exchange.headers).await?;
        // A home page in the place of a breaker's fallback would hide the failure.
        let fallback_file = self.fallback_file.as_ref().filter(|_| exchange.tripped.is_empty());
        if let (StatusCode::NOT_FOUND, Some(file)) = (response.status(), fallback_file) {
            response = self.serve(file, &exchange.method, &exchange.headers).await?;
        }
        match response.status() {
            StatusCode::NOT_FOUND => return Err(Refusal::Status(StatusCode::NOT_FOUND)),
            // A folder without its slash. The client must add that to the path that it used, and not to the stripped one.
            StatusCode::TEMPORARY_REDIRECT => {
                let received = &exchange.received;
                let query = received.query().map(|query| format!("?{query}")).unwrap_or_default();
                let location =
                    format!("{}/{query}", path::clean(received.path())?.replace('\\', "%5C"));
                response
                    .headers_mut()
                    .insert(LOCATION, location.try_into().map_err(|_| Refusal::BAD_REQUEST)?);
            }
            _ => {}
        }
        response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        Ok(response)
    }

    async fn serve(&self, path: &str, method: &Method, headers: &HeaderMap) -> Reply {
        let request = Request::builder().method(method).uri(path).body(Body::empty());
        let mut request = request.map_err(|_| Refusal::BAD_REQUEST)?;
        request.headers_mut().clone_from(headers);
        let Ok(response) = ServeDir::new(&self.root).oneshot(request).await;
        Ok(response.map(Body::new))
    }
}
