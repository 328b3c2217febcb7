//! Vault, SQL and git submodules.

use anyhow::Result;
use muster_harness::{Database, Engine, GitRepo, Vault};
use reqwest::Method;
use serde_json::json;

use super::{
    HELLO_CIPHER,
    pair::{Pair, Request},
};

/// Spring keeps a secret's keys in the order of a hash table, which its merged views show.
fn reads(selectors: &[(&str, &str, Option<&str>)]) -> Vec<Request> {
    let all = selectors
        .iter()
        .flat_map(|&(app, profiles, label)| Request::environment(app, profiles, label));
    all.map(Request::with_views_in_any_order).collect()
}

async fn fill(vault: &Vault, database: &Database) -> Result<()> {
    let names = "application application,dev application,eu shop shop,dev shop,eu shop,default stock stock,dev team/shop";
    for name in names.split(' ') {
        for folder in ["", "apps/"] {
            vault
                .put(
                    &format!("{folder}{name}"),
                    json!({ "origin": format!("{folder}{name}"), name.replace(',', "-"): 1 }),
                )
                .await?;
        }
    }
    let kinds = json!({
        "text": "007", "yes": "yes", "on": true, "none": null, "blank": "", "odd": "a: \"<é😀>\"\n\\",
        "numbers": [1, -2.5, 1e-7, 9_007_199_254_740_993_u64, u64::MAX], "no-items": [], "no-fields": {},
        "db": { "url": "${origin}", "[a.b]": 1, "pools": [{ "size": 2 }], "404": "x" }, "secret": HELLO_CIPHER,
    });
    vault.put("apps/kinds", kinds.clone()).await?;
    vault.write("kv/kinds-default-main", kinds).await?;
    vault.put("apps/empty", json!({})).await?;
    vault.put("apps/deleted", json!({ "a": 1 })).await?;
    vault.call(Method::DELETE, "secret/data/apps/deleted", json!({})).await?;
    for name in
        ["all-default-main", "all-dev-main", "shop-default-main", "shop-dev-main", "shop-dev-next"]
    {
        vault.write(&format!("kv/{name}"), json!({ "origin": name, name: 1 })).await?;
    }
    for application in ["application", "shop", "stock", "application-x", "o'neil"] {
        for (profile, label) in [
            ("", "master"),
            ("default", "master"),
            ("dev", "master"),
            ("eu", "master"),
            ("dev", "next"),
            ("", "main"),
        ] {
            let origin = format!("{application}-{profile}-{label}");
            database.insert(&[
                [application, profile, label, "origin", &origin],
                [application, profile, label, &origin, "1.10"],
            ])?;
        }
    }
    let kinds = [
        ("twice", "1"),
        ("odd", "a: '<é😀>'\n\\"),
        ("twice", "2"),
        ("list[0]", ""),
        ("secret", HELLO_CIPHER),
    ];
    database.insert(&kinds.map(|(key, value)| ["kinds", "default", "master", key, value]))
}

const SELECTORS: [(&str, &str, Option<&str>); 17] = [
    ("shop", "default", None),
    ("shop", "dev,eu", None),
    ("shop", "eu,default,dev,eu", None),
    ("shop", "default,dev", None),
    ("shop", "default-x", None),
    ("shop,stock", "dev", None),
    ("stock,application", "dev", None),
    ("application", "dev", None),
    ("application-x", "dev", None),
    ("team(_)shop", "default", None),
    ("o'neil", "dev", None),
    ("kinds", "default", None),
    ("empty,deleted,unknown", "unknown", None),
    ("shop", "dev", Some("main")),
    ("shop", "dev", Some("next")),
    ("shop", "dev", Some("main,next")),
    ("shop", "dev", Some("next,main")),
];

#[tokio::test]
async fn the_servers_agree_on_a_composite_of_vault_postgresql_and_submodules() -> Result<()> {
    let (vault, database) =
        tokio::try_join!(Vault::start(), Database::start(Engine::Postgres, None))?;
    fill(&vault, &database).await?;
    let shared = GitRepo::with_files([
        ("application.yml", "from: shared"),
        ("shop-dev.yml", "from: shared dev"),
        ("site.conf", "${from}"),
    ])?;
    let repo = GitRepo::with_files([("shop.yml", "from: root")])?;
    let (of_shared, of_repo) = (shared.serve().await?, repo.serve().await?);
    repo.git(&["submodule", "add", &of_shared.uri(), "shared"])?;
    repo.commit("Add the shared files")?;
    repo.git(&["branch", "next"])?;
    shared
        .commit_files([("application.yml", "from: a commit that the repository does not name")])?;
    let settings = format!(
        "
encrypt.key: muster
spring.profiles.active: composite
spring.datasource: {{url: '{url}', username: config, password: {password}}}
spring.cloud.config.server.composite:
  - {{type: vault, port: {port}, token: {token}, kvVersion: 2, path-to-key: apps, full-key-path: true}}
  - {{type: git, uri: '{uri}', search-paths: shared, clone-submodules: true, refresh-rate: 3600}}
  - {{type: jdbc}}
  - type: vault
    port: {port}
    authentication: TOKEN
    token: {token}
    backend: kv
    default-key: all
    profile-separator: '-'
    enable-label: true
",
        url = database.url(),
        password = Database::PASSWORD,
        port = vault.port(),
        token = Vault::ROOT,
        uri = of_repo.uri(),
    );
    let pair = Pair::with_stores(&settings).await?;
    let mut requests = reads(&SELECTORS);
    requests.push(Request::get("/shop/dev/main/site.conf"));
    pair.agree_on(&requests).await?;

    // A write shows in the very next read.
    vault.put("apps/shop", json!({ "origin": "just now" })).await?;
    database.execute("DELETE FROM PROPERTIES WHERE PROFILE = 'dev'")?;
    pair.agree_on(&reads(&SELECTORS[..2])).await
}

#[tokio::test]
async fn the_servers_agree_on_clients_tokens_references_and_a_query_for_mysql() -> Result<()> {
    let (vault, database) =
        tokio::try_join!(Vault::start(), Database::start(Engine::MariaDb, None))?;
    fill(&vault, &database).await?;
    let repo = GitRepo::with_files([(
        "shop.yml",
        "password: '{vault}:apps/kinds#text'\nswitch: '{vault}:apps/kinds#on'\nplain: 1",
    )])?;
    repo.git(&["branch", "next"])?;
    let remote = repo.serve().await?;
    let settings = format!(
        "
encrypt.key: muster
spring.profiles.active: git, vault, jdbc
spring.datasource:
  url: {url}?useSSL=false&characterEncoding=UTF-8
  username: config
  password: {password}
spring.cloud.config.server:
  git: {{uri: '{uri}', refresh-rate: 3600}}
  vault: {{port: {port}, kv-version: 2}}
  jdbc.sql: SELECT `KEY`, `VALUE` FROM PROPERTIES WHERE APPLICATION=? AND PROFILE=? AND LABEL=? AND `KEY` <> '?'
",
        url = database.url().replace("mariadb", "mysql"),
        password = Database::PASSWORD,
        port = vault.port(),
        uri = remote.uri(),
    );
    let pair = Pair::with_stores(&settings).await?;
    let requests = reads(&SELECTORS).into_iter().map(|it| it.token(Vault::ROOT));
    pair.agree_on(&Vec::from_iter(requests.chain([Request::get("/shop/dev")]))).await
}
