//! The config server against the real Spring Cloud Config server. Both run from one Spring settings
//! file, get the same requests, and must answer alike.

mod applications;
mod backends;
mod ciphers;
mod differences;
mod generate;
mod pair;
mod reply;
mod scenario;
mod stores;

use std::env;

use anyhow::Result;
use muster_harness::GitRepo;

use self::{
    pair::{Pair, Request},
    scenario::Scenario,
};

/// `hello`, encrypted with the key of [`git_settings`].
const HELLO_CIPHER: &str =
    "{cipher}000102030405060708090a0b0c0d0e0fcf9c823fb7c9d99cf7148015867055bd";

/// A server with search paths, overrides and a symmetric key.
fn git_settings(uri: &str) -> String {
    format!(
        r"
encrypt.key: muster
spring.cloud.config.server:
  git:
    uri: {uri}
    search-paths: cfg, {{application}}, team*
  overrides:
    shop.region: north
    shop.escaped: \${{shop.host}}
"
    )
}

/// Commits each scenario to a branch of its own, and compares the replies to its requests.
async fn compare(scenarios: &[Scenario]) -> Result<()> {
    let repo = GitRepo::with_files([("application.yml", "on-main: true")])?;
    for scenario in scenarios {
        scenario.commit_to(&repo)?;
    }
    let remote = repo.serve().await?;
    // Nothing changes from here on, and a fetch for each request would double Spring's time.
    let settings =
        git_settings(&remote.uri()) + "spring.cloud.config.server.git.refresh-rate: 3600";
    let requests = scenarios.iter().flat_map(|scenario| &scenario.requests);
    Pair::start(&settings).await?.agree_on(requests).await
}

#[tokio::test]
async fn the_servers_agree_on_written_scenarios() -> Result<()> {
    compare(&Scenario::written()?).await
}

/// `PARITY_SEEDS=100..400` tries other repositories. A difference names its seed in its label.
#[tokio::test]
async fn the_servers_agree_on_generated_repositories() -> Result<()> {
    let seeds = env::var("PARITY_SEEDS").unwrap_or("0..60".into());
    let (first, end) = seeds.split_once("..").expect("PARITY_SEEDS is a range, such as 0..60");
    compare(&Vec::from_iter((first.parse()?..end.parse()?).map(generate::scenario))).await
}

#[tokio::test]
async fn the_servers_agree_on_labels_paths_and_media_types() -> Result<()> {
    let logo: Vec<u8> = (0..=255).collect();
    let repo = GitRepo::with_files([("shop.yml", &b"age: old"[..]), ("logo.png", &logo)])?;
    let first = repo.git(&["rev-parse", "HEAD"])?;
    repo.git(&["tag", "v1"])?;
    repo.git(&["tag", "--annotate", "--message=Release", "v1.0"])?;
    repo.git(&["branch", "release/1"])?;
    repo.commit_files([("shop.yml", "age: new"), ("shop-dev.yml", "dev: true")])?;
    let remote = repo.serve().await?;
    let pair = Pair::start(&git_settings(&remote.uri())).await?;

    let labels = ["main", "v1", "v1.0", "release(_)1", &first, &first[..10], "v1,main", "main,v1"];
    let mut requests = Request::environment("shop", "dev", None);
    for label in labels.into_iter().chain(["absent", "absent,main"]) {
        requests.extend(Request::environment("shop", "dev", Some(label)));
    }
    let paths = "/unknown/default /shop/unknown /shop%2Cstock/dev%2Ceu /shop,shop/dev,dev \
        /application/dev /team(_)shop/dev /shop.yml /shop-dev.yaml /my-shop-dev.properties \
        /shop/de%20v /shop/-dev /shop/dev,,eu /sh*p/dev /sh..p/dev /shop/dev/ma..in /shop%23/dev \
        /shop/dev/main/absent.txt /shop/dev/main/shop.yml /shop/dev/v1/shop.yml \
        /shop/dev/shop.yml?useDefaultLabel /shop/dev/absent/shop.yml /encrypt/status /key";
    requests.extend(paths.split(' ').map(Request::get));
    for accept in ["application/json", "*/*", "text/html", "text/html,*/*;q=0.8"] {
        requests.push(Request::get("/shop/dev").accept(accept));
    }
    requests.push(Request::get("/shop/dev/main/logo.png").accept("application/octet-stream"));
    pair.agree_on(&requests).await?;
    let (status, found) = pair.compare_command(&["--dir", &repo.path().to_string_lossy()]).await?;
    assert!(status == Some(0) && found["requests"].as_u64() >= Some(2), "{found}");
    assert_eq!(pair.compare_command(&["shop/dev/release/1"]).await?.0, Some(0));

    // A push shows in the very next read, and so does a force push.
    let read = Request::environment("shop", "dev", None);
    repo.commit_files([("shop.yml", "age: newer")])?;
    pair.agree_on(&read).await?;
    repo.git(&["reset", "--hard", "v1"])?;
    repo.commit_files([("shop.yml", "age: rewritten")])?;
    pair.agree_on(&read).await
}
