//! Notices a server that has stopped answering on a stream whose connection is still open.

use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tonic::Status;

use super::{Link, Servers};

/// Paces the pings on a stream, and tells when its server has stopped answering them.
#[derive(Debug)]
pub struct Liveness {
    ticks: Interval,
    unanswered: u8,
}

impl Liveness {
    /// How long a server may take to accept a stream. It covers connecting.
    pub const OPEN_TIMEOUT: Duration = Duration::from_secs(5);

    /// The first ping is due after one interval.
    pub fn new(ping_interval: Duration) -> Self {
        let mut ticks = interval_at(Instant::now() + ping_interval, ping_interval);
        // After a pause of this process, a burst of ticks would blame the server for it.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { ticks, unanswered: 0 }
    }

    /// Notes that the server has answered.
    pub fn heard(&mut self) {
        self.unanswered = 0;
    }

    /// Completes when a ping is due, or fails if the last one went unanswered. Cancel-safe.
    pub async fn ping_due(&mut self, servers: &Servers, link: &Link) -> Result<(), Status> {
        self.ticks.tick().await;
        self.unanswered += 1;
        if self.unanswered > 1 { Err(Self::silent(servers, link)) } else { Ok(()) }
    }

    /// Gives up on a server that does not answer, and returns the stream's error.
    pub fn silent(servers: &Servers, link: &Link) -> Status {
        servers.abandon(link);
        Status::unavailable(format!("{} does not answer", link.url()))
    }
}
