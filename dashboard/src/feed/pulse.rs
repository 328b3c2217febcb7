//! Tells a server that has nothing new to say from one that is frozen or cut off. A quiet stream looks the same for both.

use std::{
    pin::pin,
    time::{Duration, SystemTime},
};

use muster_net::Link;
use tokio::time::{sleep, timeout};
use tonic::Status;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::{FeedResult, POLL_INTERVAL};
use crate::upstream::CALL_TIMEOUT;

/// With the pause between two checks, a page says within 3 s that it is stale.
const SILENT_AFTER: Duration = Duration::from_millis(1500);

/// Checks the server, whenever `is_wanted`, until it has been silent for so long that another should be tried.
///
/// `silent_since` is given the start of a silence, and `None` when the server answers again.
pub(super) async fn check(
    link: Link,
    is_wanted: impl Fn() -> bool,
    silent_since: impl Fn(Option<SystemTime>),
) -> FeedResult {
    let mut client = HealthClient::new(link);
    loop {
        sleep(POLL_INTERVAL).await;
        if !is_wanted() {
            continue;
        }
        let asked = SystemTime::now();
        // A refusal is an answer too, and a broken connection ends the feed's own call.
        let mut answer = pin!(client.check(HealthCheckRequest::default()));
        if timeout(SILENT_AFTER, &mut answer).await.is_err() {
            silent_since(Some(asked));
            if timeout(CALL_TIMEOUT - SILENT_AFTER, answer).await.is_err() {
                return Err(Status::unavailable(format!("no answer within {CALL_TIMEOUT:?}")));
            }
            silent_since(None);
        }
    }
}

#[cfg(test)]
mod tests {
    use muster_net::Dialer;
    use parking_lot::Mutex;
    use tokio::{net::TcpListener, time::Instant};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_frozen_server_is_stale_within_3_s_and_then_given_up() -> anyhow::Result<()> {
        // The kernel takes the connection, and nothing ever reads from it.
        let frozen = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", frozen.local_addr()?).parse()?;
        let (started, noticed) = (Instant::now(), Mutex::new(Vec::new()));
        let note = |since: Option<_>| noticed.lock().push((since.is_some(), started.elapsed()));
        let Err(why) = check(Link::new(url, Dialer::default()), || true, note).await;
        assert!(why.message().contains("no answer"), "{why}");
        assert!(matches!(noticed.lock()[..], [(true, after)] if after < Duration::from_secs(3)));
        Ok(())
    }
}
