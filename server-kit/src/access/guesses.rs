//! Slows the guessing of passwords, without letting a guesser lock anyone else out.
//!
//! Each name has a token bucket, from which every unproven password takes a token. An empty bucket refuses only the
//! addresses that have recently given a wrong password for that name. So other users behind the guesser's proxy are not
//! affected, and neither is that user at another address.

use std::{
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use http::StatusCode;
use muster_net::client_of;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use crate::HttpError;

/// A full bucket has the tokens of this many milliseconds, which allows for a few typing mistakes.
const BURST_MILLIS: u64 = 2500;
/// How long an address is suspected after its last wrong password.
const SUSPECTED_FOR: Duration = Duration::from_secs(60);
const MAX_SUSPECTS: usize = 65_536;
/// Names are hashed into this many buckets, so that made-up names take no memory. A collision affects only suspects.
const BUCKETS: usize = 1024;

/// The rate at which passwords may be tried.
#[derive(Debug)]
pub struct Guesses {
    millis_per_guess: u64,
    began: Instant,
    hasher: RandomState,
    /// When each bucket will be full again, in milliseconds since `began`.
    full_at: Box<[AtomicU64]>,
    /// When each client last guessed at each name, by the name's hash.
    suspects: Cache<(u64, IpAddr), Instant>,
}

/// The caller must wait before it tries another password: 429 or `RESOURCE_EXHAUSTED`.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("too many wrong passwords for this user came from your address; try again in a moment")]
pub struct TooManyGuesses;

impl Guesses {
    /// Allows this many wrong passwords a second for each name.
    pub fn per_second(guesses: u64) -> Self {
        Self {
            millis_per_guess: 1000 / guesses,
            began: Instant::now(),
            hasher: RandomState::new(),
            full_at: (0..BUCKETS).map(|_| AtomicU64::new(0)).collect(),
            suspects: Cache::with_weighter(1, MAX_SUSPECTS as u64, quick_cache::UnitWeighter),
        }
    }

    /// Counts a password that is about to be checked as a wrong one, until it is [proven](Self::proven). Counting it only
    /// afterwards would let a guesser send any number while the first is being checked.
    pub fn begin(&self, name: &str, address: IpAddr) -> Result<(), TooManyGuesses> {
        let (key, bucket) = self.find(name, address);
        let now = self.now();
        let take = |full_at: u64| {
            self.has_token(full_at, now).then(|| full_at.max(now) + self.millis_per_guess)
        };
        let is_allowed = bucket.fetch_update(Relaxed, Relaxed, take).is_ok() || !self.suspects(key);
        self.suspects.insert(key, Instant::now());
        is_allowed.then_some(()).ok_or(TooManyGuesses)
    }

    /// Records that the password was right, so that the address is no longer suspected.
    pub fn proven(&self, name: &str, address: IpAddr) {
        self.suspects.remove(&self.find(name, address).0);
    }

    /// Applies the limit to a password that is cached as right. Otherwise a guesser could try passwords at full speed,
    /// and recognise the right one as the only one that is not refused.
    pub(super) fn may_answer(&self, name: &str, address: IpAddr) -> Result<(), TooManyGuesses> {
        let (key, bucket) = self.find(name, address);
        let full_at = bucket.load(Relaxed);
        let is_allowed = full_at == 0 || self.has_token(full_at, self.now()) || !self.suspects(key);
        is_allowed.then_some(()).ok_or(TooManyGuesses)
    }

    fn find(&self, name: &str, address: IpAddr) -> ((u64, IpAddr), &AtomicU64) {
        let hash = self.hasher.hash_one(name);
        ((hash, client_of(address)), &self.full_at[hash as usize % BUCKETS])
    }

    fn now(&self) -> u64 {
        self.began.elapsed().as_millis() as u64
    }

    fn has_token(&self, full_at: u64, now: u64) -> bool {
        full_at + self.millis_per_guess <= now + BURST_MILLIS
    }

    fn suspects(&self, key: (u64, IpAddr)) -> bool {
        self.suspects.get(&key).is_some_and(|last_guess| last_guess.elapsed() < SUSPECTED_FOR)
    }
}

impl From<TooManyGuesses> for HttpError {
    fn from(refusal: TooManyGuesses) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, refusal)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    fn host(number: u8) -> IpAddr {
        [127, 0, 0, number].into()
    }

    #[tokio::test(start_paused = true)]
    async fn guessers_share_a_few_tries_a_second_and_hold_up_nobody_else() {
        let guesses = Guesses::per_second(4);
        let allowed = |from| (0..99).filter(|_| guesses.begin("ann", host(from)).is_ok()).count();
        assert_eq!([allowed(1), allowed(2)], [10, 1]);
        advance(Duration::from_secs(1)).await;
        assert_eq!([allowed(2), allowed(1)], [4, 0]);

        assert!(guesses.may_answer("ann", host(1)).is_err(), "not even the right password");
        assert!(guesses.may_answer("ann", host(3)).is_ok());
        assert!(guesses.may_answer("bob", host(1)).is_ok());
        assert!(guesses.begin("ann", host(3)).is_ok());
        guesses.proven("ann", host(3));
        assert!(guesses.may_answer("ann", host(3)).is_ok());

        advance(SUSPECTED_FOR).await;
        assert_eq!(allowed(2), 10);
        assert!(guesses.may_answer("ann", host(1)).is_ok(), "it has stopped guessing");
    }
}
