//! Muster's web console. It is only a gRPC client of the other servers, and calls them with its visitor's credentials.
//!
//! A `feed` keeps a copy of something that a server knows. A page is a plain function from feeds to HTML. `serve` runs
//! that function once for a page load, and again whenever a feed that it read changes; the page's script patches the
//! difference into the document.

mod actions;
mod assets;
mod feed;
mod pages;
mod provider;
mod serve;
mod session;
mod settings;
mod sign_in;
mod upstream;
mod view;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::DefaultBodyLimit,
    middleware::{from_fn_with_state, map_response},
    response::Response,
    routing::{MethodRouter, get},
};
use futures_util::future::BoxFuture;
use http::{HeaderValue, header};
use muster_server_kit::{Guesses, Running, Server, Users};
pub use settings::{DashboardSettings, Flags, Settings};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::{provider::Provider, session::Sessions, upstream::Upstreams};

const MAX_LIVE_PAGES: usize = 1024;
const MAX_FORM_BYTES: usize = 16 * 1024;
/// Lower than the other servers' limit. They see every visitor at the dashboard's address, and would block them all.
const GUESSES_PER_SECOND: u64 = 2;
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// What every handler shares.
struct App {
    upstreams: Arc<Upstreams>,
    sessions: Sessions,
    users: Users,
    provider: Option<Provider>,
    guesses: Guesses,
    live_pages: Arc<Semaphore>,
    stopping: CancellationToken,
}

type Route = (&'static str, MethodRouter<Arc<App>>);

/// Starts the dashboard.
pub fn start(settings: Settings) -> BoxFuture<'static, anyhow::Result<Running>> {
    Box::pin(launch(settings))
}

async fn launch(settings: Settings) -> anyhow::Result<Running> {
    let mut server = Server::bind(&settings).await?;
    server.listing_is_optional();
    let (upstreams, users) = (Arc::new(Upstreams::new(&settings, &server)?), server.own_pages());
    let app = Arc::new(App {
        sessions: Sessions::new(&settings, &server, &upstreams),
        provider: Provider::new(&settings, &server)?,
        upstreams,
        users,
        guesses: Guesses::per_second(GUESSES_PER_SECOND),
        live_pages: Arc::new(Semaphore::new(MAX_LIVE_PAGES)),
        stopping: server.stopping(),
    });

    // Every path has one segment and every link is relative, so the pages work under any prefix. Links would break only
    // at `/prefix` without its slash, so that redirects.
    let home = match settings.server.path_prefix.trim().trim_matches('/') {
        "" => serve::page(&pages::HOME),
        prefix => {
            let home = axum::response::Redirect::to(&format!("/{prefix}{}", pages::HOME.path));
            get(async move || home)
        }
    };
    let pages = pages::ALL.iter().map(|page| (page.path, serve::page(page)));
    // Assets are left out, since a reply that caches may keep must never carry a session's cookies.
    let resume = from_fn_with_state(app.clone(), sign_in::resume);
    let routes =
        [("/", home), sign_in::renewal()].into_iter().chain(pages).chain(actions::routes());
    let routes = routes.map(|(path, handler)| (path, handler.layer(resume.clone())));
    let routes = routes.chain(sign_in::routes()).chain(assets::routes());
    let mut router = Router::new();
    for (path, handler) in routes {
        // Handlers look for a session themselves, and the other servers check its grants.
        server.public(path);
        router = router.route(path, handler);
    }
    let router = router
        .fallback(serve::not_found)
        .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
        .layer(map_response(add_security_headers));
    server.http(router.with_state(app.clone()));
    server.spawn(sign_in::keep_checking(app.clone()));
    server.spawn(async move {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            app.sessions.sweep();
        }
    });
    server.run()
}

async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // `no-referrer` would blank the `Origin` of our own forms, which the server then refuses.
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
