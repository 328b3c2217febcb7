//! The handles that a `Muster` shares by name.

use muster_sdk::{
    Muster,
    breaker::{Breaker, Outcome, State},
    bulkhead::Bulkhead,
    config::MemorySource,
    rate_limit::Rate,
    retry::Retry,
};

use crate::{breaker::record, live_config};

async fn muster(yaml: &str) -> (Muster, MemorySource) {
    let (config, source) = live_config(yaml).await;
    (Muster::builder("orders").config(config).without_discovery().connect().await.unwrap(), source)
}

#[tokio::test]
async fn a_name_has_one_handle_which_follows_the_configuration() {
    let yaml = "muster: { bulkhead.db.max-concurrent: 2, rate-limit.mail.rate: 1/day, retry.saving.attempts: 1 }";
    let (muster, _) = muster(yaml).await;

    record(
        &muster.breaker_with(Breaker::builder("ranking").min_calls(1)).unwrap(),
        Outcome::Failure,
        1,
    );
    assert_eq!(muster.breaker("ranking").state(), State::Open);
    assert_eq!(muster.breakers().list().iter().map(Breaker::name).collect::<Vec<_>>(), ["ranking"]);

    let _permit = muster
        .bulkhead_with(Bulkhead::builder("db").max_concurrent(9))
        .unwrap()
        .try_acquire()
        .unwrap();
    assert_eq!((muster.bulkhead("db").max_concurrent(), muster.bulkhead("db").in_flight()), (2, 1));
    assert_eq!(muster.blocking_pool("resize").bulkhead().max_concurrent(), 10);

    let mail = || muster.rate_limiter("mail", Rate::per_second(100));
    assert!(mail().try_acquire().is_ok() && mail().try_acquire().is_err());

    assert!(muster.retry_with(Retry::builder("saving").forever().attempts(2)).is_err());
    assert_eq!(
        muster.retry("saving").run_blocking_or(|| Err(()), |gave_up| Ok(gave_up.attempts)),
        Ok(1)
    );
}

#[tokio::test]
async fn a_bad_value_that_is_already_there_leaves_the_defaults_until_it_is_mended() {
    let (muster, source) = muster("muster.bulkhead.db.max-concurrent: many").await;
    let refused = Bulkhead::builder("db").config(muster.config()).build().unwrap_err();
    assert!(refused.to_string().contains("muster.bulkhead.db.max-concurrent"), "{refused}");

    let bulkhead = muster.bulkhead("db");
    assert_eq!(bulkhead.max_concurrent(), 1024);
    source.set("muster.bulkhead.db.max-concurrent: 3").await.unwrap();
    assert_eq!(bulkhead.max_concurrent(), 3);
}

#[tokio::test]
async fn any_name_can_be_configured() {
    for name in ["stock-service", "StockClient#get(long)", "shop.Stock/Get", "a b", "größe"] {
        for key in [name.to_owned(), format!("[{name}]")] {
            let (muster, _) =
                muster(&format!("muster.breaker: {{ '{key}': {{ mode: forced-open }} }}")).await;
            assert_eq!(muster.breaker(name).state(), State::ForcedOpen, "{key}");
            assert_eq!(muster.breaker("other").state(), State::Closed, "{key}");
        }
    }
}
