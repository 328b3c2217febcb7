//! Decides which failed attempts a call may repeat. A request that was never sent moves on to another instance at no
//! cost. One that may have been processed is repeated only if it is idempotent, and as the retry [`Schedule`] allows.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    ErrorKind, Hedge, Timer, attempt, hedge,
    stack::{Call, Reply},
};
use crate::{
    context::Deadline,
    metrics::Resend,
    retry::{Hints, Limits, Pushback, Schedule},
};

/// How often a declined request goes to the same instance again, on a new connection, when there is no other.
const RECONNECTS: u32 = 3;
/// A call without a deadline waits no longer than this at a server's request.
const LONGEST_PUSHBACK: Duration = Duration::from_secs(30);
/// A client with no `timeout`, such as a gateway's, waits no longer than this in all. Only its caller knows whether a
/// longer wait is worth it, so the caller gets the response.
const PUSHBACK_WITHOUT_TIMEOUT: Duration = Duration::from_secs(1);

/// What a call may use on retries, and what it has used.
#[derive(Default)]
struct Retries {
    attempts: u32,
    deadline: Option<Deadline>,
    /// No retry begins later.
    latest: Option<Instant>,
    schedule: Schedule,
    reconnects: u32,
    pushback: Duration,
}

/// Makes attempts until one succeeds or no other is allowed.
pub(super) async fn send(
    call: &mut Call<'_>,
    deadline: Option<Deadline>,
    mut now: Instant,
) -> Reply {
    let plan = call.plan;
    plan.policy.budget.deposit();
    // Inside a `Retry` of the caller's own, retrying here too would multiply the attempts.
    let attempts = if plan.context.is_retrying() { 1 } else { plan.policy.attempts };
    let latest = plan.policy.retry_time_limit.and_then(|limit| now.checked_add(limit));
    let mut retries = Retries { attempts, deadline, latest, ..Retries::default() };
    let mut may_hedge =
        plan.policy.hedge != Hedge::Off && !plan.streaming && call.body.bytes().is_some();
    loop {
        let repeatable = plan.idempotent && retries.schedule.failures + 1 < attempts;
        let reply = if repeatable && may_hedge {
            let (reply, hedged) = Box::pin(hedge::send(call, deadline, now)).await;
            // A call is hedged once, and that uses one of its attempts.
            may_hedge = !hedged;
            retries.schedule.failures += u32::from(hedged);
            call.earlier_attempts += u32::from(hedged);
            reply
        } else {
            let choice = attempt::choose(call, deadline, &mut now).await?;
            attempt::send(call, choice, deadline, now, repeatable).await
        };
        let Some(wait) = retries.next_attempt(&reply, call, repeatable) else { return reply };
        call.discard(reply);
        call.count(if call.sent { Resend::Retry } else { Resend::Failover });
        call.earlier_attempts += 1;
        // An instance that failed this call once is more likely to succeed than one that is ejected.
        if call.sent && !call.stack.balancer.has_other_in_service(&call.tried) {
            call.tried.clear();
        }
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        now = Instant::now();
    }
}

impl Retries {
    /// How long to wait before another attempt, if there is to be one.
    fn next_attempt(
        &mut self,
        reply: &Reply,
        call: &mut Call<'_>,
        repeatable: bool,
    ) -> Option<Duration> {
        let (plan, policy) = (call.plan, &*call.plan.policy);
        let pushback = match reply {
            Ok(response) if repeatable && policy.retries(response.body().0.status) => {
                Pushback::from_headers(response.headers())
            }
            Err(kind) if is_transient(kind) && (repeatable || !call.sent) => None,
            _ => return None,
        };
        let remaining = self.deadline.map(|deadline| deadline.at - Instant::now());
        if remaining == Some(Duration::ZERO) {
            return None;
        }
        if !call.sent && self.can_fail_over(reply, call) {
            return call.body.rewind().then_some(Duration::ZERO);
        }
        let max_pushback = match (plan.timeout.unwrap_or(policy.timeout), remaining) {
            (Duration::ZERO, _) => PUSHBACK_WITHOUT_TIMEOUT.saturating_sub(self.pushback),
            (_, remaining) => remaining.unwrap_or(LONGEST_PUSHBACK),
        };
        let (attempts, budget) = (Some(self.attempts), Some(&policy.budget));
        let limits = Limits { attempts, backoff: &policy.backoff, budget, max_pushback };
        let until_latest = self.latest.map(|latest| latest - Instant::now());
        let remaining = remaining.into_iter().chain(until_latest).min();
        let hints = Hints { retryable: true, pushback, remaining };
        let wait = self.schedule.failed(limits, hints, |_, _| Ok(())).ok()?;
        if pushback.is_some() {
            self.pushback += wait;
        }
        // Rewinding cuts off this attempt's upload, so it comes last.
        call.body.rewind().then_some(wait)
    }

    fn can_fail_over(&mut self, reply: &Reply, call: &mut Call<'_>) -> bool {
        let balancer = &call.stack.balancer;
        if matches!(reply, Err(ErrorKind::Declined(_)))
            && self.reconnects < RECONNECTS
            && !balancer.has_other_in_service(&call.tried)
        {
            self.reconnects += 1;
            call.tried.clear();
            return true;
        }
        balancer.has_other(&call.tried)
    }
}

fn is_transient(kind: &ErrorKind) -> bool {
    matches!(
        kind,
        ErrorKind::Unreachable(_)
            | ErrorKind::Declined(_)
            | ErrorKind::Interrupted(_)
            | ErrorKind::Timeout { timer: Timer::Attempt | Timer::Connect, .. }
    )
}
