//! A repository beside the real Vault and PostgreSQL. Only its commits are staged and held.

use std::process::Command;

use anyhow::{Result, ensure};
use muster_harness::{Database, Engine, Vault};
use muster_proto::rollout::RolloutState;
use muster_tests::Shops;
use serde_json::json;

#[tokio::test]
async fn a_rollout_and_a_hold_keep_a_commit_back_but_no_secret_or_row() -> Result<()> {
    let (vault, database, mut shops) = tokio::try_join!(
        Vault::start(),
        Database::start(Engine::Postgres, None),
        Shops::start("muster.rollout: { steps: [1], wait: 1h }", 0, 0)
    )?;
    vault.put("shop", json!({ "word": "hush1" })).await?;
    database.insert(&[["shop", "", "master", "row", "r1"]])?;
    let old = shops.commit("old ${word} ${row}", "")?;
    let launch = shops
        .config_server()?
        .env("MUSTER_VAULT_URL", vault.url())
        .env("MUSTER_VAULT_KV_VERSION", "2")
        .env("MUSTER_VAULT_TOKEN", Vault::ROOT)
        .env("MUSTER_SQL_URL", database.url())
        .env("MUSTER_SQL_USERNAME", "config")
        .env("MUSTER_SQL_PASSWORD", Database::PASSWORD);
    shops.servers.push(launch.start().await?);
    shops.add_instances(2).await?;
    shops.rollout("the application to be guarded", |it| it.state() == RolloutState::Done).await?;
    let succeeds = async |words: &str| {
        let (status, printed) = shops.muster(words).await?;
        ensure!(status == 0, "`{words}` exited with {status}:\n{printed}");
        Ok(())
    };

    shops.commit("new ${word} ${row}", "")?;
    shops.greeting("new hush1 r1", 1).await?;
    vault.put("shop", json!({ "word": "hush2" })).await?;
    shops.greeting("new hush2 r1", 1).await?;
    shops.greeting("old hush2 r1", 1).await?;
    succeeds("config rollout shop --finish").await?;
    shops.greeting("new hush2 r1", 2).await?;

    // An operator needs a hold most when other things are failing too.
    vault.write("sys/seal", json!({})).await?;
    succeeds(&format!("config rollback shop {old}")).await?;
    shops.greeting("old hush2 r1", 2).await?;
    database.execute(r#"UPDATE PROPERTIES SET "VALUE" = 'r2'"#)?;
    shops.greeting("old hush2 r2", 2).await?;
    let served = shops.servers[0].get_text("/shop-default.properties").await?;
    ensure!(served.contains("shop.greeting: old hush2 r2"), "{served}");

    for server in [&shops.servers[0], &shops.registry] {
        let found = Command::new("grep").args(["-rl", "hush"]).arg(server.dir()).output()?;
        ensure!(found.status.code() == Some(1), "a secret is on disk: {found:?}");
    }
    Ok(())
}
