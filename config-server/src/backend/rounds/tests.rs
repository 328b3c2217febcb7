//! The rules, on a store in memory and with the clock paused.

use futures_util::future::join_all;

use super::*;
use crate::{backend::Outcomes, environment::PropertySource, selector::Selector};

#[derive(Default)]
struct Fake(Mutex<Behaviour>, Option<Duration>);

#[derive(Default)]
struct Behaviour {
    value: u32,
    delay: Duration,
    trouble: Option<Trouble>,
    reads: usize,
    checks: usize,
    has_revisions: bool,
}

impl Fake {
    async fn answer(&self) -> Result<u32, Trouble> {
        let value = self.0.lock().value;
        let delay = self.0.lock().delay;
        sleep(delay).await;
        self.0.lock().trouble.clone().map_or(Ok(value), Err)
    }
}

impl Backend for Fake {
    type Key = &'static str;
    type Entry = u32;
    type Session = ();

    fn location(&self) -> &str {
        "the fake"
    }

    fn refresh_rate(&self) -> Option<Duration> {
        self.1
    }

    fn keys<'a>(&'a self, _: &'a Selector) -> impl Iterator<Item = Self::Key> {
        std::iter::empty()
    }

    fn properties(&self, _: &Self::Key, _: &u32) -> Result<PropertySource, ReadError> {
        unreachable!("rounds do not look into entries")
    }

    async fn read(&self, (): &mut (), keys: &[&Self::Key]) -> Outcomes<u32> {
        self.0.lock().reads += keys.len();
        Ok(vec![Ok(self.answer().await?); keys.len()])
    }

    async fn revision(&self, (): &mut ()) -> Result<Option<String>, Trouble> {
        let behaviour = self.0.lock();
        Ok(behaviour.has_revisions.then(|| behaviour.value.to_string()))
    }

    async fn check(&self, (): &mut ()) -> Result<(), Trouble> {
        self.0.lock().checks += 1;
        self.answer().await.map(drop)
    }
}

struct Store {
    rounds: Arc<Rounds<Fake>>,
    /// Two keys, which stay cached.
    slots: [Arc<Slot<Fake>>; 2],
}

impl Store {
    fn start(refresh_rate: Option<Duration>) -> Self {
        let rounds = Arc::new(Rounds::new(Fake(Mutex::default(), refresh_rate)));
        tokio::spawn(Arc::clone(&rounds).run());
        Self { slots: ["a", "b"].map(|key| rounds.slot(&key)), rounds }
    }

    fn with<T>(&self, change: impl FnOnce(&mut Behaviour) -> T) -> T {
        change(&mut self.rounds.backend.0.lock())
    }

    /// The value of one key or the error's text, and how long that took.
    async fn read(&self, key: usize) -> (Result<u32, String>, Duration) {
        let selector = &Selector::new("a".into(), "b".into(), None).unwrap();
        let (as_of, clock) = (Instant::now(), time::Instant::now());
        let request =
            Request { selector, freshness: Freshness::Latest, as_of, decrypts: true, pins: &[] };
        let entries = self.rounds.read(&self.slots[key..=key], &request).await;
        (entries.map(|entries| *entries[0]).map_err(|error| error.to_string()), clock.elapsed())
    }
}

const AT_ONCE: Duration = Duration::ZERO;

