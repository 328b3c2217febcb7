//! Numbered events, by which a subscriber can tell whether it lost one without being told.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, SystemTime},
};

use muster_sdk::events::{Event, Events, Subscription, To};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

const PACE: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub(crate) struct Tick {
    number: u64,
    /// The last earlier one that the registry confirmed.
    after: u64,
    /// When that one was sent.
    after_sent: SystemTime,
}

impl Event for Tick {
    const TYPE: &'static str = "soak.tick";
}

/// Publishes for ever, and keeps the number of the last tick that was confirmed.
pub(crate) async fn keep_publishing(events: &Events, confirmed: &AtomicU64) {
    let mut after_sent = SystemTime::UNIX_EPOCH;
    for number in 1.. {
        let sent = SystemTime::now();
        let tick = Tick { number, after: confirmed.load(Ordering::Relaxed), after_sent };
        if events.publish(To::Everyone, &tick).await.is_ok() {
            confirmed.store(number, Ordering::Relaxed);
            after_sent = sent;
        }
        sleep(PACE).await;
    }
}

/// What one subscriber has heard.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Heard {
    pub(crate) last: u64,
    /// A confirmed tick that never came, with no notice of a gap before or since.
    pub(crate) lost_untold: Option<u64>,
}

pub(crate) async fn keep_listening(mut ticks: Subscription<Tick>, heard: &Mutex<Heard>) {
    // What was published before the subscription is not owed.
    let (mut told, mut told_at) = (true, SystemTime::now());
    while let Some(next) = ticks.recv().await {
        let mut heard = heard.lock();
        match next.map(|event| event.data) {
            Ok(Tick { number, after, after_sent }) if number > heard.last => {
                // A notice covers all that was sent before it, even if a tick that a link held up comes in between.
                if after > heard.last && !told && after_sent > told_at {
                    heard.lost_untold = Some(after);
                }
                (heard.last, told) = (number, false);
            }
            // One that the publisher gave up on may come late.
            Ok(_) => {}
            Err(_) => (heard.lost_untold, told, told_at) = (None, true, SystemTime::now()),
        }
    }
}
