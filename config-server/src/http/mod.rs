//! The HTTP edge: the Spring Cloud Config API, so that Spring applications read from this server unchanged.

mod crypto;
mod environment;
mod error;
mod file;
mod monitor;
mod route;
mod shared;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use muster_server_kit::{Caller, Server};

use self::{error::ApiError, route::Route};
use crate::{
    environment::Environment, error::ReadError, selector::Selector, service::Service, view::View,
};

const JSON: &str = "application/json";
const TEXT: &str = "text/plain;charset=UTF-8";

pub(crate) fn serve(server: &mut Server, service: &Arc<Service>) -> anyhow::Result<()> {
    let mut routes = crypto::routes().route("/{*path}", get(read));
    let mut base = server.url().path().to_owned();
    let prefix = service.http.prefix.trim().trim_matches('/');
    if !prefix.is_empty() {
        let is_plain = prefix.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.~".contains(c));
        anyhow::ensure!(is_plain, "http.prefix: use only letters, digits and / - _ . ~");
        routes = Router::new().nest(&format!("/{prefix}"), routes);
        base.extend(["/", prefix]);
    }
    server.http(routes.route("/monitor", post(monitor::receive)).with_state(Arc::clone(service)));
    if service.webhook_secret.is_some() {
        server.public("/monitor");
    }
    // A Spring client that finds this server in the registry adds this to the address.
    if !base.is_empty() {
        server.metadata("configPath", &base);
    }
    Ok(())
}

async fn read(State(service): State<Arc<Service>>, request: Request) -> Result<Response, ApiError> {
    let (request, _) = request.into_parts();
    let caller = Caller::in_extensions(&request.extensions);
    let with_token = |selector| service.with_token(selector, &request.headers);
    match Route::of(&request.uri)? {
        Route::Environment(selector) => {
            let format = environment::Format::accepted(&request.headers)?;
            let selector = with_token(selector)?;
            let environment = read_some(&service, caller, &selector).await?;
            if let Some(readers) = &service.readers {
                service.follow(&selector, &environment, |it, found| readers.note(it, found)).await;
            }
            Ok(respond(format.media_type(), format.encode(&selector, &environment)))
        }
        Route::View { selector, view, resolve } => {
            let environment = read_some(&service, caller, &with_token(selector)?).await?;
            let (media_type, encodings) = match view {
                View::Properties => (TEXT, ["properties", "resolved properties"]),
                View::Yaml => (TEXT, ["yaml", "resolved yaml"]),
                View::Json => (JSON, ["json", "resolved json"]),
            };
            let encoding = encodings[usize::from(resolve)];
            if let Some(body) = environment.kept(encoding) {
                return Ok(respond(media_type, body));
            }
            // The largest views take a second and hundreds of megabytes, so they wait their turn off the async threads.
            let owned = Arc::clone(&service);
            let body = service.catalog.offload(&[], move |_| {
                let render = || view.render(&environment, resolve, &owned.http);
                let body = environment.encoded(encoding, render);
                body.map_err(|error| ReadError::Invalid(error.to_string()))
            });
            Ok(respond(media_type, Box::pin(body).await?))
        }
        Route::File { selector, path, resolve } => {
            let selector = with_token(selector)?;
            Box::pin(file::serve(&service, caller, selector, path, resolve, &request.headers)).await
        }
    }
}

async fn read_some(
    service: &Service,
    caller: &Caller,
    selector: &Selector,
) -> Result<Arc<Environment>, ApiError> {
    let environment = service.read::<ApiError>(caller, selector).await?;
    if environment.sources.is_empty() && !service.http.accept_empty {
        return Err(ReadError::NotFound(format!("there are no files for {selector}")).into());
    }
    Ok(environment)
}

fn respond(media_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = axum::body::Body::from(body.into()).into_response();
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    if media_type == TEXT {
        // The text is the users', and a browser must not take it for a page.
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    }
    response
}

/// The items of a header such as `Accept`, without their parameters.
fn listed(headers: &HeaderMap, name: header::HeaderName) -> impl Iterator<Item = &str> {
    let items = headers
        .get_all(name)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split(','));
    items.filter_map(|item| item.split(';').next()).map(str::trim).filter(|item| !item.is_empty())
}
