//! Starting from cached instances while the registry is away.

use anyhow::{Result, ensure};
use muster_harness::{Launch, PATIENCE, Proxy, eventually};
use muster_net::Credentials;
use muster_sdk::discovery::Problem;
use muster_tests::application;
use tokio::time::timeout;

#[tokio::test]
async fn cached_instances_stand_in_only_for_a_registry_that_does_not_answer() -> Result<()> {
    let launch =
        Launch::muster("muster-registry")?.env("MUSTER_USER", "ann").env("MUSTER_PASSWORD", "pw");
    let registry = launch.start().await?;
    let proxy = Proxy::to(registry.addr()).await?;
    let folder = registry.dir().join("cache");
    let ann = || Credentials::basic("ann", "pw");
    let orders = |credentials| {
        application("orders", &proxy.url()).credentials(credentials).cache_dir(&folder).connect()
    };

    let stock = application("stock", &registry.url()).credentials(ann());
    let stock = stock.zone("east").weight(3).metadata("owner", "ann").connect().await?;
    let _first = stock.register("127.0.0.1:81".parse()?).await?;
    let running = orders(ann()).await?.discover("stock");
    let live = timeout(PATIENCE, running.wait_for(|view| view.members().len() == 1)).await?;
    eventually("the instance in the cache", async || {
        ensure!(
            std::fs::read(folder.join("instances@stock.cache"))?
                .windows(4)
                .any(|bytes| bytes == b"east")
        );
        Ok(())
    })
    .await?;
    drop(running);

    let refused =
        orders(Credentials::basic("ann", "wrong")).await?.discover("stock").settled().await;
    assert!(matches!(refused.problem(), Some(Problem::Refused(_))), "{refused:?}");

    proxy.cut();
    let restarted = orders(ann()).await?;
    let (cached, never_seen) = (restarted.discover("stock"), restarted.discover("mail"));
    assert_eq!(cached.settled().await.instances(), live.instances());
    assert!(matches!(never_seen.settled().await.problem(), Some(Problem::Unreachable(_))));

    let _second = stock.register("127.0.0.1:82".parse()?).await?;
    proxy.heal();
    eventually("the registry's own list", async || {
        ensure!(cached.view().instances().len() == 2);
        Ok(())
    })
    .await
}
