//! Sources other than one git repository.

use anyhow::Result;
use muster_harness::GitRepo;

use super::pair::{Pair, Request};

fn reads(selectors: &[(&str, &str, Option<&str>)]) -> Vec<Request> {
    selectors
        .iter()
        .flat_map(|&(app, profiles, label)| Request::environment(app, profiles, label))
        .collect()
}

/// A repository in which each file sets `origin`, and a key of its own.
fn repository(name: &str, paths: &[&str]) -> Result<GitRepo> {
    let content =
        |(index, path)| (path, format!("origin: {name}/{path}\n{name}.file-{index}: true\n"));
    GitRepo::with_files(paths.iter().enumerate().map(content))
}

#[tokio::test]
async fn the_servers_agree_on_a_plain_folder() -> Result<()> {
    let paths = [
        "base/application.yml",
        "base/shop.yml",
        "base/shop-dev.yml",
        "base/master/shop.yml",
        "base/next/shop.yml",
        "base/site.conf",
        "base/next/site.conf",
        "shop/application.yml",
        "shop/shop-eu.properties",
        "shop.yml",
    ];
    let folder = repository("folder", &paths)?;
    folder.write("base/stock.yml", "a: 1\n---\nspring.config.activate.on-profile: dev\na: 2\n")?;
    let root = folder.path().display();
    let pair = Pair::start(&format!(
        "
spring.profiles.active: native
spring.cloud.config.server.native.search-locations: file:{root}/base, file:{root}/{{application}}
"
    ))
    .await?;
    let mut requests = reads(&[
        ("shop", "default", None),
        ("shop", "dev,eu", None),
        ("shop", "dev", Some("next")),
        ("shop", "dev", Some("absent")),
        ("stock", "dev", None),
    ]);
    requests.extend(["/shop/dev/master/site.conf", "/shop/dev/next/site.conf"].map(Request::get));
    pair.agree_on(&requests).await?;

    folder.write("base/shop.yml", "origin: saved just now")?;
    pair.agree_on(&requests).await
}

#[tokio::test]
async fn the_servers_agree_on_patterns_and_placeholders_in_uris() -> Result<()> {
    let paths = ["application.yml", "shop.yml", "shop-dev.yml", "cfg/application.yml"];
    let (usual, team, testing) =
        (repository("usual", &paths)?, repository("team", &paths)?, repository("test", &paths)?);
    let (usual, team, testing) =
        (usual.serve().await?, team.serve().await?, testing.serve().await?);
    let pair = Pair::start(&format!(
        "
spring.cloud.config.server.git:
  uri: {usual}
  search-paths: cfg
  repos:
    stock: {team}
    teams:
      pattern: team-*, pay/eu
      uri: {team}/{{application}}
      search-paths: cfg
    testing:
      pattern: ['*/dev']
      uri: {testing}
",
        usual = usual.uri(),
        team = team.uri(),
        testing = testing.uri(),
    ))
    .await?;
    let applications = ["shop", "stock", "team-a", "pay", "shop,stock"];
    let selectors = applications.map(|app| {
        ["default", "dev", "eu", "dev,eu", "eu,dev"].map(|profiles| (app, profiles, None))
    });
    pair.agree_on(&reads(selectors.as_flattened())).await
}

#[tokio::test]
async fn the_servers_agree_on_several_sources() -> Result<()> {
    let paths = ["application.yml", "shop.yml", "shop-dev.yml"];
    let (first, second, folder) = (
        repository("first", &paths)?,
        repository("second", &paths)?,
        repository("folder", &paths)?,
    );
    first.git(&["branch", "only-in-first"])?;
    let (first, second) = (first.serve().await?, second.serve().await?);
    let pair = Pair::start(&format!(
        "
spring.profiles.active: composite
spring.cloud.config.server.composite:
  - {{type: git, uri: '{}'}}
  - {{type: native, search-locations: '{}'}}
  - {{type: git, uri: '{}'}}
",
        first.uri(),
        folder.uri(),
        second.uri(),
    ))
    .await?;
    let labels = [None, Some("main"), Some("only-in-first")];
    pair.agree_on(&reads(&labels.map(|label| ("shop", "dev", label)))).await
}
