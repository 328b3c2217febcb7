//! Several real nodes: joining, leaving, rolling kills and cut links.

use std::{cell::Cell, time::Duration};

use anyhow::{Result, ensure};
use muster_harness::{Proxy, Server, eventually, free_port};
use muster_proto::{
    cluster::NodeState::{Indirect, Unreachable, Up},
    registry::{EditRequest, Instance, edit_request::Weight},
};
use tonic::Code;

use crate::support::{Client, ids, instance, launch, start_cluster};

#[tokio::test]
async fn any_node_takes_any_write_and_renewals_replicate_nothing() -> Result<()> {
    let nodes = start_cluster::<3>().await?;
    let [a, b, c] = nodes.each_ref().map(Client::of);
    let mut watch = c.watch("w", "cart").await?;
    watch.update().await?;
    a.add("x").await?;
    assert_eq!(ids(&watch.update().await?.listings), ["x"]);

    let published = async || nodes[0].metric("muster_registry_facts_published_total").await;
    for _ in 0..50 {
        a.renew("x").await?;
    }
    a.add("y").await?;
    b.until_lists(&["x", "y"]).await?;
    assert_eq!(published().await?, 2);

    assert!(b.cancel("x").await?);
    a.until_lists(&["y"]).await?;
    assert_eq!(a.renew("x").await.unwrap_err().code(), Code::NotFound);
    Ok(())
}

#[tokio::test]
async fn more_than_fits_one_gossip_message_arrives_and_so_does_a_join() -> Result<()> {
    let nodes = start_cluster::<2>().await?;
    let names: Vec<_> = (10..50).map(|number| number.to_string()).collect();
    for id in &names {
        // Random, so that it does not compress.
        let filler = std::iter::repeat_with(fastrand::alphanumeric).take(32_000).collect();
        let instance = Instance { metadata: [("filler".into(), filler)].into(), ..instance(id) };
        Client::of(&nodes[0]).register(instance, Duration::from_secs(600)).await?;
    }
    let listings = Client::of(&nodes[1])
        .until_lists(&names.iter().map(String::as_str).collect::<Vec<_>>())
        .await?;
    let joiner = launch()?.args(["--peers", &nodes[1].url()]).start().await?;
    let instances = |listings: Vec<muster_proto::registry::Listing>| {
        listings.into_iter().map(|it| it.instance).collect::<Vec<_>>()
    };
    assert!(instances(Client::of(&joiner).listings().await?) == instances(listings));
    Ok(())
}

#[tokio::test]
async fn pushes_leave_no_gap_though_bursts_keep_putting_a_peer_behind() -> Result<()> {
    let nodes = start_cluster::<2>().await?;
    let (client, names) =
        (&Client::of(&nodes[0]), Vec::from_iter((100..500).map(|id| id.to_string())));
    for burst in names.chunks(40) {
        let writes = burst.iter().enumerate().map(|(index, id)| {
            let length = if index < 4 { 20_000 } else { 1 };
            let filler = std::iter::repeat_with(fastrand::alphanumeric).take(length).collect();
            let instance =
                Instance { metadata: [("filler".into(), filler)].into(), ..instance(id) };
            client.register(instance, Duration::from_secs(600))
        });
        futures_util::future::try_join_all(writes).await?;
    }
    Client::of(&nodes[1]).until_lists(&Vec::from_iter(names.iter().map(String::as_str))).await?;
    // This is what chitchat says of a push that it cannot use.
    assert!(!nodes[1].log().contains("delta from the future"));
    Ok(())
}

