//! What the dashboard and the command line are shown.

use std::{fs, os::unix::fs::symlink};

use anyhow::Result;
use muster_harness::GitRepo;
use muster_proto::config::{
    Change, DescribeRequest, DiffRequest, GetStatusRequest, HistoryRequest, Revision, Selector,
    Setting,
};
use serde_json::json;

use crate::support::{Config, HELLO, selector};

fn brief(changes: &[Change]) -> String {
    let text = |setting: &Option<Setting>| {
        setting.as_ref().map_or("-".to_owned(), |setting| setting.text.clone())
    };
    let changes = changes
        .iter()
        .map(|change| format!("{} {}>{}", change.key, text(&change.before), text(&change.after)));
    changes.collect::<Vec<_>>().join(", ")
}

#[tokio::test]
async fn each_key_has_its_file_and_line_and_secrets_are_masked() -> Result<()> {
    let repo = GitRepo::with_files([
        ("application.yml", "a: 0\nb: 0".into()),
        ("shop.yml", format!("\na: 1\npassword: '{HELLO}'")),
    ])?;
    let config =
        Config::start(json!({ "git": { "uri": repo.uri() }, "encrypt": { "key": "muster" } }))
            .await?;
    let described = config
        .insight()?
        .describe(DescribeRequest { selector: selector("shop") })
        .await?
        .into_inner();
    let settings =
        described.settings.iter().map(|s| format!("{}={} {}:{}", s.key, s.text, s.file, s.line));
    assert_eq!(
        Vec::from_iter(settings),
        ["a=1 shop.yml:2", "b=0 application.yml:2", "password=****** shop.yml:3"]
    );
    let status = config.insight()?.get_status(GetStatusRequest {}).await?.into_inner();
    assert_eq!(status.repositories[0].head.as_ref().unwrap().id, described.version);
    Ok(())
}

#[tokio::test]
async fn history_lists_the_commits_that_mattered_whatever_the_page_size() -> Result<()> {
    let repo = GitRepo::with_files([("pay.yml", "n: 0")])?;
    let secret = format!("n: 2\npassword: '{HELLO}'");
    let mut commits = Vec::new();
    for (file, content) in [
        ("shop.yml", "n: 1\nold: x"),
        ("pay.yml", "n: 1"),
        ("shop.yml", "broken: ["),
        ("pay.yml", "n: 2"),
        ("shop.yml", &secret),
        ("shop.yml", &format!("# A comment\n{secret}")),
        ("application.yml", "shared: 1"),
    ] {
        commits.push(repo.commit_files([(file, content)])?);
    }
    let config =
        Config::start(json!({ "git": { "uri": repo.uri() }, "encrypt": { "key": "muster" } }))
            .await?;
    let mut insight = config.insight()?;
    for limit in [0, 1, 2, 3] {
        let (mut seen, mut label) = (Vec::new(), "main".to_owned());
        while !label.is_empty() {
            let selector = Some(Selector { label, ..selector("shop").unwrap() });
            let page = insight.history(HistoryRequest { selector, limit }).await?.into_inner();
            seen.extend(page.revisions.into_iter().map(|Revision { commit, changes, fault }| {
                let number =
                    commits.iter().position(|id| *id == commit.as_ref().unwrap().id).unwrap();
                (number, fault.map_or(brief(&changes), |fault| fault.file))
            }));
            label = page.next_label;
        }
        let expected = [
            (6, "shared ->1"),
            (4, "n 1>2, old x>-, password ->******"),
            (2, "shop.yml"),
            (0, "n ->1, old ->x"),
        ];
        assert_eq!(
            seen,
            expected.map(|(number, text)| (number, text.to_owned())),
            "pages of {limit}"
        );
    }

    let diff = insight
        .diff(DiffRequest { selector: selector("shop"), from_label: commits[1].clone() })
        .await?
        .into_inner();
    assert_eq!(brief(&diff.changes), "n 1>2, old x>-, password ->******, shared ->1");
    assert_eq!((&diff.from_version, &diff.to_version), (&commits[1], &commits[6]));
    Ok(())
}

#[tokio::test]
async fn history_sees_edits_in_folders_imports_and_the_targets_of_links() -> Result<()> {
    let repo = GitRepo::with_files([
        ("apps/shop.yml", "{a: 0, spring.config.import: link.yml}"),
        ("apps/shop.yaml", "{spring.profiles: eu, b: 0}"),
        ("apps/pay.yml", "a: 0"),
        ("data/one.yml", "c: 0"),
        ("data/two.yml", "c: 2"),
    ])?;
    let link = repo.path().join("apps/link.yml");
    symlink("../data/one.yml", &link)?;
    repo.commit("Link")?;
    for edit in [
        ("apps/shop.yml", "{a: 1, spring.config.import: link.yml}"),
        ("apps/pay.yml", "a: 1"),
        ("data/one.yml", "c: 1"),
        ("data/two.yml", "c: 3"),
        ("apps/shop.yaml", "b: 1"),
    ] {
        repo.commit_files([edit])?;
    }
    fs::remove_file(&link)?;
    symlink("../data/two.yml", &link)?;
    repo.commit("Relink")?;
    repo.commit_files([("data/one.yml", "c: 4")])?;

    let config =
        Config::start(json!({ "git": { "uri": repo.uri() }, "search_paths": "apps" })).await?;
    let request = HistoryRequest { selector: selector("shop"), limit: 5 };
    let revisions = config.insight()?.history(request).await?.into_inner().revisions;
    assert_eq!(
        Vec::from_iter(revisions.iter().map(|revision| brief(&revision.changes))),
        ["c 1>3", "b ->1", "c 0>1", "a 0>1", "c ->0"]
    );
    Ok(())
}
