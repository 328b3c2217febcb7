//! The receiving end of events. Each subscription has its own queue, and decodes an event only when it is read.

use std::{
    panic::AssertUnwindSafe,
    pin::Pin,
    task::{self, Poll, ready},
};

use futures_util::{FutureExt, Stream, StreamExt};
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;

use super::{CloudEvent, Events, Gap, inbox::Slot};
use crate::{boilerplate::partial_debug, context::Context, telemetry::Span};

type Predicate<T> = Box<dyn Fn(&CloudEvent<T>) -> bool + Send + Sync>;

/// A stream of events, with a [`Gap`] wherever some may be missing. Dropping it unsubscribes.
///
/// It holds up to 4,096 events or 16 MiB. Past that it misses new ones, and delays no other subscription.
#[must_use = "dropping a subscription unsubscribes"]
pub struct Subscription<T> {
    slot: Slot,
    predicates: Vec<Predicate<T>>,
    /// Keeps the stream to the registry open.
    _events: Events,
}

impl<T: DeserializeOwned> Subscription<T> {
    pub(super) fn new(slot: Slot, events: Events) -> Self {
        Self { slot, predicates: Vec::new(), _events: events }
    }

    /// The next event or gap, or `None` after [`Muster::close`](crate::Muster::close). Cancel-safe.
    pub async fn recv(&mut self) -> Option<Result<CloudEvent<T>, Gap>> {
        self.next().await
    }

    /// Keeps only the events that pass `predicate`, and all gaps.
    pub fn matching(
        mut self,
        predicate: impl Fn(&CloudEvent<T>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.predicates.push(Box::new(predicate));
        self
    }

    /// Spawns a task that calls `handler` with each event or gap in turn, in the publisher's trace. A panic in one call,
    /// or in a predicate, is logged, and the next event goes ahead. The task ends when it is aborted, or the
    /// application closes.
    pub fn handle<F>(
        mut self,
        mut handler: impl FnMut(Result<CloudEvent<T>, Gap>) -> F + Send + 'static,
    ) -> JoinHandle<()>
    where
        F: Future<Output = ()> + Send,
        T: Send + 'static,
    {
        tokio::spawn(async move {
            loop {
                // Predicates and the data's `Deserialize` are the user's code too.
                let Ok(next) = AssertUnwindSafe(self.recv()).catch_unwind().await else {
                    tracing::error!("an event was dropped, since decoding or matching it panicked");
                    continue;
                };
                let Some(next) = next else { return };
                let mut span =
                    next.as_ref().map_or_else(|_| Span::default(), |it| it.consumer_span());
                let call = AssertUnwindSafe(async { handler(next).await }).catch_unwind();
                if span.enter(Context::default()).scope(call).await.is_err() {
                    tracing::error!("an event handler panicked");
                    span.fail("the handler panicked");
                }
            }
        })
    }
}

impl<T: DeserializeOwned> Stream for Subscription<T> {
    type Item = Result<CloudEvent<T>, Gap>;

    fn poll_next(
        self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
    ) -> Poll<Option<Self::Item>> {
        while let Some(next) = ready!(self.slot.mailbox.poll_recv(context)) {
            match next.map_err(Gap::from).and_then(|json| CloudEvent::decode(&json)) {
                Ok(event) if !self.predicates.iter().all(|passes| passes(&event)) => {}
                next => return Poll::Ready(Some(next)),
            }
        }
        Poll::Ready(None)
    }
}

partial_debug!(Subscription<T>);
