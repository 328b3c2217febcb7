//! An operator's holds.

use std::{fs, time::Instant};

use muster_harness::Launch;
use muster_proto::rollout::RolloutState;
use muster_tests::{registry_cluster, urls_of};
use serde_json::json;

use super::*;

#[tokio::test]
async fn a_hold_needs_no_policy_and_lasts_until_it_is_released() -> Result<()> {
    let shops = Shops::start("", 2, 2).await?;
    shops.repo.git(&["branch", "staging"])?;
    let second = shops.commit("second", "")?;
    shops.commit("third", "")?;
    shops.repo.commit_files([("other.yml", "other: 1")])?;
    shops.greeting("third", 2).await?;

    let began = Instant::now();
    says(&shops, "config rollback shop", 0, &format!("held at {}", &second[..10])).await?;
    shops.greeting("second", 2).await?;
    println!("held {:?} after the command began", began.elapsed());
    says(&shops, "config rollback shop", 0, &second[..10]).await?;
    says(&shops, "config get shop shop.greeting", 0, "second").await?;
    says(&shops, "config rollout shop", 1, "is held at").await?;
    ensure!(problem(&shops, "config_held").await?.starts_with("anonymous holds shop at"));
    journalled(&shops, "shop is held at", "anonymous").await?;

    // It covers a head that does not even decrypt, and every way to name the branch, but no other branch.
    let broken = shops.commit("'{cipher}nonsense'", "")?;
    for path in ["/shop/default", "/shop/eu/main", "/other,shop/default"] {
        serves(&shops.servers[1], path, "second").await?;
    }
    ensure!(shops.servers[1].get_text("/shop/default/main/shop.yml").await?.contains("second"));
    serves(&shops.servers[1], "/shop/default/staging", "first").await?;
    says(&shops, &format!("config rollback shop {broken}"), 65, "does not decrypt").await?;
    says(&shops, "config rollback shop 0123456789", 66, "has no commit").await?;
    says(&shops, &format!("config rollback shpo {second}"), 0, "a file of `shpo`'s own").await?;

    shops.commit("fourth", "")?;
    says(&shops, "config rollback shop --release", 0, "follows its branch again").await?;
    shops.greeting("fourth", 2).await?;
    journalled(&shops, "shop was released from", "anonymous").await?;
    says(&shops, "config rollback shop --release", 66, "no such hold").await
}

#[tokio::test]
async fn a_hold_stops_a_rollout_and_its_release_begins_one_from_the_held_commit() -> Result<()> {
    let shops = Shops::start("muster.rollout: { steps: [1], wait: 1h }", 1, 3).await?;
    let first = shops.repo.git(&["rev-parse", "HEAD"])?;
    shops.commit("second", "")?;
    shops.greeting("second", 1).await?;
    says(&shops, "config rollout shop --finish", 0, "done").await?;
    shops.commit("third", "")?;
    shops.greeting("third", 1).await?;

    says(&shops, "config rollback shop", 0, "Greet with second").await?;
    shops.greeting("second", 3).await?;
    shops.rollout("it to stop", |it| it.state() == RolloutState::Withdrawn).await?;
    says(&shops, &format!("config rollback shop {}", &first[..7]), 0, &first[..10]).await?;
    shops.greeting("first", 3).await?;
    says(&shops, "config rollback shop --release", 0, "").await?;
    shops.greeting("third", 1).await?;
    shops.greeting("first", 2).await.map(drop)
}

