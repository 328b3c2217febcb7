//! What the dashboard and the command line are shown.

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
    let config = Config::of(&repo.uri()).await?;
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