#[tokio::test]
async fn nodes_that_name_only_a_seed_find_each_other_and_clients_hear_of_them() -> Result<()> {
    let mut seed = launch()?.start().await?;
    Client::of(&seed).add("x").await?;
    let join = async || launch()?.args(["--peers", &seed.url()]).start().await;
    let (second, third) = (join().await?, join().await?);
    let (b, c) = (Client::of(&second), Client::of(&third));
    let mut watch = b.watch("w", "cart").await?;
    assert!(watch.nodes(3).await?.contains(&third.url()));
    b.until_peers_are(&[Up, Up]).await?;

    seed.kill()?;
    assert!(!watch.nodes(2).await?.contains(&seed.url()));
    assert!(b.until_peers_are(&[Unreachable, Up]).await?[0].problem.contains("refused"));
    c.add("y").await?;
    let listings = b.until_lists(&["x", "y"]).await?;
    assert_eq!((listings[0].suspect, listings[1].suspect), (true, false));
    Ok(())
}

#[tokio::test]
async fn a_new_node_gets_what_still_stands_of_a_long_dead_one() -> Result<()> {
    let start = async |peers: &str| {
        launch()?
            .env("MUSTER_SELF_PRESERVATION_HOLD", "1s")
            .env("MUSTER_PEERS", peers)
            .start()
            .await
    };
    let mut dead = start("").await?;
    let survivor = start(&dead.url()).await?;
    Client::of(&dead).add("long").await?;
    Client::of(&dead).register(instance("short"), Duration::from_secs(3)).await?;
    Client::of(&survivor).until_lists(&["long", "short"]).await?;
    dead.kill()?;
    Client::of(&survivor).until_lists(&["long"]).await?;

    let joiner = start(&survivor.url()).await?;
    let client = Client::of(&joiner);
    assert_eq!(ids(&client.listings().await?), ["long"]);
    // By the time this has come, gossip has relayed the dead node's last words too.
    Client::of(&survivor).add("marker").await?;
    let listings = client.until_lists(&["long", "marker"]).await?;
    assert!(listings[0].suspect, "an old beacon was taken for a sign of life");
    Ok(())
}

#[tokio::test]
async fn a_node_whose_peers_are_down_takes_writes_at_once_and_lists_after_waiting() -> Result<()> {
    let mut node =
        launch()?.args(["--peers", &format!("http://127.0.0.1:{}", free_port()?)]).spawn()?;
    let client = Client::of(&node);
    eventually("it to take a write", async || Ok(client.add("x").await?)).await?;
    if let Err(refusal) = client.listings().await {
        assert_eq!(refusal.message(), "this registry node is starting; try another");
    }
    node.ready().await?;
    node.logged("no serving peer answered").await?;
    assert!(!node.log().contains("not ready"), "starting is no cause for a warning");
    assert_eq!(ids(&client.listings().await?), ["x"]);
    Ok(())
}