#[tokio::test]
async fn a_hold_outlasts_a_force_push_a_fresh_clone_and_the_loss_of_the_registry() -> Result<()> {
    let mut shops = Shops::start("", 1, 0).await?;
    let held = shops.commit("held", "")?;
    shops.commit("newer", "")?;
    says(&shops, &format!("config rollback shop {held}"), 0, "held at").await?;
    let (clones, saved) =
        ["clones-v1", "rollouts-v1.json"].map(|it| shops.servers[0].dir().join(it)).into();
    eventually("the hold and its commit to be on disk", async || {
        let mut kept = fs::read_dir(clones.join("kept"))?.flatten();
        ensure!(kept.any(|it| it.file_name().to_string_lossy().ends_with(&held)));
        ensure!(fs::read_to_string(&saved)? != "[]");
        Ok(())
    })
    .await?;

    shops.repo.git(&["reset", "--hard", "HEAD~2"])?;
    shops.commit("rewritten", "")?;
    shops.registry.kill()?;
    shops.registry.wipe_dir()?;
    shops.servers[0].kill()?;
    for clone in fs::read_dir(&clones)?.flatten().filter(|it| it.file_name() != "kept") {
        fs::remove_dir_all(clone.path())?;
    }
    shops.servers[0].respawn()?;
    serves(&shops.servers[0], "/shop/default", "held").await?;
    says(&shops, "config rollback shop --release", 69, "cannot follow the registry").await?;

    // The server gives the hold back to the registry. A new one learns of it there, but has no way to get the commit.
    shops.registry.restart().await?;
    let newcomer = shops.config_server()?.start().await?;
    ensure!(problem(&shops, "commit_missing").await?.contains(&held[..10]));
    let refusal = newcomer.get("/shop/default").send().await?;
    assert_eq!(refusal.status(), 503);
    ensure!(refusal.text().await?.contains(&held));
    shops.repo.git(&["branch", "rescued", &held])?;
    serves(&newcomer, "/shop/default", "held").await
}

#[tokio::test]
async fn holds_and_releases_cross_a_cluster_whose_nodes_are_killed() -> Result<()> {
    let (mut shops, mut nodes) = (Shops::start("", 0, 0).await?, registry_cluster(3).await?);
    let uri = shops.repo.uri();
    let server = async |registry: String| {
        let launch = Launch::muster("muster-config")?;
        launch.args(["--git-uri", &uri, "--registry", &registry]).start().await
    };
    // Commands go to the first, which outlasts a node. The other hears only what reaches the last node.
    shops.servers.push(server(urls_of(&nodes[..2])).await?);
    let far = server(nodes[2].url()).await?;
    shops.add_instances(1).await?;
    let first = shops.repo.git(&["rev-parse", "HEAD"])?;
    let second = shops.commit("second", "")?;
    let third = shops.commit("third", "")?;
    let command = async |words: &str| {
        eventually(words, async || says(&shops, &format!("config {words}"), 0, "").await).await
    };

    command(&format!("rollback shop {first}")).await?;
    serves(&far, "/shop/default", "first").await?;
    nodes[0].kill()?;
    command(&format!("rollback shop {second}")).await?;
    serves(&far, "/shop/default", "second").await?;
    shops.greeting("second", 1).await?;

    // A node that comes back with an older hold on its disk learns the newer one, and undoes nothing.
    nodes[2].kill()?;
    shops.commit("fourth", "")?;
    command(&format!("rollback shop {third}")).await?;
    serves(&far, "/shop/default", "second").await?;
    nodes[2].restart().await?;
    serves(&far, "/shop/default", "third").await?;

    // So does one that has missed the release, even for a server that knows of no other node.
    command("rollback shop --release").await?;
    serves(&far, "/shop/default", "fourth").await?;
    nodes[0].restart().await?;
    nodes[1].kill()?;
    serves(&server(nodes[0].url()).await?, "/shop/default", "fourth").await?;
    command("rollout shop").await?;
    shops.greeting("fourth", 1).await.map(drop)
}

#[tokio::test]
async fn changes_need_the_grant_operate() -> Result<()> {
    let mut shops = Shops::start("", 0, 0).await?;
    shops.commit("second", "")?;
    let users = json!({ "users": [
        { "name": "reader", "password": "pw", "grants": { "read_config": ["shop"] } },
        { "name": "ops", "password": "pw", "grants": { "operate": ["shop"] } },
        { "name": "stranger", "password": "pw", "grants": { "operate": ["other"] } },
    ]});
    let file = shops.registry.dir().join("users.yml");
    fs::write(&file, users.to_string())?;
    shops.servers.push(shops.config_server()?.arg("--settings").arg(file).start().await?);
    let address = shops.servers[0].addr();
    let by =
        |user: &str, words: &str| format!("config {words} --config-url http://{user}:pw@{address}");

    for words in ["rollback shop", "rollback shop --release", "rollout shop --finish"] {
        for user in ["reader", "stranger"] {
            says(&shops, &by(user, words), 77, "lacks the grant `operate`").await?;
        }
    }
    eventually("the hold", async || says(&shops, &by("ops", "rollback shop"), 0, "ops").await)
        .await?;
    journalled(&shops, "shop is held at", "ops").await?;
    says(&shops, &by("reader", "rollout shop"), 1, "is held at").await?;
    says(&shops, &by("stranger", "rollout shop"), 77, "lacks the grant").await
}
