//! The signal that tells a handler's stream that its server has begun to drain.

use tokio_util::sync::CancellationToken;

use crate::context::Context;

/// In each request's context. It is cancelled when the drain begins.
pub(super) struct Draining(pub(super) CancellationToken);

/// Completes when the server that is handling the current request begins to drain. Call it in a handler, and end an
/// endless stream with it, so that the caller moves to another instance and the server need not wait:
///
/// ```
/// use futures_util::{Stream, StreamExt};
///
/// fn until_drain(prices: impl Stream<Item = u64>) -> impl Stream<Item = u64> {
///     prices.take_until(muster_sdk::server::draining())
/// }
/// ```
///
/// Outside the [`Context`] of a request to [`Muster::server`](crate::Muster::server), it never completes.
pub fn draining() -> impl Future<Output = ()> + Send + Sync + 'static {
    Context::current()
        .get::<Draining>()
        .map(|it| it.0.clone())
        .unwrap_or_default()
        .cancelled_owned()
}
