use anyhow::{Result, ensure};
use axum::{Router, routing::post};
use muster_harness::{Proxy, free_port};
use serde_json::Value;
use tokio::net::TcpListener;

use crate::support::{Up, instance, muster};

#[tokio::test]
async fn a_tail_prints_what_is_published_once_and_exactly() -> Result<()> {
    let up = Up::start().await?;
    let app = TcpListener::bind("127.0.0.1:0").await?;
    up.register(instance("shop", "a", app.local_addr()?.port().into())).await?;
    let routes = Router::new().route("/actuator/refresh", post(async || "[]"));
    tokio::spawn(axum::serve(app, routes).into_future());
    let mut for_scripts = up.muster("events tail shop.* --json -n 2").spawn()?;
    let for_people = up.muster("events tail shop.* muster.refresh").spawn()?;
    tokio::try_join!(for_scripts.logged("Listening."), for_people.logged("Listening."))?;

    let data = "{\r\n\t\"price\": 1.10,\r\n\t\"id\": 123456789012345678901234567890\r\n}\r\n";
    let nodes = format!("http://127.0.0.1:{},{}", free_port()?, up.server.url());
    let publish = muster("events publish shop.sold - --service shop --subject hat --registry");
    let receipt = publish.arg(nodes).input(data).json(0).await?;
    assert_eq!(receipt["subscribers"], 2);
    up.muster("events publish till.opened").out().await?;
    up.muster("events publish shop.closed").arg("\"\u{9b}2J\"").out().await?;

    ensure!(for_scripts.exited().await?.success());
    let log = for_scripts.log();
    let lines: Vec<_> = log.lines().skip(1).collect();
    let [sold, closed] = lines[..] else { panic!("{log}") };
    assert!(sold.contains("1.10") && sold.contains("123456789012345678901234567890"), "{sold}");
    assert_eq!(serde_json::from_str::<Value>(sold)?["id"], receipt["id"]);
    assert_eq!(serde_json::from_str::<Value>(closed)?["data"], "\u{9b}2J");
    assert!(for_people.logged("shop.sold  about hat").await?.contains("to shop"));
    for_people.logged(r#""\u{9b}2J""#).await?;

    assert!(up.muster("refresh shop a").out().await?.contains("CURRENT"));
    assert!(for_people.logged("muster.refresh").await?.ends_with("to shop  instance a"));
    assert!(up.muster("refresh --all").json(0).await?["subscribers"].as_u64() >= Some(1));
    Ok(())
}

#[tokio::test]
async fn a_mistake_sends_nothing() -> Result<()> {
    let up = Up::start().await?;
    up.muster("events publish shop.sold {id:7}").fails(2, &["not JSON"]).await?;
    up.muster("events publish shop.sold --service absent").fails(66, &["absent"]).await?;
    up.muster("events publish shop.sold --service").arg("").fails(2, &["empty"]).await?;
    let large = format!("\"{}\"", "x".repeat(300_000));
    up.muster("events publish shop.sold -").input(large).fails(2, &[]).await?;
    up.muster("refresh").fails(2, &["SERVICE"]).await?;
    up.muster("refresh").arg("").fails(2, &["empty"]).await?;
    up.muster("refresh absent").fails(66, &["`muster instances`"]).await.map(drop)
}

#[tokio::test]
async fn a_tail_that_was_cut_off_says_so_and_goes_on() -> Result<()> {
    let up = Up::start().await?;
    let proxy = Proxy::to(up.server.addr()).await?;
    let tail = muster("events tail --json --registry").arg(proxy.url()).spawn()?;
    tail.logged("Listening.").await?;
    proxy.cut();
    tail.logged(r#"{"gap":{"missed":null"#).await?;
    proxy.heal();
    tail.logged("Reconnected").await?;
    up.muster("events publish shop.sold").out().await?;
    tail.logged("shop.sold").await.map(drop)
}
