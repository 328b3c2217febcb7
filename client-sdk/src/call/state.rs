//! One call on its way through the stack.

use std::{fmt, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Method, request, uri::PathAndQuery};
use tokio::time::Instant;

use super::{CallOptions, Caller, Limit, Policy, Replay, Trail, blame::Blame};
use crate::{
    balance::{Candidate, Choice},
    context::Context,
    telemetry::Span,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Grpc,
    Http,
}

/// What is sent of a request's head. The balancer supplies the rest.
pub(crate) struct Head {
    pub(crate) method: Method,
    pub(crate) path: PathAndQuery,
    pub(crate) headers: HeaderMap,
}

impl From<request::Parts> for Head {
    fn from(request::Parts { method, uri, headers, .. }: request::Parts) -> Self {
        let path = uri.into_parts().path_and_query.unwrap_or(PathAndQuery::from_static("/"));
        Self { method, path, headers }
    }
}

/// The layers borrow this in turn, so nothing is moved or cloned between them.
pub(super) struct Call<'a> {
    pub(super) policy: &'a Policy,
    pub(super) protocol: Protocol,
    pub(super) method: Method,
    pub(super) path: PathAndQuery,
    pub(super) headers: HeaderMap,
    pub(super) body: Replay,
    pub(super) idempotent: bool,
    pub(super) streaming: bool,
    pub(super) reconnects: bool,
    pub(super) own_timeout: Option<Duration>,
    pub(super) hash_key: Option<Bytes>,
    pub(super) context: Context,
    /// When the call, or its current attempt, began. It saves each layer a look at the clock.
    pub(super) now: Instant,
    pub(super) trail: Trail,
    pub(super) caller: Caller,

    // What the layers set on the way in.
    pub(super) span: Option<Span>,
    pub(super) deadline: Option<Limit>,
    /// Whether this attempt could be repeated even after it was sent.
    pub(super) repeatable: bool,
    /// The instances that the next attempt should avoid.
    pub(super) tried: Vec<Candidate>,
    pub(super) choice: Option<Choice>,
    /// Whether the instance may have this attempt's request.
    pub(super) sent: bool,
}

impl<'a> Call<'a> {
    pub(super) fn new(
        policy: &'a Policy,
        trail: Trail,
        protocol: Protocol,
        head: Head,
        options: CallOptions,
        body: Replay,
    ) -> Self {
        let Head { method, path, headers } = head;
        let name = if protocol == Protocol::Grpc { path.path() } else { method.as_str() };
        let header_key = || {
            let value = headers.get(policy.hash_header.as_ref()?)?;
            Some(Bytes::copy_from_slice(value.as_bytes()))
        };
        Self {
            idempotent: (options.idempotent)
                .unwrap_or_else(|| method.is_safe() || policy.is_idempotent(name)),
            streaming: options.streaming || policy.streaming.contain(name),
            reconnects: options.reconnects,
            own_timeout: options.timeout,
            hash_key: options.hash_key.or_else(header_key),
            caller: Caller {
                upload: body.timer(),
                chose_grpc: options.chose_grpc,
                ..Caller::default()
            },
            policy,
            protocol,
            method,
            path,
            headers,
            body,
            context: Context::current(),
            now: Instant::now(),
            trail,
            span: None,
            deadline: None,
            repeatable: false,
            tried: Vec::new(),
            choice: None,
            sent: false,
        }
    }

    /// The current attempt's instance.
    pub(super) fn chosen(&mut self) -> &mut Choice {
        self.choice.as_mut().expect("the balance layer is above this one")
    }

    /// Records a failed attempt.
    pub(super) fn note_failure(&mut self, choice: Choice, blame: Blame, ending: impl fmt::Display) {
        self.trail.note(choice.instance(), self.sent, ending);
        self.tried.push(choice.candidate().clone());
        if let Some(outcome) = blame.on_instance() {
            choice.finish(outcome);
        }
    }
}
