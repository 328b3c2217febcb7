use anyhow::{Result, ensure};
use muster_harness::{GitRepo, eventually};
use muster_net::{Dialer, Link};
use muster_proto::{
    config::{
        Outcome, Selector, Subscribe, WatchRequest, config_client::ConfigClient,
        watch_request::Request,
    },
    registry::Instance,
};
use serde_json::json;

use crate::support::{Up, instance, muster, rows};

async fn serving(repository: &GitRepo) -> Result<Up> {
    Up::start_with(|launch| launch.args(["--git-uri", &repository.uri()]).env("ENCRYPT_KEY", "k"))
        .await
}

#[tokio::test]
async fn gets_and_explains_values_and_keeps_secrets_until_asked() -> Result<()> {
    let repository = GitRepo::with_files([
        ("application.yml", "pool:\n  max-size: 1\n  idle: 1.10\nhosts: [a, b]\n"),
        ("shop.yml", "pool.maxSize: 2\nhosts: [c]\nmotd: \"one\\ntwo\"\n"),
    ])?;
    let up = serving(&repository).await?;
    let secret = "{key:x}p&ss=w ord";
    let cipher = up.muster("config encrypt").input(format!("{secret}\n")).out().await?;
    repository.commit_files([("shop-prod.yml", format!("db.password: '{}'", cipher.trim()))])?;

    assert_eq!(up.muster("config get shop pool.max-size").out().await?, "2\n");
    assert_eq!(up.muster("config get shop pool.idle").out().await?, "1.10\n");
    assert_eq!(up.muster("config get shop motd").out().await?, "one\ntwo\n");
    assert_eq!(
        rows(&up.muster("config get shop hosts").out().await?),
        ["KEY VALUE FROM", "hosts[0] c shop.yml:2"]
    );
    assert_eq!(
        rows(&up.muster("config explain shop pool.max_size").out().await?)[1..],
        ["wins shop.yml:1 pool.maxSize 2", "overridden application.yml:2 pool.max-size 1"]
    );
    assert_eq!(up.muster("config explain shop hosts[1]").json(0).await?[0]["wins"], false);
    up.muster("config get shop hosts[1]").fails(66, &[]).await?;
    up.muster("config get shop pool.idel").fails(66, &["`pool.idle`"]).await?;
    assert!(up.muster("config get shpo").exits(0).await?.err.contains("`shpo`"));
    assert_eq!(up.muster("config get shop").exits(0).await?.err, "");
    up.muster("config get shop -l absent").fails(66, &["absent"]).await?;

    for words in ["get shop", "get shop db", "explain shop db.password"] {
        for form in ["", "--json"] {
            let words = format!("config {words} -p prod {form}");
            let hidden = up.muster(&words).out().await?;
            ensure!(hidden.contains("db.password") && !hidden.contains(secret), "{hidden}");
            ensure!(up.muster(&words).arg("--reveal").out().await?.contains(secret));
        }
    }
    let one = "config get shop db.password -p prod";
    up.muster(one).fails(2, &["--reveal"]).await?;
    assert_eq!(up.muster(one).arg("--reveal").out().await?, format!("{secret}\n"));
    Ok(())
}

#[tokio::test]
async fn masks_a_secret_that_is_in_clear_in_its_file() -> Result<()> {
    let file = |secret| {
        format!("db.password: {secret}\nmail.pass: {secret}\ndb.url: ann:{secret}@tcp(db)/shop")
    };
    let repository = GitRepo::with_files([("shop.yml", file("hush1"))])?;
    repository.git(&["tag", "old"])?;
    repository.commit_files([("shop.yml", file("hush2"))])?;
    let up = serving(&repository).await?;
    for (words, status) in
        [("get shop", 0), ("explain shop db.url", 0), ("diff shop old", 1), ("history shop", 0)]
    {
        let printed = async |flags: &str| {
            anyhow::Ok(up.muster(&format!("config {words} {flags}")).exits(status).await?.out)
        };
        let table = printed("").await?;
        ensure!(
            table.contains("******") && !table.contains("hush") && !table.contains("ann:"),
            "{table}"
        );
        ensure!(!printed("--json").await?.contains("hush"), "{words}");
        ensure!(printed("--reveal").await?.contains("ann:hush2@"), "{words}");
    }
    up.muster("config get shop db.url").fails(2, &["--reveal"]).await?;
    assert_eq!(up.muster("config get shop db.password --reveal").out().await?, "hush2\n");
    Ok(())
}