#[tokio::test]
async fn through_a_rolling_kill_every_reply_is_whole_or_a_refusal() -> Result<()> {
    let mut nodes = start_cluster::<3>().await?;
    let clients = nodes.each_ref().map(Client::of);
    let names: Vec<_> = (10..70).map(|number| number.to_string()).collect();
    let all: Vec<_> = names.iter().map(String::as_str).collect();
    for (id, client) in all.iter().zip(clients.iter().cycle()) {
        client.add(id).await?;
    }
    for client in &clients {
        client.until_lists(&all).await?;
    }

    let (urls, whole) = (nodes.each_ref().map(Server::url), Cell::new(0));
    let poll = async |index: usize| -> Result<()> {
        let (http, url) = (muster_harness::http(), format!("{}/eureka/apps/CART", urls[index]));
        loop {
            match clients[index].listings().await {
                Ok(listings) => ensure!(
                    ids(&listings) == all,
                    "node {index} listed {} over gRPC",
                    listings.len()
                ),
                // Whatever it is called, a broken connection sends clients elsewhere.
                Err(status) => ensure!(
                    matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Internal),
                    "{status:?}"
                ),
            }
            if let Ok(reply) = http.get(&url).send().await
                && reply.status() != 503
                && let Ok(xml) = reply.text().await
            {
                ensure!(
                    xml.matches("<instance>").count() == all.len(),
                    "node {index} gave Eureka clients {xml}"
                );
                whole.set(whole.get() + 1);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let roll = async {
        // The second time round each node loses its disk too, so all that it serves comes from its peers.
        for wipe in [false, true] {
            for (node, client) in nodes.iter_mut().zip(&clients) {
                node.kill()?;
                if wipe {
                    node.wipe_dir()?;
                }
                node.restart().await?;
                client.until_peers_are(&[Up, Up]).await?;
            }
        }
        let before = whole.get();
        eventually("more polls", async || {
            (whole.get() > before + 30).then_some(()).ok_or(anyhow::anyhow!("too few"))
        })
        .await
    };
    tokio::select! {
        polled = futures_util::future::try_join_all((0..3).map(&poll)) => polled.map(drop),
        rolled = roll => rolled,
    }
}

#[tokio::test]
async fn a_stopping_nodes_last_write_reaches_a_peer_that_it_had_failed_to_dial() -> Result<()> {
    let port = free_port()?;
    let proxy = Proxy::to(([127, 0, 0, 1], port).into()).await?;
    proxy.cut();
    let stops = launch()?.args(["--peers", &proxy.url()]).env("MUSTER_EUREKA_LIST_SELF", "true");
    let mut stops = stops.start().await?;
    let stays = launch()?.port(port).args(["--peers", &stops.url(), "--advertise", &proxy.url()]);
    let stays = stays.start().await?;
    let listed =
        async || stays.get_text("/eureka/apps").await.map(|xml| xml.contains("<instance>"));
    assert!(listed().await?);

    proxy.heal();
    stops.stop().await?;
    eventually("it to leave the list", async || {
        ensure!(!listed().await?, "it is listed");
        Ok(())
    })
    .await
}

/// Two nodes that reach each other only through proxies.
pub(crate) async fn proxied_pair() -> Result<([Server; 2], [Proxy; 2])> {
    let ports = [free_port()?, free_port()?];
    let proxy = async |port: u16| Proxy::to(([127, 0, 0, 1], port).into()).await;
    let proxies = [proxy(ports[0]).await?, proxy(ports[1]).await?];
    let start = async |own: usize| {
        launch()?.port(ports[own]).args(["--peers", &proxies[1 - own].url()]).start().await
    };
    let nodes: [Server; 2] = tokio::try_join!(start(0), start(1))?.into();
    for node in &nodes {
        Client::of(node).until_peers_are(&[Up]).await?;
    }
    Ok((nodes, proxies))
}

#[tokio::test]
async fn both_sides_of_a_cut_link_keep_serving_and_agree_afterwards() -> Result<()> {
    let (nodes, proxies) = proxied_pair().await?;
    let [a, b] = nodes.each_ref().map(Client::of);
    a.add("cancelled").await?;
    a.add("kept").await?;
    b.until_lists(&["cancelled", "kept"]).await?;

    // One link is reset, and the other just stops carrying anything.
    proxies[0].cut();
    proxies[1].hang();
    for client in [&a, &b] {
        assert!(!client.until_peers_are(&[Unreachable]).await?[0].problem.is_empty());
    }
    assert!(b.listings().await?.iter().all(|listing| listing.suspect));
    b.cancel("cancelled").await?;
    a.renew("cancelled").await?;
    b.add("new").await?;
    a.edit("kept", EditRequest { weight: Some(Weight::SetWeight(5)), ..EditRequest::default() })
        .await?;
    b.edit(
        "kept",
        EditRequest {
            set_metadata: [("side".into(), "b".into())].into(),
            ..EditRequest::default()
        },
    )
    .await?;

    // A link in one direction is enough.
    proxies[0].heal();
    a.until_peers_are(&[Indirect]).await?;
    eventually("both to agree", async || {
        let (listings, kept) = (a.listings().await?, a.listed("kept").await?);
        ensure!(listings == b.listings().await? && ids(&listings) == ["kept", "new"]);
        ensure!(
            kept.weight == Some(5) && kept.metadata.contains_key("side") && !listings[0].suspect
        );
        Ok(())
    })
    .await?;
    proxies[1].heal();
    a.until_peers_are(&[Up]).await.map(drop)
}
