//! Runs the application's own health checks. One that hangs or panics counts as failed.

use std::{convert::Infallible, fmt::Display, panic::AssertUnwindSafe, time::Duration};

use futures_util::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, join_all},
};

use super::Health;

type Check = Box<dyn Fn() -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

pub(super) struct Checks {
    named: Vec<(String, Check)>,
    /// The pause between rounds, and the time that each check gets.
    pub(super) interval: Duration,
}

impl Checks {
    pub(super) fn new() -> Self {
        Self { named: Vec::new(), interval: Duration::from_secs(5) }
    }

    pub(super) fn add<F, E>(&mut self, name: String, check: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        let check = move || check().map_err(|error| error.to_string()).boxed();
        self.named.push((name, Box::new(check)));
    }

    pub(super) async fn run_once(&self, health: &Health) {
        join_all(self.named.iter().map(|(name, check)| async move {
            let guarded = AssertUnwindSafe(async { check().await }).catch_unwind();
            let outcome = match tokio::time::timeout(self.interval, guarded).await {
                Ok(Ok(outcome)) => outcome,
                Ok(Err(_)) => Err("the check panicked".to_owned()),
                Err(_) => Err(format!("the check did not finish in {:?}", self.interval)),
            };
            health.report(name, outcome);
        }))
        .await;
    }

    pub(super) async fn repeat(&self, health: &Health) -> Infallible {
        while !self.named.is_empty() {
            tokio::time::sleep(self.interval).await;
            self.run_once(health).await;
        }
        std::future::pending().await
    }
}
