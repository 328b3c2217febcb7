//! A breaker with a fallback, and a retry, around a dependency that fails for two seconds. It needs
//! no server.
//!
//! ```sh
//! cargo run -p muster-sdk --example resilience
//! ```

use std::time::{Duration, Instant};

use muster_sdk::{
    breaker,
    breaker::{Breaker, Failure},
    retry,
    retry::{Backoff, Retry},
    telemetry::Telemetry,
};
use tracing::{Instrument, info, info_span};
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Debug, thiserror::Error)]
#[error("the ranking service is down")]
struct Down;

struct Shop {
    ranking: Breaker,
    patience: Retry,
    opened: Instant,
}

impl Shop {
    // The breaker is outermost, so it sees one failure when both attempts have failed.
    #[breaker(self.ranking, fallback = Self::popular)]
    #[retry(self.patience)]
    async fn suggest(&self, user: u32) -> Result<String, Down> {
        match self.opened.elapsed().as_secs() {
            1 | 2 => Err(Down),
            _ => Ok(format!("picks for user {user}")),
        }
    }

    async fn popular(&self, _user: u32, why: Failure<Down>) -> Result<String, Down> {
        Ok(format!("best sellers, because {why}"))
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Telemetry::from_env("shop")?.subscriber().init();
    let second = Duration::from_secs(1);
    let shop = Shop {
        ranking: Breaker::builder("ranking")
            .min_calls(4)
            .window(second)
            .open_for(second)
            .build()?,
        patience: Retry::builder("ranking")
            .attempts(2)
            .backoff(Backoff::fixed(second / 50))
            .build()?,
        opened: Instant::now(),
    };

    let mut visits = tokio::time::interval(second / 5);
    for user in 0..25 {
        visits.tick().await;
        let visit = async { shop.suggest(user).await.map(|shelf| info!("{shelf}")) };
        visit.instrument(info_span!("visit")).await?;
    }
    info!(totals = ?shop.ranking.stats().total);
    Ok(())
}
