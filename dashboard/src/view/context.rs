//! What a page reads its data through. It records the feeds that were read, so that a change renders the page again.

use std::{cell::RefCell, collections::VecDeque, sync::Arc};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use maud::{Markup, html};
use muster_properties::{MASK, is_secret};
use muster_server_kit::{Caller, Grant};
use tokio::sync::watch;

use super::{Href, notice, widgets::value};
use crate::{
    feed::{
        Feed, FeedState,
        identity::{self, WhoAmI},
        operations::Operation,
    },
    session::Visitor,
    upstream::{Upstream, UpstreamError},
};

/// One rendering of a page. It notes which feeds the page reads.
pub(crate) struct Context<'a> {
    pub(crate) here: &'a Href,
    visitor: &'a Visitor,
    changes: RefCell<Changes>,
    /// The servers whose outage the page has told of, which it does once.
    told_of: RefCell<Vec<Upstream>>,
}

/// Tells when a rendering is out of date.
#[derive(Default)]
pub(crate) struct Changes {
    feeds: FuturesUnordered<BoxFuture<'static, ()>>,
    /// The page shows a placeholder for a feed that has not heard from its server yet.
    pub(crate) awaits_first_answer: bool,
    /// The page shows something from a server that no longer answers.
    pub(crate) is_stale: bool,
}

impl Changes {
    pub(crate) async fn next(&mut self) {
        if self.feeds.next().await.is_none() {
            std::future::pending().await
        }
    }
}

impl<'a> Context<'a> {
    pub(crate) fn render(
        page: fn(&Context<'_>) -> Markup,
        here: &'a Href,
        visitor: &'a Visitor,
    ) -> (Markup, Changes) {
        let cx = Self { here, visitor, changes: RefCell::default(), told_of: RefCell::default() };
        (page(&cx), cx.changes.into_inner())
    }

    /// Renders a feed's value, under a notice if its server is in trouble.
    pub(crate) fn show<F: Feed>(
        &self,
        feed: F,
        render: impl FnOnce(&F::Value) -> Markup,
    ) -> Markup {
        let FeedState { value, error, stale_since } = self.read(feed);
        let last_known = stale_since.filter(|_| value.is_some());
        self.changes.borrow_mut().is_stale |= last_known.is_some();
        let is_news = match error {
            Some(UpstreamError::Refused(_) | UpstreamError::Failed(_)) => true,
            _ => (error.is_some() || last_known.is_some()) && self.is_first_to_tell_of(F::UPSTREAM),
        };
        html! {
            @match (&error, last_known) {
                (Some(error), _) => @if is_news { (notice::error(F::UPSTREAM, error, last_known, self.here)) },
                (None, Some(since)) => @if is_news { (notice::silence(F::UPSTREAM, since)) },
                (None, None) => @if value.is_none() { p.waiting { "Waiting for the " (F::UPSTREAM.noun()) "…" } },
            }
            @if let Some(value) = value {
                div.stack.outdated[last_known.is_some()] data-key=(F::UPSTREAM.noun()) { (render(&value)) }
            }
        }
    }

    /// A feed's current value, for an extra that the page can do without.
    pub(crate) fn try_read<F: Feed>(&self, feed: F) -> Option<Arc<F::Value>> {
        let FeedState { value, stale_since, .. } = self.read(feed);
        value.filter(|_| stale_since.is_none())
    }

    /// A feed's value even if it is stale, for where that does no harm or the page says so already.
    pub(crate) fn last_known<F: Feed>(&self, feed: F) -> Option<Arc<F::Value>> {
        self.read(feed).value
    }

    /// The visitor's latest actions, newest first.
    pub(crate) fn operations(&self) -> VecDeque<Arc<Operation>> {
        self.watch(self.visitor.feeds.operations.subscribe())
    }

    /// The channel's value. A change to it renders the page again.
    pub(crate) fn watch<T: Clone + Send + Sync + 'static>(
        &self,
        mut receiver: watch::Receiver<T>,
    ) -> T {
        let value = receiver.borrow_and_update().clone();
        self.changes.borrow_mut().feeds.push(Box::pin(async move {
            if receiver.changed().await.is_err() {
                std::future::pending().await
            }
        }));
        value
    }

    /// Whether `upstream` gives the visitor `grant` for `name`. While that is not known the answer is yes, since the
    /// server checks again.
    pub(crate) fn may(&self, upstream: Upstream, grant: Grant, name: &str) -> bool {
        self.caller(upstream).is_none_or(|caller| caller.may(grant, name))
    }

    /// Like [`may`](Self::may), for any name at all.
    pub(crate) fn may_any(&self, upstream: Upstream, grant: Grant) -> bool {
        self.caller(upstream).is_none_or(|caller| caller.require_any(grant).is_ok())
    }

    fn caller(&self, upstream: Upstream) -> Option<Caller> {
        let identity = match upstream {
            Upstream::Registry => self.last_known(WhoAmI::<{ Upstream::Registry as usize }>),
            Upstream::Config => self.last_known(WhoAmI::<{ Upstream::Config as usize }>),
            Upstream::Turbine => self.last_known(WhoAmI::<{ Upstream::Turbine as usize }>),
        };
        identity.map(|identity| identity::caller(&identity))
    }

    /// Whether the visitor has asked to see the secret called `name`, and may.
    pub(crate) fn reveals(&self, name: &str) -> bool {
        self.visitor.may_reveal && !name.is_empty() && self.here.get("reveal") == name
    }

    /// The link that reveals the secret called `name`, or hides it again. One is revealed at a time.
    pub(crate) fn reveal_link(&self, name: &str) -> Markup {
        let (verb, name) = if self.reveals(name) { ("Hide", "") } else { ("Reveal", name) };
        html! { @if self.visitor.may_reveal { " " a.muted href=(self.here.with("reveal", name)) { (verb) } } }
    }

    /// The value of `key`, masked if it looks like a secret that the visitor has not asked to see.
    pub(crate) fn masked(&self, key: &str, text: &str) -> Markup {
        let secret = is_secret(key, text);
        html! {
            @if secret && !self.reveals(key) { (MASK) } @else { (value(text)) }
            @if secret { (self.reveal_link(key)) }
        }
    }

    fn read<F: Feed>(&self, feed: F) -> FeedState<F::Value> {
        let state = self.watch(self.visitor.feeds.follow(feed));
        self.changes.borrow_mut().awaits_first_answer |=
            state.value.is_none() && state.error.is_none();
        state
    }

    fn is_first_to_tell_of(&self, upstream: Upstream) -> bool {
        let mut told_of = self.told_of.borrow_mut();
        let is_first = !told_of.contains(&upstream);
        told_of.push(upstream);
        is_first
    }
}
