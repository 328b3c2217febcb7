//! The health endpoint and the status page. Anyone may see whether the server is ready, but details need credentials.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    response::{Html, IntoResponse, Response},
    routing::get,
};
use http::header::{CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use muster_sdk::server::parts::Health;
use serde_json::{Map, Value, json};

use crate::{Caller, Grant};

/// Served to callers without credentials, who see no detail.
pub(crate) const PUBLIC_PATHS: [&str; 4] =
    ["/", "/actuator/health", "/actuator/health/liveness", "/actuator/health/readiness"];

const STYLE: &str = "
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.4rem } h2 { font-size: 1.1rem; margin-top: 2rem } small { font-weight: normal; opacity: .65 }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .3rem .8rem .3rem 0; border-bottom: 1px solid #8884 }";

pub(crate) type Details = Box<dyn Fn() -> Value + Send + Sync>;
pub(crate) type PageSection = Box<dyn Fn(&Caller) -> Markup + Send + Sync>;

#[derive(Default)]
pub(crate) struct Endpoints {
    pub(crate) binary: &'static str,
    pub(crate) health: Health,
    pub(crate) details: Vec<(&'static str, Details)>,
    pub(crate) sections: Vec<PageSection>,
    pub(crate) has_status_page: bool,
}

impl Endpoints {
    pub(crate) fn into_router(self) -> Router {
        let probes = self.health.probes();
        let page = get(async |State(this): State<Arc<Self>>, caller: Caller| this.page(&caller));
        let health =
            get(async |State(this): State<Arc<Self>>, caller: Caller| this.health(&caller));
        let mut routes = Router::new().route("/actuator/health", health);
        if self.has_status_page {
            // Also at a path that is not public, so that the browser asks for credentials.
            routes = routes.route("/", page.clone()).route("/sign-in", page);
        }
        routes.with_state(Arc::new(self)).merge(probes)
    }

    fn health(&self, caller: &Caller) -> Response {
        self.health.response(caller.may_all(Grant::Operate).then(|| {
            let details = self.details.iter().map(|(part, details)| {
                (part.to_string(), json!({ "status": "UP", "details": details() }))
            });
            let mut components: Map<_, _> = details.collect();
            for (part, problem) in self.health.problems() {
                let component = components.entry(part).or_insert_with(|| json!({}));
                component["status"] = "DOWN".into();
                component["problem"] = problem.into();
            }
            components.into()
        }))
    }

    /// Its status follows readiness, since compose files check health with `curl -f` on it.
    fn page(&self, caller: &Caller) -> Response {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (self.binary) }
                style { (PreEscaped(STYLE)) }
                h1 { (self.binary) " " small { @if self.health.is_ready() { "ready" } @else { "not ready" } } }
                @if caller.require_admission().is_ok() {
                    p { "Version " (env!("CARGO_PKG_VERSION")) }
                    @for section in &self.sections { (section(caller)) }
                } @else {
                    p { a href="sign-in" { "Sign in" } " to see more." }
                }
            }
        };
        let headers = [
            (
                CONTENT_SECURITY_POLICY,
                "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
            ),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        (self.health.response(None).status(), headers, Html(page.into_string())).into_response()
    }
}
