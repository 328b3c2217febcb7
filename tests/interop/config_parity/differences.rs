//! Where Muster answers differently on purpose, as `docs/config-server.md` lists. Spring's side is
//! checked too, so that the list stays true.

use anyhow::Result;
use muster_harness::GitRepo;
use serde_json::json;

use super::{
    git_settings,
    pair::{Pair, Request},
};

/// A status, and something that the body holds.
type Answer<'a> = (u16, &'a str);

async fn expect(pair: &Pair, path: &str, spring: Answer<'_>, muster: Answer<'_>) -> Result<()> {
    let replies = pair.ask(&Request::get(path)).await?;
    for (reply, (status, text)) in [(replies.0, spring), (replies.1, muster)] {
        let as_expected = reply.status == status && reply.body.contains(text);
        assert!(as_expected, "{path} should give {status} with {text:?}: {reply:?}");
    }
    Ok(())
}

#[tokio::test]
async fn the_servers_differ_where_the_manual_says() -> Result<()> {
    let repo = GitRepo::with_files([
        ("tabbed.yml", "state: good\n"),
        ("locked.yml", "password: '{cipher}00'\n"),
        ("chinese.properties", "\u{feff}first=中文\n"),
        ("circle.yml", "spring.config.import: back.yml\n"),
        ("back.yml", "spring.config.import: circle.yml\n"),
        ("control.properties", "feed=\\f\n"),
        ("WEB-INF/web.xml", "<web-app/>"),
        ("legacy.yml", "a: plain\n---\nspring.profiles: dev\na: selected\n"),
    ])?;
    repo.git(&["branch", "doomed"])?;
    repo.commit_files([("tabbed.yml", "state:\n\tbad: tab\n"), ("unborn.yml", "a: [\n")])?;
    let remote = repo.serve().await?;
    let broken_pattern =
        "spring.cloud.config.server.git.repos.orphan.uri: file:///absent/repository";
    let pair = Pair::start(&(git_settings(&remote.uri()) + broken_pattern)).await?;

    expect(&pair, "/tabbed/default", (404, ""), (200, r#""state": "good""#)).await?;
    expect(&pair, "/unborn/default", (404, ""), (500, "unborn.yml")).await?;
    expect(&pair, "/locked/default", (200, "invalid.password"), (500, "password")).await?;
    expect(&pair, "/chinese/default", (200, "ï»¿first"), (200, r#""first": "中文""#)).await?;
    expect(&pair, "/legacy/dev/doomed", (500, ""), (200, r#""a": "selected""#)).await?;
    expect(&pair, &format!("/shop/default/{}", "1".repeat(40)), (500, ""), (404, "")).await?;
    expect(&pair, "/circle/default", (200, "back.yml"), (500, "back.yml")).await?;
    expect(&pair, "/control-default.yml", (200, "!!binary"), (200, "u000C")).await?;
    expect(&pair, "/shop/default/main/WEB-INF/web.xml", (404, ""), (200, "<web-app/>")).await?;
    expect(&pair, "/orphan/default", (200, "overrides"), (503, "")).await?;

    let (status, found) = pair.compare_command(&["shop", "tabbed", "chinese"]).await?;
    let found = found["differences"].as_array().into_iter().flatten();
    let found: Vec<_> = found.map(|it| json!([it["request"], it["difference"]])).collect();
    let expected = json!([
        ["tabbed/default", "no answer"],
        ["chinese/default", "only new"],
        ["chinese/default", "only old"],
    ]);
    assert_eq!((status, json!(found)), (Some(1), expected));

    repo.git(&["branch", "--delete", "doomed"])?;
    expect(&pair, "/shop/default/doomed", (200, ""), (404, "")).await
}
