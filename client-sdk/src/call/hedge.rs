//! Hedging: when an idempotent call is unusually slow, a second attempt goes to another instance, and the first good
//! answer is taken.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tower::BoxError;

use super::{
    attempt,
    stack::{Call, Reply},
};
use crate::{context::Deadline, metrics::Resend, policies::Section};

/// The share of its calls that [`Hedge::Auto`] hedges.
const HEDGED_SHARE: f64 = 0.03;
/// The most that one call moves its method's delay.
const STEP: f64 = 0.1;
/// The most that calls which began with one delay move it. A pause makes all the calls under way late at once, and would
/// otherwise put hedging off for the next thousand.
const BURST: f64 = 1.5;
const SHORTEST_DELAY: Duration = Duration::from_micros(100);
const LONGEST_DELAY: Duration = Duration::from_hours(24);

/// When an idempotent call that has no answer yet is also sent to a second instance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hedge {
    /// Never.
    #[default]
    Off,
    /// When it has taken longer than 97 % of the recent calls of its method or route.
    Auto,
    /// After this time.
    After(Duration),
}

impl Hedge {
    pub(super) fn read(&mut self, section: &Section<'_, '_>) -> Result<(), BoxError> {
        let Some(text) = section.get::<String>("hedge")? else { return Ok(()) };
        *self = match text.trim().to_lowercase().as_str() {
            // YAML reads `off` and `on` as booleans.
            "off" | "false" => Self::Off,
            "auto" | "on" | "true" => Self::Auto,
            _ => match section.get("hedge") {
                Ok(Some(delay)) if (SHORTEST_DELAY..=LONGEST_DELAY).contains(&delay) => {
                    Self::After(delay)
                }
                _ => {
                    return Err(section
                        .locate("hedge must be off, auto or a time such as 50ms")
                        .into());
                }
            },
        };
        Ok(())
    }
}

/// Follows the time that [`HEDGED_SHARE`] of a method's calls exceed. Each call that exceeds it moves it up, and each
/// other call moves it down by so much less that the two balance at that share. It is `None` before the first call.
#[derive(Clone, Debug, Default)]
pub(super) struct Threshold(Arc<Mutex<Option<Duration>>>);

impl Threshold {
    /// `used` is the delay when the call began.
    fn learn(&self, used: Option<Duration>, took: Duration, was_late: bool) {
        let factor = (STEP * (f64::from(u8::from(was_late)) - HEDGED_SHARE)).exp();
        let mut delay = self.0.lock();
        let most = used.map_or(LONGEST_DELAY, |used| used.mul_f64(BURST));
        let next = delay.map_or(took * 2, |delay| delay.mul_f64(factor).min(most.max(delay)));
        *delay = Some(next.clamp(SHORTEST_DELAY, LONGEST_DELAY));
    }
}

/// Makes an attempt, and a second beside it if it is late. Also says whether it made the second.
pub(super) async fn send(
    call: &mut Call<'_>,
    deadline: Option<Deadline>,
    mut now: Instant,
) -> (Reply, bool) {
    let (stack, policy) = (call.stack, &*call.plan.policy);
    let choice = match attempt::choose(call, deadline, &mut now).await {
        Ok(choice) => choice,
        Err(none) => return (Err(none), false),
    };
    let (threshold, delay) = match policy.hedge {
        Hedge::After(delay) => (None, Some(delay.min(LONGEST_DELAY))),
        _ => {
            let threshold =
                stack.thresholds.get_or_add(call.plan.route(&call.head), Threshold::default);
            let delay = threshold.as_ref().and_then(|it| *it.0.lock());
            (threshold, delay)
        }
    };
    let is_good = |reply: &Reply| {
        let status = reply.as_ref().map(|response| response.body().0.status);
        status.is_ok_and(|status| !status.is_failure() && !policy.retries(status))
    };
    let mut other = call.beside(choice.candidate());
    let (reply, beaten) = {
        let mut first = pin!(attempt::send(call, choice, deadline, now, true));
        let in_time = timeout_at(now + delay.unwrap_or(LONGEST_DELAY), &mut first).await;
        // Failures are often quick, and say nothing about how long an answer takes.
        if let Some(threshold) = threshold.filter(|_| in_time.as_ref().map_or(true, is_good)) {
            threshold.learn(delay, now.elapsed(), in_time.is_err());
        }
        if let Ok(reply) = in_time {
            return (reply, false);
        }
        if !stack.balancer.has_other_in_service(&other.tried) || !policy.budget.try_withdraw() {
            return (first.await, false);
        }
        other.count(Resend::Hedge);
        let second = pin!(async {
            let mut now = Instant::now();
            let choice = attempt::choose(&other, deadline, &mut now).await?;
            attempt::send(&mut other, choice, deadline, now, true).await
        });
        // Unless the second does well, the call ends as it would have without it.
        match select(first, second).await {
            Either::Left((first, _)) if is_good(&first) => (first, None),
            Either::Right((second, _)) if is_good(&second) => (second, None),
            Either::Right((second, first)) => (first.await, Some(second)),
            Either::Left((first, second)) => match second.await {
                second if is_good(&second) => (second, Some(first)),
                second => (first, Some(second)),
            },
        }
    };
    call.sent |= other.sent;
    call.history.attempts.append(&mut other.history.attempts);
    call.tried.append(&mut other.tried);
    if let Some(beaten) = beaten {
        call.discard(beaten);
    }
    (reply, true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_moves_the_threshold_little_and_a_lasting_change_all_the_way() {
        let (threshold, usual) = (Threshold::default(), Duration::from_millis(10));
        threshold.learn(None, usual, false);
        let all_late = || {
            let used = *threshold.0.lock();
            (0..100).for_each(|_| threshold.learn(used, usual, true));
            threshold.0.lock().unwrap()
        };
        assert_eq!(all_late(), 3 * usual);
        assert!((0..10).map(|_| all_late()).max() > Some(100 * usual));
    }
}
