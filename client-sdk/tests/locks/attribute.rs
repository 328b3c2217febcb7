use std::{
    collections::{HashMap, HashSet},
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use muster_sdk::{
    lock,
    locks::{LockError, Locks, Loss},
    retry,
    retry::Retry,
};
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

const SECOND: Duration = Duration::from_secs(1);

struct Order {
    cart: (u64, u64),
}

struct Shop {
    locks: Locks,
    saving: Retry,
    tenant: &'static str,
    runs: AtomicUsize,
}

impl Shop {
    fn new() -> Self {
        let saving = Retry::builder("saving").build().unwrap();
        Self { locks: Locks::in_memory(), saving, tenant: "eu", runs: AtomicUsize::new(0) }
    }

    async fn work(&self, time: Duration) -> usize {
        sleep(time).await;
        self.runs.fetch_add(1, Relaxed) + 1
    }

    #[lock(self.locks, key = "{{{self.tenant}}}:cart:{order.cart.1:03}")]
    async fn place(&self, order: Order) -> Result<u64, Status> {
        self.work(SECOND).await;
        Ok(order.cart.0)
    }

    #[lock(self.locks, key = name, wait = "forever", lease = SECOND)]
    async fn queue(&self, name: String) -> anyhow::Result<String> {
        self.work(60 * SECOND).await;
        Ok(name)
    }

    #[lock(self.locks, key = "report", wait = "1500ms", fixed_lease = "5s")]
    async fn report(&self, time: Duration) -> Result<usize, LockError> {
        Ok(self.work(time).await)
    }

    #[lock(self.locks)]
    async fn price(&self, _item: &str, _sizes: HashMap<String, u8>) -> Result<usize, LockError> {
        Ok(self.work(SECOND).await)
    }

    #[lock(self.locks)]
    async fn by_pair(&self, _stock: HashMap<(u8, u8), u8>) -> Result<usize, LockError> {
        Ok(self.work(SECOND).await)
    }

    #[retry(self.saving)]
    #[lock(self.locks, key = "report")]
    async fn insist(&self) -> Result<usize, LockError> {
        Ok(self.work(SECOND).await)
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_a_held_lock_fails_the_call_at_once_and_the_body_never_runs() {
    let (shop, started) = (Shop::new(), Instant::now());
    let held = shop.locks.try_acquire("{eu}:cart:007").await.unwrap();
    assert_eq!(shop.place(Order { cart: (1, 7) }).await.unwrap_err().code(), Code::Aborted);
    assert_eq!((shop.runs.load(Relaxed), started.elapsed()), (0, Duration::ZERO));
    assert_eq!(shop.place(Order { cart: (2, 8) }).await.unwrap(), 2);
    drop(held);
    assert_eq!(shop.place(Order { cart: (1, 7) }).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn calls_wait_as_long_as_they_are_told_to() {
    let (shop, started) = (Shop::new(), Instant::now());
    tokio::try_join!(shop.queue("a".into()), shop.queue("a".into())).unwrap();
    assert_eq!(started.elapsed(), 120 * SECOND);
    let reports = tokio::join!(shop.report(SECOND), shop.report(SECOND), shop.report(SECOND));
    assert!(matches!(reports, (Ok(3), Ok(4), Err(LockError::Held { .. }))), "{reports:?}");
}

#[tokio::test(start_paused = true)]
async fn the_body_is_dropped_when_the_lock_is_lost() {
    let shop = Shop::new();
    let outcome = shop.report(6 * SECOND).await;
    assert!(matches!(outcome, Err(LockError::Lost { loss: Loss::Expired, .. })));
    sleep(60 * SECOND).await;
    assert_eq!(shop.runs.load(Relaxed), 0);
}

#[tokio::test(start_paused = true)]
async fn without_a_key_the_name_is_a_digest_of_the_function_and_its_arguments() {
    let shop = Shop::new();
    // printf '%s' 'locks::attribute::Shop::price["hat",{"a":1,"b":2,"c":3}]' | md5sum
    let _held = shop.locks.try_acquire("9a05f674ff6ab93bc5521cd82e718f29").await.unwrap();
    let sizes = || HashMap::from([("c".into(), 3), ("a".into(), 1), ("b".into(), 2)]);
    for _ in 0..20 {
        assert!(matches!(shop.price("hat", sizes()).await, Err(LockError::Held { .. })));
    }
    assert_eq!(shop.price("cap", sizes()).await.unwrap(), 1);

    let error = shop.by_pair(HashMap::from([((1, 2), 3)])).await.unwrap_err();
    assert!(error.to_string().ends_with("give #[lock] a `key`"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn equal_hash_sets_give_one_name_at_any_depth_and_a_list_keeps_its_order() {
    #[derive(serde::Serialize)]
    enum Move {
        Carts { from: Vec<u8>, by_shop: HashMap<u8, Option<(u8, HashSet<u8>)>> },
    }

    #[lock(LOCKS)]
    async fn transfer(_moves: &[Move]) -> Result<(), LockError> {
        sleep(SECOND).await;
        Ok(())
    }

    static LOCKS: LazyLock<Locks> = LazyLock::new(Locks::in_memory);
    let call = async |from: [u8; 2]| {
        let by_shop = HashMap::from([(1, Some((2, (0..50).collect())))]);
        transfer(&[Move::Carts { from: from.into(), by_shop }]).await
    };
    let outcomes = tokio::join!(biased; call([1, 2]), call([1, 2]), call([2, 1]));
    assert!(matches!(outcomes, (Ok(()), Err(LockError::Held { .. }), Ok(()))), "{outcomes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_retry_above_the_lock_asks_for_it_again() {
    let shop = Shop::new();
    let held = shop.locks.try_acquire("report").await.unwrap();
    let (outcome, ()) = tokio::join!(shop.insist(), async {
        sleep(Duration::from_millis(1)).await;
        drop(held);
    });
    assert_eq!(outcome.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_free_function_takes_a_static_handle_and_can_be_spawned() {
    static LOCKS: LazyLock<Locks> = LazyLock::new(Locks::in_memory);

    #[lock(LOCKS)]
    async fn sum(mut total: u8, (a, b): (u8, u8)) -> Result<u8, LockError> {
        total += a + b;
        Ok(total)
    }

    assert_eq!(tokio::spawn(sum(1, (2, 3))).await.unwrap().unwrap(), 6);
}
