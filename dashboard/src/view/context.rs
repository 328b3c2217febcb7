//! What a page reads its data through. It records the feeds that were read, so that a change renders the page again.

use std::{cell::RefCell, sync::Arc};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use maud::{Markup, html};
use muster_properties::{MASK, is_secret};
use muster_server_kit::Grant;

use super::{Href, notice, widgets::value};
use crate::{
    feed::{
        Feed, FeedState,
        identity::{self, WhoAmI},
    },
    session::Visitor,
    upstream::Upstream,
};

/// One rendering of a page. It notes which feeds the page reads.
pub(crate) struct Context<'a> {
    pub(crate) here: &'a Href,
    visitor: &'a Visitor,
    changes: RefCell<Changes>,
}

/// Tells when a rendering is out of date.
#[derive(Default)]
pub(crate) struct Changes {
    feeds: FuturesUnordered<BoxFuture<'static, ()>>,
    /// The page shows a placeholder for a feed that has not heard from its server yet.
    pub(crate) awaits_first_answer: bool,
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
        let cx = Self { here, visitor, changes: RefCell::default() };
        (page(&cx), cx.changes.into_inner())
    }

    /// Renders a feed's value, under a notice if its server is in trouble.
    pub(crate) fn show<F: Feed>(
        &self,
        feed: F,
        render: impl FnOnce(&F::Value) -> Markup,
    ) -> Markup {
        let FeedState { value, error } = self.read(feed);
        html! {
            @match &error {
                Some(error) => (notice::error(F::UPSTREAM, error, value.is_some(), self.here)),
                None if value.is_none() => p.waiting { "Waiting for the " (F::UPSTREAM.noun()) "…" },
                None => {},
            }
            @if let Some(value) = value {
                div.stack.outdated[error.is_some()] data-key=(F::UPSTREAM.noun()) { (render(&value)) }
            }
        }
    }

    /// A feed's current value, for an extra that the page can do without.
    pub(crate) fn try_read<F: Feed>(&self, feed: F) -> Option<Arc<F::Value>> {
        let FeedState { value, error } = self.read(feed);
        value.filter(|_| error.is_none())
    }

    /// Whether `upstream` gives the visitor `grant` for `name`, where `*` stands for every name. While that is not known
    /// the answer is yes, since the server checks again.
    pub(crate) fn may(&self, upstream: Upstream, grant: Grant, name: &str) -> bool {
        let identity = match upstream {
            Upstream::Registry => self.try_read(WhoAmI::<{ Upstream::Registry as usize }>),
            Upstream::Config => self.try_read(WhoAmI::<{ Upstream::Config as usize }>),
            Upstream::Turbine => self.try_read(WhoAmI::<{ Upstream::Turbine as usize }>),
        };
        identity.map(|identity| identity::caller(&identity)).is_none_or(|caller| match name {
            "*" => caller.may_all(grant),
            _ => caller.may(grant, name),
        })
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
        let mut receiver = self.visitor.feeds.follow(feed);
        let state = receiver.borrow_and_update().clone();
        let mut changes = self.changes.borrow_mut();
        changes.awaits_first_answer |= state.value.is_none() && state.error.is_none();
        changes.feeds.push(Box::pin(async move { _ = receiver.changed().await }));
        state
    }
}
