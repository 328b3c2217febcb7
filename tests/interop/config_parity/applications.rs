//! Real applications must end up with the same effective values from both servers.

use anyhow::Result;
use muster_harness::{
    GitRepo, Launch, Server,
    spring::{App, Release},
    text_of,
};
use serde_json::{Value, json};

use super::{git_settings, pair::Pair, scenario::Scenario};

async fn shop(release: Release, config: &Server) -> Result<Server> {
    let launch = App::new(release, "shop").config(&config.url()).launch()?;
    launch.arg("--spring.profiles.active=dev,eu").start().await
}

/// What the applications agree on.
async fn agreed_values([from_spring, from_muster]: &[Server; 2]) -> Result<Value> {
    assert_eq!(from_muster.get_json("/profiles").await?, from_spring.get_json("/profiles").await?);
    let values = from_muster.get_json("/values?prefix=shop.").await?;
    assert_eq!(values, from_spring.get_json("/values?prefix=shop.").await?);
    Ok(values)
}

async fn gets_the_same_values(release: Release) -> Result<()> {
    let scenario = Scenario::parse("main", include_str!("scenarios/shop.txt"))?;
    let repo = GitRepo::with_files(&scenario.files)?;
    let remote = repo.serve().await?;
    let pair = Pair::start(&git_settings(&remote.uri())).await?;
    let shops = tokio::try_join!(shop(release, &pair.spring), shop(release, &pair.muster))?.into();

    let values = agreed_values(&shops).await?;
    for (key, value) in [
        ("shop.winner", "shop-eu.yml"),
        ("shop.password", "hello"),
        ("shop.region", "north"),
        ("shop.url", "jdbc:postgresql://localhost:5432/dev"),
        ("shop.mode", "493"),
        ("shop.imported", "for dev"),
        ("shop.pool", "from the group"),
    ] {
        assert_eq!(values[key], value, "{key}");
    }

    repo.commit_files([("shop-eu.yml", "shop: {winner: a later commit, added: 1}")])?;
    for shop in &shops {
        text_of(shop.post("/actuator/refresh")).await?;
    }
    assert_eq!(agreed_values(&shops).await?["shop.winner"], "a later commit");
    Ok(())
}

#[tokio::test]
async fn a_current_application_gets_the_same_values() -> Result<()> {
    gets_the_same_values(Release::Current).await
}

#[tokio::test]
async fn a_hoxton_application_gets_the_same_values() -> Result<()> {
    gets_the_same_values(Release::Hoxton).await
}

/// Today's Spring server refuses such a repository, so there is nothing to compare with.
#[tokio::test]
async fn both_applications_read_a_repository_that_selects_documents_the_old_way() -> Result<()> {
    let file = "
shop: {plain: yes, winner: plain}
---
spring.profiles: dev
shop.winner: dev
---
spring:
  profiles: prod
shop.winner: prod
";
    let repo = GitRepo::with_files([("shop.yml", file)])?;
    let config = Launch::muster("muster-config")?.args(["--git-uri", &repo.uri()]).start().await?;
    let shops = tokio::try_join!(shop(Release::Current, &config), shop(Release::Hoxton, &config))?;
    for shop in [shops.0, shops.1] {
        let values = shop.get_json("/values?prefix=shop.").await?;
        assert_eq!(values, json!({"shop.plain": "true", "shop.winner": "dev"}), "{}", shop.name());
    }
    Ok(())
}
