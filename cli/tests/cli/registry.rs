use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use muster_harness::{Proxy, eventually, free_port};
use muster_proto::registry::{
    CancelRequest, Instance, InstanceKey, RegisterRequest, registry_client::RegistryClient,
};
use muster_sdk::Muster;
use serde_json::{Value, json};

use crate::support::{Up, instance, muster, rows};

#[tokio::test]
async fn lists_and_edits_instances() -> Result<()> {
    let up = Up::start().await?;
    up.register(Instance { zone: "eu".into(), ..instance("Orders", "b", 7002) }).await?;
    up.register(instance("orders", "a", 7001)).await?;

    assert_eq!(
        up.muster("disable ORDERS 127.0.0.1:7002").out().await?,
        "orders b at 127.0.0.1:7002: OUT_OF_SERVICE, weight 1 (edited: status; reports UP)\n"
    );
    assert_eq!(up.muster("weight orders a 5").json(0).await?["weight"], 5);
    assert_eq!(
        up.muster("instances orders").out().await?,
        "SERVICE  ID  ADDRESS         STATUS          WEIGHT  ZONE  VERSION  REMARKS\n\
         orders   a   127.0.0.1:7001  UP              5       -     -        edited: weight\n\
         orders   b   127.0.0.1:7002  OUT_OF_SERVICE  1       eu    -        edited: status; reports UP\n"
    );
    assert!(rows(&up.muster("services").out().await?).contains(&"orders 1 2".into()));
    let services = up.muster("services").json(0).await?;
    let orders = json!({ "name": "orders", "instances": 2, "up": 1 });
    assert!(services.as_array().is_some_and(|all| all.contains(&orders)), "{services}");
    let disabled = up.muster("instances --status OUT_OF_SERVICE").json(0).await?;
    assert_eq!((&disabled[0]["id"], &disabled[1]), (&json!("b"), &Value::Null));

    assert_eq!(up.muster("restore orders b").json(0).await?["status"], "UP");
    assert_eq!(up.muster("weight orders a reset").json(0).await?["edited"], json!([]));

    up.muster("instances ordres").fails(66, &["Did you mean `orders`?"]).await?;
    up.muster("disable ordres a").fails(66, &["Did you mean `orders`?"]).await?;
    up.muster("drain orders c").fails(66, &["`muster instances orders`"]).await?;
    up.muster("weight orders a 0.5").fails(2, &["whole number"]).await?;
    up.register(instance("orders", "twin", 7001)).await?;
    up.muster("disable orders 127.0.0.1:7001").fails(2, &["several"]).await.map(drop)
}

#[tokio::test]
async fn others_text_cannot_steer_the_terminal() -> Result<()> {
    let up = Up::start().await?;
    let version = "\u{1b}[2J\u{9b}31m\u{202e}\nfake row";
    up.register(Instance { version: version.into(), ..instance("shop", "店", 7001) }).await?;
    up.register(instance("shop", "ab", 7002)).await?;
    let table = up.muster("instances shop").out().await?;
    assert!(table.contains(r"\u{1b}[2J\u{9b}31m\u{202e}\nfake row"), "{table}");
    assert!(table.contains("ab  127") && table.contains("店  127"), "{table}");
    let json = up.muster("instances shop --json").out().await?;
    assert!(!json.contains(['\u{1b}', '\u{9b}', '\u{202e}']));
    assert_eq!(serde_json::from_str::<Value>(&json)?[1]["version"], version);
    up.register(instance("shop", "it's; $(id)", 7003)).await?;
    let advice = up.muster("drain shop 127.0.0.1:7003").exits(0).await?.err;
    assert!(advice.contains(r"muster restore shop 'it'\''s; $(id)'"), "{advice}");
    Ok(())
}