#[tokio::test(start_paused = true)]
async fn readers_share_the_next_round_and_never_one_that_began_before_them() {
    let store = Store::start(None);
    store.read(0).await.0.unwrap();
    store.with(|it| (it.delay, it.reads) = (Duration::from_millis(100), 0));
    let late = async {
        sleep(Duration::from_millis(50)).await;
        store.with(|it| it.value = 1);
        join_all((0..100).map(|_| store.read(0))).await
    };
    let (early, late) = tokio::join!(store.read(0), late);
    assert_eq!(early.0, Ok(0));
    assert!(late.iter().all(|(value, _)| *value == Ok(1)));
    assert_eq!(store.with(|it| it.reads), 2);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_rate_spares_the_store() {
    let store = Store::start(Some(Duration::from_secs(3600)));
    store.read(0).await.0.unwrap();
    store.with(|it| it.value = 1);
    assert_eq!((store.read(0).await.0, store.read(1).await.0), (Ok(0), Ok(1)));
}

#[tokio::test(start_paused = true)]
async fn a_revision_spares_the_store_and_hides_no_write() {
    let store = Store::start(None);
    store.with(|it| it.has_revisions = true);
    for value in 0..3 {
        store.with(|it| it.value = value);
        for read in 0..50 {
            assert_eq!(store.read(read % 2).await.0, Ok(value));
        }
    }
    // Six, unless the machine stalls for longer than a revision lives.
    assert!(store.with(|it| it.reads) < 75);
}

#[tokio::test(start_paused = true)]
async fn an_unhurried_read_takes_what_others_have_read() {
    let store = Store::start(None);
    store.read(0).await.0.unwrap();
    store.with(|it| it.value = 1);
    assert_eq!(unhurried(store.read(0)).await.0, Ok(0));
    assert_eq!((store.read(0).await.0, unhurried(store.read(0)).await.0), (Ok(1), Ok(1)));
}

#[tokio::test(start_paused = true)]
async fn an_outage_serves_last_answers_and_ends_by_itself() {
    let store = Store::start(None);
    store.read(0).await.0.unwrap();
    store.with(|it| (it.value, it.trouble) = (1, Some(Trouble::Outage("sealed".into()))));
    assert_eq!(store.read(0).await, (Ok(0), AT_ONCE));
    assert_eq!(store.read(1).await, (Err("cannot read the fake: sealed".into()), AT_ONCE));
    assert_eq!(store.rounds.status().trouble.as_deref(), Some("sealed"));
    assert!(store.rounds.readiness().is_ok());

    store.with(|it| it.trouble = None);
    sleep(RETRY * 2).await;
    assert_eq!(store.rounds.status().trouble, None);
    assert_eq!(store.read(0).await.0, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn only_the_first_reader_waits_for_a_slow_store() {
    let store = Store::start(None);
    store.read(0).await.0.unwrap();
    let delay = Duration::from_secs(4);
    store.with(|it| (it.value, it.delay) = (1, delay));
    assert_eq!(store.read(0).await, (Ok(0), WAIT));
    assert_eq!(store.read(0).await, (Ok(0), AT_ONCE));
    assert_eq!(store.read(1).await.0, Ok(1));
    assert_eq!(store.read(0).await, (Ok(1), AT_ONCE));
    assert_eq!(store.rounds.status().trouble.as_deref(), Some(SLOW));

    store.with(|it| it.delay = AT_ONCE);
    sleep(delay * 2).await;
    assert_eq!(store.rounds.status().trouble, None);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_ends_every_last_answer_and_is_retried_ever_more_seldom() {
    let store = Store::start(None);
    assert_eq!((store.read(0).await.0, store.read(1).await.0), (Ok(0), Ok(0)));
    store.with(|it| (it.checks, it.trouble) = (0, Some(Trouble::Refusal("revoked".into()))));
    assert!(store.read(0).await.0.unwrap_err().ends_with("revoked"));
    assert!(store.rounds.status().is_refusal && store.rounds.readiness().is_err());
    sleep(Duration::from_secs(100)).await;
    // After 1, 3, 7, 15, 31, 63 and 95 s.
    assert_eq!(store.with(|it| it.checks), 7);

    store.with(|it| it.trouble = Some(Trouble::Outage("down".into())));
    sleep(LONGEST_PAUSE).await;
    assert!(store.read(1).await.0.unwrap_err().ends_with("down"));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_nobody_reads_is_checked() {
    let store = Store::start(None);
    assert!(store.rounds.readiness().is_err());
    sleep(RETRY).await;
    assert!(store.rounds.readiness().is_ok());
    store.with(|it| it.trouble = Some(Trouble::Outage("down".into())));
    sleep(IDLE_CHECK).await;
    assert_eq!(store.rounds.status().trouble.as_deref(), Some("down"));
}
