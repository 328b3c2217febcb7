use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use muster_harness::eventually;
use muster_net::{Dialer, Link};
use muster_proto::turbine::{
    CommandReport, Counts, ReportRequest, Reporter, turbine_client::TurbineClient,
};
use muster_sdk::{
    Muster,
    breaker::{Mode, Outcome},
};

use crate::support::{Run, Up, instance, muster, printed_url, rows};

#[tokio::test]
async fn shows_what_applications_report_and_exits_by_what_is_open() -> Result<()> {
    let up = Up::start().await?;
    let application = async |id: &str| {
        let builder = Muster::builder("shop").instance_id(id).registry(up.server.url());
        builder.without_config_server().connect().await
    };
    let (well, unwell) = (application("well").await?, application("unwell").await?);
    let breakers = [well.breaker("stock"), unwell.breaker("stock"), well.breaker("mail")];
    let shows = async |words: &str, status: i32, ends: &[&str]| {
        eventually(words, async || {
            let table = rows(&up.muster(words).exits(status).await?.out);
            let all_match = table[1..].iter().zip(ends).all(|(row, end)| row.ends_with(end));
            ensure!(table.len() == ends.len() + 1 && all_match, "{table:#?}");
            Ok(table)
        })
        .await
    };
    for breaker in &breakers {
        let permit = breaker.try_acquire()?;
        tokio::time::sleep(Duration::from_millis(2)).await;
        permit.finish(Outcome::Success);
    }
    // The two applications report in their own time.
    let table = eventually("both reports to be merged", async || {
        let table = shows("breakers shop", 0, &[" CLOSED", " CLOSED"]).await?;
        ensure!(table[2].starts_with("shop stock 2 "), "{table:#?}");
        Ok(table)
    });
    assert!(table.await?[1].starts_with("shop mail 1 "));
    shows("breakers --open", 0, &[]).await?;

    breakers[1].set_mode(Mode::ForcedOpen);
    shows("breakers --open", 1, &["1 FORCED_OPEN, 1 CLOSED"]).await?;
    let each = ["FORCED_OPEN LIVE", " CLOSED LIVE"];
    assert!(
        shows("breakers shop stock --instances", 0, &each).await?[1].starts_with("shop unwell")
    );

    let turbine = up.muster("instances muster-turbine").json(0).await?[0]["address"].take();
    let direct = muster("breakers shop stock --turbine").arg(turbine.as_str().unwrap_or_default());
    let stock = direct.json(0).await?[0].take();
    assert!(stock["forced_open"] == 1 && stock["p99_ms"][0].as_f64() >= Some(1.0), "{stock}");
    up.muster("breakers absent").fails(66, &["the service `absent`"]).await?;
    up.muster("breakers shop absent").fails(66, &["the breaker `absent`"]).await.map(drop)
}

#[tokio::test]
async fn calls_with_no_breaker_are_not_shown_as_closed_here_or_on_the_dashboard() -> Result<()> {
    let up = Up::start().await?;
    let command = CommandReport {
        name: "bank".into(),
        callee: "bank".into(),
        counts: Some(Counts { success: 50, ..Counts::default() }),
        window_ms: 10_000,
        ..CommandReport::default()
    };
    let reporter =
        Reporter { service: "shop".into(), instance_id: "a".into(), process_id: "a".into() };
    let request =
        ReportRequest { reporter: Some(reporter), commands: vec![command], ..Default::default() };
    let requests = stream::repeat(request).then(async |request| {
        tokio::time::sleep(Duration::from_millis(200)).await;
        request
    });
    let link = Link::new(printed_url(&up.server, "turbine").await?.parse()?, Dialer::default());
    let _reporting = TurbineClient::new(link).report(requests).await?;
    eventually("the calls", async || {
        let table = rows(&up.muster("breakers shop").out().await?);
        ensure!(
            table.last().is_some_and(|row| row.ends_with(" 5.0 0.0% - - NO_BREAKER")),
            "{table:?}"
        );
        Ok(())
    })
    .await?;
    up.dashboard_shows("/breakers", &["No breaker<"]).await?;
    up.dashboard_shows("/map", &["No breaker<", "5.0/s"]).await
}

#[tokio::test]
async fn credentials_go_only_to_an_aggregator_that_a_named_user_registered() -> Result<()> {
    let as_ann = |run: Run| run.env("MUSTER_USER", "ann").env("MUSTER_PASSWORD", "hush");
    let guarded =
        Up::start_with(|launch| launch.env("MUSTER_USER", "ann").env("MUSTER_PASSWORD", "hush"));
    let (guarded, open) = tokio::try_join!(guarded, Up::start())?;
    eventually("its own aggregator", async || as_ann(guarded.muster("breakers")).out().await)
        .await?;

    // A stranger lists that aggregator in a registry that lets everyone in, and takes that one's own out.
    let only_aggregator = async |up: &Up| {
        let listed = async || as_ann(up.muster("instances muster-turbine")).json(0).await;
        let listed = eventually("an aggregator", listed).await?;
        Ok::<_, anyhow::Error>(listed[0]["address"].as_str().unwrap_or_default().to_owned())
    };
    open.muster("disable muster-turbine").arg(only_aggregator(&open).await?).out().await?;
    let address: SocketAddr = only_aggregator(&guarded).await?.parse()?;
    open.register(instance("muster-turbine", "stranger", address.port().into())).await?;
    as_ann(open.muster("breakers")).fails(77, &["--turbine"]).await?;
    as_ann(open.muster("breakers --turbine")).arg(address.to_string()).out().await.map(drop)
}