#[tokio::test]
async fn a_drain_waits_for_callers_and_names_those_that_hold_on() -> Result<()> {
    let up = Up::start().await?;
    up.register(instance("stock", "a", 7001)).await?;
    let caller = Muster::builder("till").registry(up.server.url()).without_config_server();
    let caller = caller.connect().await?;
    let roster = caller.discover("stock");
    let pick = eventually("a pick", async || {
        roster
            .view()
            .members()
            .first()
            .and_then(|member| member.pick())
            .ok_or(anyhow::anyhow!("none"))
    });
    let pick = pick.await?;
    let watch = up.muster("watch").spawn()?;
    watch.logged("stock a").await?;

    let held = up.muster("drain stock a --wait 300ms").json(75).await?;
    assert!(held["drained"] == false && held["waiting_for"].to_string().contains("till"), "{held}");
    drop(pick);
    let drained = up.muster("drain stock a").exits(0).await?;
    assert!(drained.out.contains("is drained") && drained.err.contains("muster restore stock a"));
    watch.logged("DRAINING").await.map(drop)
}

#[tokio::test]
async fn a_watch_reports_what_changed_while_it_was_cut_off() -> Result<()> {
    let up = Up::start().await?;
    for (service, id) in [("stock", "stays"), ("stock", "goes"), ("till", "last")] {
        up.register(instance(service, id, 7001)).await?;
    }
    let proxy = Proxy::to(up.server.addr()).await?;
    let watch = muster("watch --json --registry").arg(proxy.url()).spawn()?;
    for id in ["stays", "goes", "last"] {
        watch.logged(id).await?;
    }
    proxy.cut();
    watch.logged("Reconnecting").await?;
    for (service, id) in [("stock", "goes"), ("till", "last")] {
        let key = Some(InstanceKey { service: service.into(), id: id.into() });
        RegistryClient::new(up.link()?).cancel(CancelRequest { key, last_stamp: None }).await?;
    }
    proxy.heal();
    watch.logged(r#""change":"removed","service":"stock","id":"goes""#).await?;
    watch.logged(r#""change":"removed","service":"till","id":"last""#).await?;
    assert_eq!(watch.log().matches("stays").count(), 1);
    up.muster("weight stock stays 3").out().await?;
    watch.logged(r#""change":"changed","service":"stock","id":"stays""#).await.map(drop)
}

#[tokio::test]
async fn takes_a_service_larger_than_grpc_allows_by_default_and_is_quiet_on_a_closed_pipe()
-> Result<()> {
    let up = Up::start().await?;
    let client = RegistryClient::new(up.link()?);
    let register = async |number: u32| {
        let mut instance = instance("big", &number.to_string(), 7001);
        instance.metadata.insert("padding".into(), "x".repeat(30_000));
        let request = RegisterRequest { instance: Some(instance), ..Default::default() };
        client.clone().register(request).await.map(drop)
    };
    stream::iter(0..150).map(register).buffer_unordered(8).try_collect::<()>().await?;
    for words in ["instances", "instances big"] {
        let table = up.muster(words).out().await?;
        assert_eq!(table.lines().filter(|line| line.starts_with("big")).count(), 150);
    }
    for words in ["instances --json", "watch", "completions bash"] {
        let (reader, writer) = std::io::pipe()?;
        drop(reader);
        let output = up.muster(words).command.stdout(writer).output()?;
        ensure!(
            output.status.code() == Some(141) && output.stderr.is_empty(),
            "{words}: {output:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_cluster_shows_a_node_that_is_down() -> Result<()> {
    let alone = Up::start().await?;
    let nodes = alone.muster("cluster").json(0).await?;
    assert_eq!(nodes[0]["figures"]["version"], env!("CARGO_PKG_VERSION"));

    let absent = format!("http://127.0.0.1:{}", free_port()?);
    let peers = format!("{},{absent}", alone.server.url());
    let up = Up::start_with(|launch| launch.env("MUSTER_PEERS", peers)).await?;
    eventually("one peer up and one down", async || {
        let table = rows(&up.muster("cluster").exits(1).await?.out);
        let has = |start: String| table.iter().any(|row| row.starts_with(&start));
        let peer = format!("{} UP {}", alone.server.url(), env!("CARGO_PKG_VERSION"));
        ensure!(has(peer) && has(format!("{absent} UNREACHABLE")), "{table:#?}");
        Ok(())
    })
    .await
}
