//! One who may read `a` gets nothing of `b`, by any route.

use std::os::unix::fs::symlink;

use anyhow::Result;
use muster_harness::GitRepo;
use muster_proto::config::{
    DescribeRequest, DiffRequest, GetRequest, GetStatusRequest, HistoryRequest,
    ListWatchersRequest, config_client::ConfigClient, config_insight_client::ConfigInsightClient,
    watch_response::Response,
};
use serde_json::{Value, json};
use tonic::Code;

use crate::support::{Config, HELLO, Watch, answer, selector, subscription};

const SECRET: &str = "password: hunter2";

async fn start(repo: &GitRepo, search_paths: &str) -> Result<Config> {
    let user = |name: &str, patterns: Value| json!({ "name": name, "password": "pw", "grants": { "read_config": patterns } });
    let users = [
        user("a", json!("a")),
        user("b", json!("b")),
        user("a-api", json!("a-api")),
        user("team", json!("a*")),
        user("all", json!("*")),
    ];
    Config::start(json!({ "git": { "uri": repo.uri() }, "search_paths": search_paths, "users": users, "encrypt": { "key": "muster" } })).await
}

async fn expect(config: &Config, allowed: &[&str], refused: &[&str]) -> Result<()> {
    for (paths, expected) in [(allowed, 200), (refused, 403)] {
        for path in paths {
            let (status, body) =
                answer(config.server.get(path).basic_auth("a", Some("pw"))).await?;
            assert!(status == expected && !body.contains("hunter2"), "{path}: {status} {body}");
            assert_eq!(
                answer(config.server.get(path).basic_auth("all", Some("pw"))).await?.0,
                200,
                "{path}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn files_belong_to_the_application_that_they_are_named_after() -> Result<()> {
    let repo = GitRepo::with_files([
        ("application.yml", "spring.config.import: shared/db.yml"),
        ("shared/db.yml", "pool: 5"),
        ("nginx.conf", "listen 80;"),
        ("a.yml", "mine: 1"),
        ("a-dev.yml", "mine: 2"),
        ("a-imports.yml", "spring.config.import: b.yml"),
        ("a-api.yml", SECRET),
        ("b.yml", SECRET),
        ("b.yml.bak", SECRET),
        ("b-prod.properties", SECRET),
        ("b.pem", SECRET),
        ("b/notes.txt", SECRET),
        ("ungranted.yml", SECRET),
        ("ungranted-prod.pem", SECRET),
        ("ungranted/notes.txt", SECRET),
    ])?;
    symlink("b.yml", repo.path().join("a-link.yml"))?;
    let config = start(&repo, "").await?;
    let allowed = [
        "/a/dev",
        "/a-dev.yml",
        "/application/dev",
        "/a/dev/main/nginx.conf",
        "/a/dev/main/a.yml",
        "/a/dev/main/shared/db.yml",
    ];
    let refused = [
        "/b/default",
        "/a,b/default",
        "/b,a-default.yml",
        "/main/b-default.json",
        "/a/api",
        "/a/imports",
        "/a/link",
        "/a-imports.properties",
        "/a/imports/main/nginx.conf",
        "/a/dev/main/b.yml",
        "/a/dev/b.yml?useDefaultLabel",
        "/a/prod/main/b.properties",
        "/a/api/main/a.yml",
        "/a/dev/main/a-link.yml",
        "/a/dev/main/b.yml.bak",
        "/a/dev/main/b.pem",
        "/a/dev/main/b/notes.txt",
        "/a/dev/main/ungranted.yml",
        "/a/dev/main/ungranted-prod.pem",
        "/a/dev/main/ungranted/notes.txt",
    ];
    expect(&config, &allowed, &refused).await?;
    assert_eq!(config.status("/a/dev").await?, 401);

    let decrypt =
        |path, user| answer(config.server.post(path).basic_auth(user, Some("pw")).body(HELLO));
    assert_eq!(decrypt("/decrypt", "a").await?.0, 403);
    assert_eq!(decrypt("/decrypt/a/default", "a").await?.0, 403);
    assert_eq!(decrypt("/decrypt", "all").await?, (200, "hello".into()));
    Ok(())
}

#[tokio::test]
async fn folders_belong_to_the_application_that_they_are_named_after() -> Result<()> {
    let repo = GitRepo::with_files([
        ("common/application.yml", "shared: 1"),
        ("a/application.yml", "spring.config.import: db.yml"),
        ("a/db.yml", "mine: 1"),
        ("a/application-imports.yml", "spring.config.import: ../c/application.yml"),
        ("c/application.yml", SECRET),
        ("c/keys/a.pem", SECRET),
    ])?;
    let config = start(&repo, "common,{application},{profile}").await?;
    let allowed = ["/a/dev", "/a/dev/main/db.yml", "/a/dev/main/common/application.yml"];
    expect(
        &config,
        &allowed,
        &["/a/c", "/a/imports", "/a/dev/main/c/application.yml", "/a/dev/main/c/keys/a.pem"],
    )
    .await
}

#[tokio::test]
async fn grpc_has_the_same_rules() -> Result<()> {
    let repo = GitRepo::with_files([("a.yml", "mine: 1"), ("b.yml", SECRET)])?;
    let config = start(&repo, "").await?;
    let (mut client, mut insight) =
        (ConfigClient::new(config.link("a:pw@")?), ConfigInsightClient::new(config.link("a:pw@")?));
    let mut own = Watch::open(config.link("a:pw@")?, subscription("a")).await?;
    let _others = Watch::open(config.link("b:pw@")?, subscription("b")).await?;
    own.environment().await?;
    assert_eq!(
        insight.list_watchers(ListWatchersRequest::default()).await?.into_inner().watchers.len(),
        1
    );

    repo.commit_files([("a.yml", "spring.config.import: b.yml")])?;
    assert!(
        matches!(own.next().await?, Response::Failure(failure) if failure.message.contains("\"b\""))
    );
    for name in ["a", "b", "a,b"] {
        let selector = || selector(name);
        let refusals = [
            client.get(GetRequest { selector: selector() }).await.err(),
            Watch::open(config.link("a:pw@")?, subscription(name)).await.err(),
            insight.describe(DescribeRequest { selector: selector() }).await.err(),
            insight.history(HistoryRequest { selector: selector(), limit: 0 }).await.err(),
            insight
                .diff(DiffRequest { selector: selector(), from_label: "main".into() })
                .await
                .err(),
        ];
        assert_eq!(
            refusals.map(|refusal| refusal.map(|status| status.code())),
            [Some(Code::PermissionDenied); 5],
            "{name}"
        );
    }

    repo.commit_files([("a.yml", "mine: 2"), ("b.yml", "broken: [")])?;
    ConfigClient::new(config.link("b:pw@")?).get(GetRequest { selector: selector("b") }).await?;
    assert_eq!(insight.get_status(GetStatusRequest {}).await?.into_inner().faults, []);
    Ok(())
}
