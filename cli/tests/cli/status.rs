use std::time::Duration;

use anyhow::{Result, ensure};
use muster_harness::{Proxy, eventually, free_port};
use muster_proto::registry::{Instance, RegisterRequest, Status, registry_client::RegistryClient};

use crate::support::{Up, instance, muster, rows};

#[tokio::test]
async fn a_service_that_dies_after_a_deploy_is_named_with_it_until_it_is_forgotten() -> Result<()> {
    let up = Up::start().await?;
    assert!(up.muster("status").out().await?.starts_with("No problems."));
    up.register(Instance { version: "1.0".into(), ..instance("shop", "a", 7001) }).await?;
    let proxy = Proxy::to(up.server.addr()).await?;
    let follower = muster("journal SHOP --follow --registry").arg(proxy.url()).spawn()?;
    follower.logged("Instance a of shop came up").await?;
    up.muster("forget shop").fails(2, &["still has an instance"]).await?;

    proxy.cut();
    follower.logged("Reconnecting").await?;
    up.muster("weight shop a 3").out().await?;
    let instance = Some(Instance { version: "2.0".into(), ..instance("shop", "a", 7001) });
    let mut request = RegisterRequest { instance, ..Default::default() };
    RegistryClient::new(up.link()?).register(request.clone()).await?;
    proxy.heal();
    follower.logged("shop began to run version 2.0, after 1.0").await?;
    follower.logged("Edited shop/a: set the weight to 3 (by anonymous)").await?;
    assert_eq!(follower.log().matches("came up").count(), 1);

    request.lease = Duration::from_secs(1).try_into().ok();
    RegistryClient::new(up.link()?).register(request).await?;
    let status =
        eventually("a problem", async || Ok(up.muster("status").exits(1).await?.out)).await?;
    for text in
        ["CRITICAL  shop has no instance", "service_down/shop, since", "version 2.0", "weight to 3"]
    {
        assert!(status.contains(text), "{status}");
    }
    assert_eq!(up.muster("status").json(1).await?["problems"][0]["service"], "shop");
    assert!(rows(&up.muster("services").out().await?).contains(&"shop 0 0".into()));

    up.muster("forget Shop").out().await?;
    assert!(!up.muster("services").out().await?.contains("shop"));
    eventually("no problem", async || up.muster("status").out().await).await?;
    up.muster("forget shop").fails(66, &["no service called shop"]).await?;
    let edits = up.muster("journal --kind EDIT --since 1h").out().await?;
    ensure!(
        edits.lines().count() == 2 && edits.ends_with("Forgot the service shop (by anonymous)\n"),
        "{edits}"
    );
    assert_eq!(
        up.muster("journal shop --kind deploy -n 1").json(0).await?["attributes"]["version"],
        "2.0"
    );
    assert_eq!(up.muster("journal --until 2020-01-01T01:00:00+01:00").out().await?, "");
    up.muster("journal --since yesterday").fails(2, &["such as 2h"]).await.map(drop)
}

#[tokio::test]
async fn with_no_registry_nothing_is_called_well() -> Result<()> {
    let nowhere = format!("http://127.0.0.1:{}", free_port()?);
    muster("status --registry").arg(nowhere).fails(69, &["cannot reach"]).await.map(drop)
}

#[tokio::test]
async fn an_instance_that_is_down_and_taken_out_shows_both() -> Result<()> {
    let up = Up::start().await?;
    up.register(Instance { status: Status::Down.into(), ..instance("shop", "a", 7001) }).await?;
    let shown = up.muster("disable shop a").out().await?;
    assert!(shown.contains("DOWN, weight 1 (edited: status; set to OUT_OF_SERVICE)"), "{shown}");
    Ok(())
}