#[tokio::test]
async fn masks_secrets_in_metadata_and_events() -> Result<()> {
    let up = Up::start().await?;
    let metadata = [("user.password".into(), "hush".into()), ("team".into(), "pay".into())].into();
    up.register(Instance { metadata, ..instance("orders", "a", 7001) }).await?;
    for words in ["instances --json", "instances orders --json", "weight orders a 2 --json"] {
        let printed = up.muster(words).out().await?;
        ensure!(printed.contains("pay") && !printed.contains("hush"), "{words}: {printed}");
    }
    ensure!(up.muster("instances --json --reveal").out().await?.contains("hush"));

    for (flags, revealed) in [("--json", false), ("--json --reveal", true)] {
        let watch = up.muster(&format!("watch orders {flags}")).spawn()?;
        assert_eq!(watch.logged("user.password").await?.contains("hush"), revealed, "{flags}");
    }
    for (flags, revealed) in [("", false), ("--json", false), ("--reveal", true)] {
        let tail = up.muster(&format!("events tail shop.* {flags}")).spawn()?;
        tail.logged("Listening").await?;
        up.muster(r#"events publish shop.token.issued {"token":"hush"}"#).out().await?;
        assert_eq!(tail.logged("shop.token.issued").await?.contains("hush"), revealed, "{flags}");
    }
    Ok(())
}

#[tokio::test]
async fn shows_history_diffs_and_a_bad_commit() -> Result<()> {
    let repository = GitRepo::new()?;
    let first = repository.commit_files([("shop.yml", "a: 1\nb: 1")])?;
    let second = repository.commit_files([("shop.yml", "a: 2\nc: 1")])?;
    let up = serving(&repository).await?;
    assert_eq!(
        up.muster("config diff shop").arg(&first).exits(1).await?.out,
        "- a = 1  (shop.yml:1)\n+ a = 2  (shop.yml:1)\n- b = 1  (shop.yml:2)\n+ c = 1  (shop.yml:2)\n"
    );
    assert_eq!(up.muster("config diff shop main").arg(&second).out().await?, "");
    assert_eq!(up.muster("config status").json(0).await?["repositories"][0]["head"], second);

    let broken = repository.commit_files([("shop.yml", "a: 3\na: 4")])?;
    let history = up.muster("config history shop").json(0).await?;
    assert_eq!(
        [0, 1, 2].map(|at| history[at]["commit"].clone()),
        [&broken, &second, &first].map(|id| json!(id))
    );
    let latest = up.muster("config history shop -n 1").out().await?;
    assert!(
        latest.lines().count() == 2 && latest.contains("does not load: shop.yml:2"),
        "{latest}"
    );
    let held = up.muster("config get shop a").exits(0).await?;
    assert!(held.out == "2\n" && held.err.contains("shop.yml:2"), "{held:?}");
    assert!(up.muster("config status").exits(1).await?.out.contains("shop/default is held at"));
    up.muster("config get shop -l").arg(&broken).fails(65, &["shop.yml"]).await.map(drop)
}

#[tokio::test]
async fn status_and_the_dashboard_show_what_each_watcher_applied_and_who_needs_a_restart()
-> Result<()> {
    let repository = GitRepo::new()?;
    let version = repository.commit_files([("shop.yml", "a: 1")])?;
    let up = serving(&repository).await?;
    let mut client = ConfigClient::new(Link::new(up.config_url.parse()?, Dialer::default()));
    let mut watches = Vec::new();
    for (id, keys) in [("b", vec!["server.port", "<db>.url"]), ("a", vec![])] {
        let selector = Some(Selector { application: "shop".into(), ..Selector::default() });
        let restart_keys = keys.into_iter().map(String::from).collect();
        let requests = [
            Request::Subscribe(Subscribe { selector, instance: id.into(), ..Subscribe::default() }),
            Request::Outcome(Outcome { version: version.clone(), rejection: None, restart_keys }),
        ];
        let requests = requests.map(|request| WatchRequest { request: Some(request) });
        watches.push(client.watch(futures_util::stream::iter(requests)).await?);
    }
    let expected = json!([
        { "request": "shop/default", "instance": "a", "state": "APPLIED",
          "applied": version, "offered": version, "restart_keys": [] },
        { "request": "shop/default", "instance": "b", "state": "NEEDS_RESTART",
          "applied": version, "offered": version, "restart_keys": ["server.port", "<db>.url"] },
    ]);
    eventually("both answers", async || {
        let status = up.muster("config status").json(0).await?;
        ensure!(status["watching_instances"] == expected, "{status}");
        Ok(())
    })
    .await?;
    let text = up.muster("config status").out().await?;
    assert!(
        rows(&text).contains(&format!("shop/default a APPLIED {0} {0}", &version[..10])),
        "{text}"
    );
    assert!(text.contains("b needs a restart for shop/default: server.port, <db>.url"), "{text}");

    let keys = "server.port, &lt;db&gt;.url";
    up.dashboard_shows("/config", &["Needs a restart"]).await?;
    up.dashboard_shows("/application?name=shop", &["Needs a restart on 1 instance", keys]).await?;
    up.dashboard_shows(
        "/application?name=shop&view=instances",
        &[">Needs a restart<", ">Applied<", keys],
    )
    .await
}

/// `hello`, under the key `muster`.
const HELLO: &str = "{cipher}000102030405060708090a0b0c0d0e0fcf9c823fb7c9d99cf7148015867055bd";

#[tokio::test]
async fn check_finds_every_fault_in_every_document() -> Result<()> {
    let clean = [
        ("application.yml", format!("\u{feff}a: '{HELLO}'\r\n")),
        ("team/shop.properties", "b=1".into()),
        ("logback.xml", "<configuration/>".into()),
        (".github/ci.yml", "{{".into()),
    ];
    let repository = GitRepo::with_files(clean)?;
    let check = |words: &str| {
        let mut run = muster(&format!("config check {words}"));
        run.command.current_dir(repository.path());
        run
    };
    assert_eq!(check("").env("ENCRYPT_KEY", "muster").out().await?, "0 faults in 2 files\n");
    assert!(check("").exits(1).await?.err.contains("--no-decrypt"));
    check("--no-decrypt").out().await?;
    repository.write(".server.yml", "encrypt.key: muster")?;
    check("--spring-config .server.yml").out().await?;

    for (path, content) in [
        ("till.yml", "a: 1\n---\nspring.profiles: x & !y\nb: '{cipher}00'\nc: '{cipher}11'"),
        ("loop.yml", "a: 1\n---\nspring.profiles: eu\nspring.config.import: parts/other.yml"),
        ("parts/other.yml", "spring.config.import: ../loop.yml"),
        ("team/shop-prod.yaml", "password: hush\npassword: hush"),
    ] {
        repository.write(path, content)?;
    }
    let found = check("").env("ENCRYPT_KEY", "muster").exits(1).await?.out;
    for fault in [
        "till.yml:4: the value of `b`",
        "till.yml:5: the value of `c`",
        "team/shop-prod.yaml:2:",
        "circular",
    ] {
        ensure!(found.contains(fault) && !found.contains("hush"), "{found} lacks {fault}");
    }
    let top = check("--no-decrypt --search-paths .").json(1).await?;
    assert!(top["files"] == 3 && !top.to_string().contains("shop-prod"), "{top}");
    check("absent").fails(66, &["not a folder"]).await?;
    check(".git/refs").fails(66, &["no YAML"]).await.map(drop)
}

#[tokio::test]
async fn compare_finds_what_differs_for_every_profile_in_the_files() -> Result<()> {
    let files = |eu: &str, prod: &str| {
        GitRepo::with_files([
            ("application.yml", format!("same: 1\n---\nspring.profiles: eu\n{eu}")),
            ("shop-api.yml", "own: 1".into()),
            ("shop-api-prod.yml", prod.into()),
        ])
    };
    let (old_files, new_files) = (files("port: 1", "gone: hush")?, files("port: '1'", "added: 1")?);
    let old = Up::start_with(|launch| {
        let launch = launch.args(["--git-uri", &old_files.uri()]);
        launch.env("MUSTER_USER", "ann").env("MUSTER_PASSWORD", "old")
    });
    let (old, new) = tokio::try_join!(old, serving(&new_files))?;
    let compare = |words: &str| {
        let words = format!("config compare {} {words} --old-user ann", old.config_url);
        new.muster(&words).env("MUSTER_OLD_PASSWORD", "old")
    };

    let all = compare("").arg("--dir").arg(new_files.path()).exits(1).await?.out;
    assert_eq!(
        rows(&all)[1..5],
        [
            "application/eu port value - -",
            "shop-api/eu port value - -",
            "shop-api/prod added only new - -",
            "shop-api/prod gone only old - -",
        ]
    );
    assert_eq!(compare("shop-api other/a,b/main").out().await?, "0 differences in 2 requests\n");
    let port = compare("shop-api/eu --reveal").json(1).await?["differences"][0].take();
    assert_eq!((&port["old"], &port["new"]), (&json!("1"), &json!("\"1\"")));
    new_files.git(&["branch", "feature/x"])?;
    let label = compare("shop-api/eu/feature/x").json(1).await?["differences"][0].take();
    assert!(label["new"] == "HTTP 200" && label["old"].to_string().contains("404"), "{label}");

    let with_ours = format!("config compare {} shop-api", old.config_url);
    let with_ours = new.muster(&with_ours).env("MUSTER_USER", "ann").env("MUSTER_PASSWORD", "old");
    with_ours.fails(77, &["--old-user"]).await.map(drop)
}
