//! The instance that was chosen for one call. It counts towards that instance's load, and tells the balancer how the
//! call ended.

use std::sync::Arc;

use http::{Request, Uri};
use tokio::time::Instant;

use super::Candidate;
use crate::discovery::{Instance, Pick};

/// How a call went, as far as the instance's health is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The instance did its job, even if that was to refuse a bad request.
    Success,
    /// It answered with an error of its own, broke off or took too long.
    Failure,
    /// No connection to it could be made.
    Unreachable,
}

/// The instance chosen for one call, which counts towards its load until this is finished or dropped.
///
/// A draining instance waits for it. Dropping it abandons the call. That counts against the instance only if all its
/// calls end that way while another instance answers.
#[derive(Debug)]
#[must_use = "the balancer learns from `finish`"]
pub struct Choice {
    candidate: Candidate,
    /// It delays a drain until the instance answers.
    pick: Option<Pick>,
    began: Instant,
    /// Whether the time to the answer says how fast the instance is.
    timed: bool,
    is_stream: bool,
    outcome: Option<Outcome>,
}

impl Choice {
    pub(super) fn claim(candidate: &Candidate, is_stream: bool, now: Instant) -> Option<Self> {
        let pick = Some(candidate.member().pick()?);
        *candidate.health().load(is_stream) += 1;
        Some(Self {
            candidate: candidate.clone(),
            pick,
            began: now,
            timed: !is_stream,
            is_stream,
            outcome: None,
        })
    }

    /// The instance to call.
    pub fn instance(&self) -> &Arc<Instance> {
        self.candidate.instance()
    }

    /// Tells the balancer how the call went, and so how long it took.
    pub fn finish(mut self, outcome: Outcome) {
        self.answered(outcome);
        self.outcome = Some(outcome);
    }

    /// Points the request's URI at the instance.
    pub(crate) fn address<B>(&self, request: &mut Request<B>) -> http::Result<()> {
        let address = &self.instance().address;
        *request.uri_mut() = Uri::builder()
            .scheme(address.scheme())
            .authority(address.to_string())
            .path_and_query(request.uri().path_and_query().map_or("/", |path| path.as_str()))
            .build()?;
        Ok(())
    }

    pub(crate) fn candidate(&self) -> &Candidate {
        &self.candidate
    }

    /// For a call that may rightly wait a long time for its answer, such as an upload.
    pub(crate) fn untimed(&mut self) {
        self.timed = false;
    }

    /// Leaves the time spent connecting out of the latency, or an instance would look slow for being new.
    pub(crate) fn connected(&mut self) {
        self.began = Instant::now();
    }

    /// The instance has the request and has begun to answer. It need not wait for this call before it drains, but the
    /// call is still part of its load.
    pub(crate) fn answered(&mut self, so_far: Outcome) {
        let Some(pick) = self.pick.take() else { return };
        if so_far == Outcome::Success {
            pick.succeeded();
        } else {
            pick.failed();
        }
        let (mut health, now) = (self.candidate.health(), Instant::now());
        if so_far == Outcome::Success {
            health.answered(now);
        }
        match so_far {
            _ if !self.timed => {}
            Outcome::Success => health.took(now - self.began, now),
            _ => health.took_at_least(now - self.began, now),
        }
    }

    /// Counts the call as a success now, while it stays part of the instance's load.
    pub(crate) fn established(&mut self) {
        self.answered(Outcome::Success);
        self.record(Outcome::Success);
    }

    /// Impatient callers abandon their calls at every instance, and so cannot get a healthy one ejected.
    fn abandon(&self) {
        let (candidate, now) = (&self.candidate, Instant::now());
        let mut health = candidate.health();
        health.took_at_least(now - self.began, now);
        let silent_since = health.abandoned(self.began, now, candidate.ejection_rule());
        drop(health);
        if silent_since.is_some_and(|since| candidate.service_answers(since)) {
            candidate.health().count_abandoned_as_failures();
            self.record(Outcome::Failure);
        }
    }

    fn record(&self, outcome: Outcome) {
        let candidate = &self.candidate;
        if outcome == Outcome::Success {
            if candidate.health().succeeded(self.began) {
                candidate.invalidate_table();
            }
            return;
        }
        let (unreachable, rule) = (outcome == Outcome::Unreachable, candidate.ejection_rule());
        if candidate.health().failed(unreachable, self.began, Instant::now(), rule) {
            candidate.note_ejection(unreachable);
        }
    }
}

impl Drop for Choice {
    fn drop(&mut self) {
        if self.pick.is_some() && self.timed {
            self.abandon();
        }
        if let Some(outcome) = self.outcome {
            self.record(outcome);
        }
        *self.candidate.health().load(self.is_stream) -= 1;
    }
}
