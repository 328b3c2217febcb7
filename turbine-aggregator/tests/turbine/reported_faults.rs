//! What Turbine's users have reported against it.

use anyhow::Result;
use futures_util::future::try_join_all;
use muster_proto::turbine::Percentile;
use serde_json::json;

use crate::support::{App, Reporting, Turbine, record, report};

async fn reading(apps: &[App]) -> Result<Turbine> {
    let sources = apps.iter().map(|app| json!({ "service": "shop", "url": app.url() }));
    Turbine::start(json!({ "sources": sources.collect::<Vec<_>>() })).await
}

#[tokio::test]
async fn two_instances_show_their_whole_throughput() -> Result<()> {
    let pool = json!({
        "type": "HystrixThreadPool",
        "name": "workers",
        "rollingCountThreadsExecuted": 500,
        "propertyValue_metricsRollingStatisticalWindowInMilliseconds": 10_000,
    });
    let records = [record("pay", 500, 10), pool];
    let apps = [App::hystrix(&records).await?, App::hystrix(&records).await?];
    let turbine = reading(&apps).await?;
    assert_eq!(turbine.successes("pay", 1000).await?.rate, 100.0);

    // The dashboard divides a command's count by its window, and a pool's by its window over the number of hosts.
    let round = turbine.stream("").await?.round().await?;
    let window = "propertyValue_metricsRollingStatisticalWindowInMilliseconds";
    let (pay, workers) = (&round["pay"], &round["workers"]);
    assert_eq!([&pay["requestCount"], &pay[window], &pay["reportingHosts"]], [1000, 10_000, 2]);
    assert_eq!(
        [&workers["rollingCountThreadsExecuted"], &workers[window], &workers["reportingHosts"]],
        [1000, 20_000, 2]
    );
    Ok(())
}

#[tokio::test]
async fn percentiles_are_those_of_all_calls_and_not_an_average_of_hosts() -> Result<()> {
    let turbine = Turbine::start(json!({})).await?;
    let _busy =
        Reporting::open(turbine.client(), ("shop", "a"), vec![report("pay", 9900, 10)]).await?;
    let _slow =
        Reporting::open(turbine.client(), ("shop", "b"), vec![report("pay", 100, 1000)]).await?;
    let latency = turbine.successes("pay", 10_000).await?.latency.unwrap();
    let exactly = |value| Some(Percentile { value, low: value, high: value });
    assert_eq!([latency.p50, latency.p99, latency.p99_5], [10.0, 10.0, 1000.0].map(exactly));
    assert_eq!(latency.mean_ms, 19.9);
    Ok(())
}

#[tokio::test]
async fn percentiles_from_hystrix_are_a_range_with_an_estimate_that_weighs_the_hosts() -> Result<()>
{
    let busy = App::hystrix(&[record("pay", 9900, 10)]).await?;
    let apps = [busy, App::hystrix(&[record("pay", 100, 1000)]).await?];
    let turbine = reading(&apps).await?;
    let latency = turbine.successes("pay", 10_000).await?.latency.unwrap();
    let between = |value| Some(Percentile { value, low: 10.0, high: 1000.0 });
    assert_eq!([latency.p50, latency.p99_5], [10.0, 1000.0].map(between));

    // The dashboard divides each by the number of hosts.
    let shown = &turbine.stream("").await?.round().await?["pay"]["latencyExecute"];
    assert_eq!([&shown["50"], &shown["99.5"]], [2 * 10, 2 * 1000]);
    Ok(())
}

#[tokio::test]
async fn the_sixth_reader_is_served_and_so_is_the_fiftieth() -> Result<()> {
    let apps = [App::hystrix(&[record("pay", 7, 1)]).await?];
    let turbine = reading(&apps).await?;
    turbine.successes("pay", 7).await?;
    let mut readers = try_join_all((0..50).map(|_| turbine.stream(""))).await?;
    for round in try_join_all(readers.iter_mut().map(|reader| reader.round())).await? {
        assert_eq!(round["pay"]["requestCount"], 7);
    }
    Ok(())
}
