//! Delays fetches, so that they neither get an account locked nor overload a host that asked for a pause.
//!
//! Many repositories may be fetched with one account, and a URI with placeholders leads to as many as its readers can
//! name. So what concerns the account is shared by all of them.

use std::{sync::Arc, time::Duration};

use muster_net::{Address, Secret};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use super::error::FetchError;
use crate::settings::SshSettings;

/// The pauses after each refusal in a row, in seconds. The last one repeats.
const PAUSES: [u64; 5] = [5, 20, 80, 320, 900];
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// Fewer than the downloads that may run in all, so that a host that hangs leaves room for the others.
const FETCHES_PER_ACCOUNT: usize = 24;

/// A host, and the credentials that are shown to it.
#[derive(Debug, Default, PartialEq)]
pub(super) struct AccountId {
    pub(super) host: Option<Address>,
    pub(super) username: Option<String>,
    pub(super) password: Option<Secret>,
    pub(super) ssh: SshSettings,
}

#[derive(Debug)]
struct Account {
    id: AccountId,
    fetches: Arc<Semaphore>,
    throttled: Mutex<Backoff>,
    refused: Mutex<Backoff>,
}

/// Decides when one repository may be fetched.
#[derive(Debug)]
pub(super) struct Throttle {
    account: Arc<Account>,
    backoff: Backoff,
    /// Whether the host accepted the credentials at the last fetch of this repository.
    was_authenticated: bool,
}

impl Throttle {
    pub(super) fn new(id: AccountId) -> Self {
        // No request can choose a host or credentials, so the settings bound this list.
        static ACCOUNTS: Mutex<Vec<Arc<Account>>> = Mutex::new(Vec::new());
        let mut accounts = ACCOUNTS.lock();
        let account = accounts.iter().find(|account| account.id == id).cloned();
        let account = account.unwrap_or_else(|| {
            let account = Arc::new(Account {
                id,
                fetches: Arc::new(Semaphore::new(FETCHES_PER_ACCOUNT)),
                throttled: Mutex::default(),
                refused: Mutex::default(),
            });
            accounts.push(Arc::clone(&account));
            account
        });
        Self { account, backoff: Backoff::default(), was_authenticated: false }
    }

    /// Waits for a turn to fetch, or fails at once during a pause.
    pub(super) async fn admit(&self) -> Result<OwnedSemaphorePermit, FetchError> {
        self.backoff.check()?;
        let turn = Arc::clone(&self.account.fetches).acquire_owned().await;
        self.account.throttled.lock().check()?;
        // A token may be good for some repositories only. Those go on, whatever happens to the others.
        if !self.was_authenticated {
            let mut refused = self.account.refused.lock();
            refused.check()?;
            if refused.failures > 0 {
                // Only this fetch tries the credentials again. The others wait for its outcome.
                refused.pause(None);
            }
        }
        Ok(turn.expect("the semaphore is never closed"))
    }

    /// Takes note of how an admitted fetch ended.
    pub(super) fn record(&mut self, failure: Option<&FetchError>) {
        match failure {
            None | Some(FetchError::Absent(_)) => {
                self.was_authenticated = true;
                self.backoff = Backoff::default();
                *self.account.refused.lock() = Backoff::default();
                // A fetch that was under way when the host asked for a pause does not end it.
                self.account.throttled.lock().failures = 0;
            }
            Some(error @ FetchError::Login(_)) => {
                self.was_authenticated = false;
                self.backoff.fail(error, None);
                self.account.refused.lock().fail(error, None);
            }
            Some(error @ (FetchError::Forbidden(_) | FetchError::TooLarge { .. })) => {
                self.backoff.fail(error, None);
            }
            Some(error @ FetchError::Throttled { retry_after, .. }) => {
                self.account.throttled.lock().fail(error, *retry_after);
            }
            Some(FetchError::Paused(_) | FetchError::Git(_) | FetchError::Outage(_)) => {}
        }
    }
}

#[derive(Debug, Default)]
struct Backoff {
    failures: usize,
    until: Option<Instant>,
    cause: String,
}

impl Backoff {
    fn is_paused(&self) -> bool {
        self.until.is_some_and(|until| Instant::now() < until)
    }

    fn check(&self) -> Result<(), FetchError> {
        if self.is_paused() { Err(FetchError::Paused(self.cause.clone())) } else { Ok(()) }
    }

    /// Fetches that fail together count as one.
    fn fail(&mut self, error: &FetchError, retry_after: Option<Duration>) {
        if !self.is_paused() {
            self.cause = error.to_string();
            self.pause(retry_after);
        }
    }

    fn pause(&mut self, retry_after: Option<Duration>) {
        let own = Duration::from_secs(PAUSES[self.failures.min(PAUSES.len() - 1)]);
        let pause = retry_after.map_or(own, |asked| asked.min(MAX_RETRY_AFTER));
        self.until = Some(Instant::now() + pause);
        self.failures += 1;
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;
    use tokio::time::advance;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn throttle(user: &str) -> Throttle {
        Throttle::new(AccountId { username: Some(user.into()), ..AccountId::default() })
    }

    #[tokio::test(start_paused = true)]
    async fn a_wrong_password_is_tried_ever_more_rarely_however_many_repositories_use_it() {
        let mut throttles: Vec<_> = (0..10).map(|_| throttle("wrong")).collect();
        let mut tries = Vec::new();
        for second in 0..2400 {
            for throttle in &mut throttles {
                if throttle.admit().await.is_ok() {
                    tries.push(second);
                    throttle.record(Some(&FetchError::Login("no".into())));
                }
            }
            advance(SECOND).await;
        }
        assert_eq!(tries, [0, 5, 25, 105, 425, 1325, 2225]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_for_one_repository_does_not_stop_those_that_work() {
        let [mut good, mut bad, new] = ["scoped"; 3].map(throttle);
        good.record(None);
        bad.record(Some(&FetchError::Login("no".into())));
        assert!(good.admit().await.is_ok() && new.admit().await.is_err());
        good.record(None);
        assert!(new.admit().await.is_ok() && bad.admit().await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_pauses_the_whole_account_for_up_to_an_hour() {
        let [mut first, mut second, stranger] = ["busy", "busy", "stranger"].map(throttle);
        for (asked, pause) in [(90, 90), (u64::MAX, 3600)] {
            let retry_after = Some(Duration::from_secs(asked));
            let status = StatusCode::TOO_MANY_REQUESTS;
            first.record(Some(&FetchError::Throttled { status, retry_after }));
            second.record(None);
            advance(SECOND * (pause - 1)).await;
            assert!(second.admit().await.is_err() && stranger.admit().await.is_ok());
            advance(SECOND).await;
            assert!(second.admit().await.is_ok());
        }
    }
}
