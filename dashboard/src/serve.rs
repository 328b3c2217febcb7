//! Serves a page: as a document, or to its script as a stream of fresh renderings.

use std::{
    convert::Infallible,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use axum::{
    extract::{RawQuery, State},
    response::{Html, IntoResponse, Response, Sse, sse::Event},
    routing::{MethodRouter, get},
};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, StatusCode, Uri, header::ACCEPT};
use maud::Markup;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use crate::{
    App, MAX_LIVE_PAGES,
    pages::{self, Page, shell},
    session::Visitor,
    sign_in,
    view::{Changes, Context, Href},
};

/// How long a page waits for a feed's first answer, before it shows that it is still waiting.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_millis(1500);
/// The least time between two renderings. Changes within it are sent together.
const RENDER_INTERVAL: Duration = Duration::from_millis(200);
/// An unchanged page is rendered this often, which keeps its feeds running.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(3);
/// How often the script of an unchanged page is told that the dashboard is up.
const HEARTBEAT: Duration = Duration::from_secs(1);

pub(crate) fn page(page: &'static Page) -> MethodRouter<Arc<App>> {
    get(async move |State(app): State<Arc<App>>, RawQuery(query): RawQuery, headers: HeaderMap| {
        let here = Href::parse(page.name(), query.as_deref());
        if headers.get(ACCEPT).is_some_and(|accept| accept == "text/event-stream") {
            let hasher = RandomState::new();
            return live(LivePage { app, page, here, headers, hasher, shown: None, next: None });
        }
        let Some(visitor) = app.sessions.visitor(&headers) else {
            return sign_in::form(&app, &here.to_string()).into_response();
        };
        let (content, _) = render(page, &here, &visitor, FIRST_ANSWER_TIMEOUT).await;
        Html(shell(page, &here, &visitor, &content).into_string()).into_response()
    })
}

pub(crate) async fn not_found(uri: Uri) -> (StatusCode, Html<String>) {
    let root = "../".repeat(uri.path().matches('/').count().saturating_sub(1));
    (StatusCode::NOT_FOUND, Html(pages::not_found(&root).into_string()))
}

async fn render(
    page: &Page,
    here: &Href,
    visitor: &Visitor,
    max_wait: Duration,
) -> (Markup, Changes) {
    let deadline = Instant::now() + max_wait;
    loop {
        let (content, mut changes) = Context::render(page.render, here, visitor);
        if !changes.awaits_first_answer || timeout_at(deadline, changes.next()).await.is_err() {
            return (content, changes);
        }
        if Instant::now() >= deadline {
            return Context::render(page.render, here, visitor);
        }
    }
}

struct LivePage {
    app: Arc<App>,
    page: &'static Page,
    here: Href,
    headers: HeaderMap,
    hasher: RandomState,
    /// The hash of what the browser has, so that an open page keeps no rendering in memory.
    shown: Option<u64>,
    /// When the last rendering was made, and what would outdate it.
    next: Option<(Instant, Changes)>,
}

impl LivePage {
    /// Renders only when the browser is ready for more, so a slow one skips to the newest state.
    ///
    /// `None` once the visitor has to sign in.
    async fn next_event(&mut self) -> Option<Event> {
        let mut max_wait = FIRST_ANSWER_TIMEOUT;
        if let Some((rendered, mut changes)) = self.next.take() {
            let has_changed = timeout(HEARTBEAT, changes.next()).await.is_ok();
            if !has_changed && rendered.elapsed() < RENEWAL_INTERVAL {
                self.next = Some((rendered, changes));
                return Some(unchanged());
            }
            sleep_until(rendered + RENDER_INTERVAL).await;
            max_wait = Duration::ZERO;
        }
        let visitor = self.app.sessions.visitor(&self.headers)?;
        let (content, changes) = render(self.page, &self.here, &visitor, max_wait).await;
        let is_stale = changes.is_stale;
        self.next = Some((Instant::now(), changes));
        let hash = self.hasher.hash_one(&content.0);
        if self.shown.replace(hash) == Some(hash) {
            return Some(unchanged());
        }
        // As JSON, since an event's data cannot hold a carriage return.
        let frame = serde_json::json!({ "user": visitor.name.as_deref().unwrap_or_default(), "html": content.0, "stale": is_stale });
        Some(Event::default().data(frame.to_string()))
    }
}

fn unchanged() -> Event {
    Event::default().event("unchanged").data("-")
}

fn live(page: LivePage) -> Response {
    let Ok(permit) = page.app.live_pages.clone().try_acquire_owned() else {
        let refusal = format!("the limit of {MAX_LIVE_PAGES} open pages is reached; close some");
        return (StatusCode::SERVICE_UNAVAILABLE, refusal).into_response();
    };
    let stopping = page.app.stopping.clone().cancelled_owned();
    let events = stream::unfold((page, permit), |(mut page, permit)| async move {
        Some((page.next_event().await?, (page, permit)))
    });
    // The stream ends with the session, so that only signed-in visitors count towards the limit on open pages.
    let signed_out = stream::iter([Event::default().event("signed-out").data("-")]);
    let events = events.chain(signed_out).map(Ok::<_, Infallible>);
    // The header keeps nginx from holding events back.
    ([("x-accel-buffering", "no")], Sse::new(events.take_until(stopping))).into_response()
}
