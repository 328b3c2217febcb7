//! Steady idempotent calls, none of which may fail.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{TryStreamExt, stream};
use muster_harness::echo::EchoRequest;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

/// How long a backend takes. It is most of the pace, so that a kill nearly always finds calls under way.
pub(crate) const WORK: Duration = Duration::from_millis(30);
pub(crate) const PACE: Duration = Duration::from_millis(40);
const AT_ONCE: usize = 8;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) answered: u64,
    pub(crate) slowest: Duration,
}

pub(crate) fn echo_request(text: &str) -> EchoRequest {
    EchoRequest { delay_ms: WORK.as_millis() as u32, ..EchoRequest::new(text) }
}

/// Calls until one fails. `call` returns the reply, which must be the text that it was given, or `None` if it was excused.
pub(crate) async fn keep_calling(
    way: &str,
    pace: Duration,
    tally: &Mutex<Tally>,
    call: impl AsyncFn(&str) -> Result<Option<String>>,
) -> Result<()> {
    let numbers = stream::unfold(0_u64, async |number| {
        sleep(pace).await;
        Some((Ok(number.to_string()), number + 1))
    });
    let checked = async |text: String| {
        let began = Instant::now();
        let reply = call(&text).await;
        let took = began.elapsed();
        if let Some(reply) = reply.with_context(|| format!("a call {way} failed after {took:?}"))? {
            ensure!(reply == text, "a call {way} sent {text:?} and got {reply:?}");
            let mut tally = tally.lock();
            *tally = Tally { answered: tally.answered + 1, slowest: tally.slowest.max(took) };
        }
        Ok(())
    };
    numbers.try_for_each_concurrent(AT_ONCE, &checked).await
}
