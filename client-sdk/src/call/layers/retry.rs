use std::{task::Poll, time::Duration};

use tokio::time::Instant;

use super::{Call, ErrorKind, Reply, Step};
use crate::{balance::Balancer, call::Timer, retry::Pushback};

/// A response that could be retried is held back until it is complete, so that an instance that dies halfway through
/// fails no call. These limits let a large or trickling one through.
const HOLD_BACK_BYTES: usize = 256 << 10;
const HOLD_BACK_TIME: Duration = Duration::from_millis(250);
/// How often a declined request goes to the same instance again, on a new connection, when there is no other.
const RECONNECTS: u32 = 3;
/// A call without a deadline waits no longer than this at a server's request.
const LONGEST_PUSHBACK: Duration = Duration::from_secs(30);
/// A client with no `timeout`, such as a gateway's, waits no longer than this in all. Only its caller knows whether a
/// longer wait is worth it, so that gets the response.
const PUSHBACK_WITHOUT_TIMEOUT: Duration = Duration::from_secs(1);

/// Makes attempts until one is good enough, or no other is allowed.
#[derive(Debug)]
pub(in crate::call) struct Retry<S> {
    pub(in crate::call) inner: S,
    pub(in crate::call) balancer: Balancer,
}

/// What a call has used up. Failing over a request that was never sent uses nothing.
#[derive(Default)]
struct Spent {
    retries: u32,
    reconnects: u32,
    pushback: Duration,
}

impl<S: Step> Step for Retry<S> {
    async fn call(&self, call: &mut Call<'_>) -> Reply {
        call.policy.budget.deposit();
        let mut spent = Spent::default();
        loop {
            call.repeatable = call.idempotent && spent.has_retry_left(call);
            let mut reply = self.inner.call(call).await;
            if call.repeatable && !call.streaming {
                hold_back(&mut reply, call).await;
            }
            let Some(wait) = self.next_attempt(&reply, call, &mut spent) else { return reply };
            if let Ok(response) = reply {
                let (answer, blame) = (response.body().answer, response.body().blame());
                response.into_body().discard(call, blame, &answer);
            }
            // An instance that failed this call once is a better bet than one that is ejected.
            if call.sent && !self.balancer.has_other_in_service(&call.tried) {
                call.tried.clear();
            }
            if !wait.is_zero() {
                tokio::time::sleep(wait).await;
            }
            call.now = Instant::now();
        }
    }
}

impl<S> Retry<S> {
    /// How long to wait before another attempt, if there is to be one.
    fn next_attempt(
        &self,
        reply: &Reply,
        call: &mut Call<'_>,
        spent: &mut Spent,
    ) -> Option<Duration> {
        let pushback = match reply {
            Ok(response) if call.repeatable && call.policy.retries(response.body().answer) => {
                Pushback::from_headers(response.headers())
            }
            Err(kind) if is_transient(kind) && (call.repeatable || !call.sent) => None,
            _ => return None,
        };
        let time_left = call.deadline.map(|deadline| deadline.at - Instant::now());
        if time_left == Some(Duration::ZERO) {
            return None;
        }
        if !call.sent && self.can_fail_over(reply, call, spent) {
            return call.body.rewind().then_some(Duration::ZERO);
        }
        let wait = match pushback {
            None => call.policy.backoff.delay(spent.retries + 1),
            Some(Pushback::After(wait))
                if call.own_timeout.unwrap_or(call.policy.timeout).is_zero() =>
            {
                spent.pushback = spent.pushback.saturating_add(wait);
                (spent.pushback <= PUSHBACK_WITHOUT_TIMEOUT).then_some(wait)?
            }
            Some(Pushback::After(wait)) if time_left.is_some() || wait <= LONGEST_PUSHBACK => wait,
            Some(_) => return None,
        };
        // Rewinding cuts off this attempt's upload, so it comes last.
        let allowed = spent.has_retry_left(call)
            && time_left.is_none_or(|left| wait < left)
            && call.policy.budget.try_withdraw()
            && call.body.rewind();
        spent.retries += 1;
        allowed.then_some(wait)
    }

    fn can_fail_over(&self, reply: &Reply, call: &mut Call<'_>, spent: &mut Spent) -> bool {
        let declined = matches!(reply, Err(ErrorKind::Declined(_)));
        if declined
            && spent.reconnects < RECONNECTS
            && !self.balancer.has_other_in_service(&call.tried)
        {
            spent.reconnects += 1;
            call.tried.clear();
            return true;
        }
        self.balancer.has_other(&call.tried)
    }
}

impl Spent {
    fn has_retry_left(&self, call: &Call<'_>) -> bool {
        // Inside a `Retry` of the caller's own, retrying here too would multiply the attempts.
        self.retries + 1 < call.policy.attempts && !call.context.is_retrying()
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

/// Turns a response whose body soon breaks off into a failed attempt.
async fn hold_back(reply: &mut Reply, call: &mut Call<'_>) {
    let Ok(response) = reply else { return };
    let mut rest = response.body_mut().read_ahead(HOLD_BACK_BYTES);
    let read = match futures_util::poll!(&mut rest) {
        Poll::Ready(read) => read,
        Poll::Pending => {
            let until = Instant::now() + HOLD_BACK_TIME;
            let until = call.deadline.map_or(until, |deadline| deadline.at.min(until));
            tokio::time::timeout_at(until, &mut rest).await.unwrap_or(Ok(()))
        }
    };
    drop(rest);
    if let Err(kind) = read {
        let (ending, blame) = (kind.to_string(), call.caller.blame_error(&kind));
        if let Ok(response) = std::mem::replace(reply, Err(kind)) {
            response.into_body().discard(call, blame, &ending);
        }
    }
}
