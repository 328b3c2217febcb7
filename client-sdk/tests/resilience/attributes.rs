use std::{
    fmt::Display,
    num::ParseIntError,
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use muster_sdk::{
    breaker,
    breaker::{Breaker, Failure, State},
    context::Context,
    retry,
    retry::{Backoff, Exhausted, Retry},
};

static THRICE: LazyLock<Retry> =
    LazyLock::new(|| Retry::builder("thrice").backoff(Backoff::none()).build().unwrap());

#[derive(Debug, thiserror::Error)]
enum RankError {
    #[error("not a number")]
    BadInput(#[from] ParseIntError),
    #[error("down")]
    Down,
    #[error(transparent)]
    Breaker(#[from] Failure),
}

impl RankError {
    fn is_transient(&self) -> bool {
        matches!(self, Self::Down)
    }
}

struct App {
    ranking: Breaker,
    calls: AtomicU32,
}

impl App {
    fn new() -> Self {
        Self {
            ranking: Breaker::builder("ranking").min_calls(2).build().unwrap(),
            calls: AtomicU32::new(0),
        }
    }

    fn rank(&self, user: &str) -> Result<String, RankError> {
        self.calls.fetch_add(1, Relaxed);
        user.parse::<u32>()?;
        Err(RankError::Down)
    }

    #[breaker(self.ranking, fallback = Self::popular, when = RankError::is_transient)]
    async fn suggest(&self, user: &str, mut shelf: String) -> Result<String, RankError> {
        shelf.push_str(" for you");
        self.rank(user)
    }

    async fn popular(
        &self,
        user: &str,
        shelf: String,
        why: Failure<RankError>,
    ) -> Result<String, RankError> {
        Ok(format!("{shelf}, {user}: {why}"))
    }

    #[breaker(self.ranking)]
    async fn count_into(&mut self, out: &mut u32) -> Result<String, RankError> {
        *self.calls.get_mut() += 1;
        *out += 1;
        Err(RankError::Down)
    }

    #[retry(THRICE, recover = Self::give_up, when = RankError::is_transient)]
    async fn persist(&self, user: &str) -> Result<String, RankError> {
        self.rank(user)
    }

    async fn give_up(&self, user: &str, why: Exhausted<RankError>) -> Result<String, RankError> {
        Ok(format!("{user}: {} after {}", why.error, why.attempts))
    }

    #[retry(THRICE)]
    #[breaker(self.ranking)]
    async fn breaker_inside(&self) -> Result<String, RankError> {
        self.rank("7")
    }

    #[breaker(self.ranking)]
    #[retry(THRICE)]
    async fn breaker_outside(&self) -> Result<String, RankError> {
        self.rank("7")
    }
}

#[retry(THRICE)]
async fn third_time<T: Display + Clone>(
    mut seen: Vec<T>,
    (left, right): (T, T),
    _: u8,
) -> anyhow::Result<impl Display> {
    seen.extend([left, right]);
    anyhow::ensure!(Context::current().attempt() == Some(3), "not yet");
    Ok(seen.len())
}

#[breaker(handle)]
async fn through(handle: &Breaker, text: String) -> anyhow::Result<u32> {
    Ok(text.parse()?)
}

#[tokio::test]
async fn the_fallback_gets_the_original_arguments_and_the_reason() {
    let task = tokio::spawn(async {
        let app = App::new();
        assert!(matches!(app.suggest("x", "new".into()).await, Err(RankError::BadInput(_))));
        for expected in
            ["new, 7: down", "new, 7: down", "new, 7: circuit breaker `ranking` is open"]
        {
            assert_eq!(app.suggest("7", "new".into()).await.unwrap(), expected);
        }
        app.calls.into_inner()
    });
    assert_eq!(task.await.unwrap(), 3);
}

#[tokio::test]
async fn without_a_fallback_the_refusal_becomes_the_functions_error() {
    let (mut app, mut ran) = (App::new(), 0);
    for _ in 0..2 {
        assert!(matches!(app.count_into(&mut ran).await, Err(RankError::Down)));
    }
    assert!(matches!(app.count_into(&mut ran).await, Err(RankError::Breaker(Failure::Open(_)))));
    assert_eq!(ran, 2);
    assert!(through(&app.ranking, "7".into()).await.unwrap_err().is::<Failure>());
}

#[tokio::test]
async fn recovery_follows_the_last_attempt() {
    let task = tokio::spawn(async {
        let app = App::new();
        [app.persist("7").await.unwrap(), app.persist("x").await.unwrap()]
    });
    assert_eq!(task.await.unwrap(), ["7: down after 3", "x: not a number after 1"]);
}

#[tokio::test]
async fn each_attempt_gets_its_own_arguments() {
    assert_eq!(third_time(vec!['a'], ('b', 'c'), 0).await.unwrap().to_string(), "3");
}

#[tokio::test]
async fn the_top_attribute_is_the_outermost() {
    let app = App::new();
    assert!(matches!(app.breaker_inside().await, Err(RankError::Breaker(_))));
    assert_eq!((app.ranking.state(), app.calls.into_inner()), (State::Open, 2));

    let app = App::new();
    assert!(matches!(app.breaker_outside().await, Err(RankError::Down)));
    assert_eq!((app.ranking.state(), app.calls.into_inner()), (State::Closed, 3));
}
