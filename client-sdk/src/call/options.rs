//! The options of a single call, which override its client's settings.

use std::{borrow::Cow, time::Duration};

use bytes::Bytes;

use crate::boilerplate::setters;

/// What one call does differently from its client. Put it in the request's extensions.
///
/// ```
/// use muster_sdk::call::CallOptions;
///
/// let mut request = tonic::Request::new("a message");
/// request.extensions_mut().insert(CallOptions::default().idempotent(true).hash_key("cart-7"));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CallOptions {
    pub(super) idempotent: Option<bool>,
    pub(super) streaming: bool,
    pub(super) reconnects: bool,
    /// The request, and not the client, chose gRPC, which the service may not speak.
    pub(crate) chose_grpc: bool,
    pub(crate) timeout: Option<Duration>,
    pub(super) hash_key: Option<Bytes>,
    pub(crate) route: Option<Cow<'static, str>>,
}

impl CallOptions {
    setters! {
        /// Whether running the request twice is harmless, so that it may be retried after it was sent.
        pub fn idempotent(idempotent: bool) { idempotent = Some(idempotent) }

        /// The call may be long: the client's timeouts do not apply, and its length says nothing about the instance's
        /// speed.
        pub fn streaming() { streaming = true }

        /// If an HTTP/1.1 connection that had been idle breaks before its answer, the request goes once more on a new
        /// one, whatever `attempts` is. The server may have seen it, so this is only for requests that are harmless to
        /// repeat.
        pub fn reconnecting(reconnects: bool) { reconnects = reconnects }

        /// Replaces the client's timeout. An inherited deadline that comes sooner still applies.
        pub fn timeout(timeout: Duration) { timeout = Some(timeout) }

        /// An HTTP request's path with no values in it, such as `/items/{id}`, which names it in metrics and breakers.
        pub fn route(template: impl Into<Cow<'static, str>>) { route = Some(template.into()) }

        /// The key for [`Rule::ConsistentHash`](crate::balance::Rule::ConsistentHash) and for a canary split.
        pub fn hash_key(key: impl AsRef<[u8]>) {
            hash_key = Some(Bytes::copy_from_slice(key.as_ref()))
        }
    }
}
