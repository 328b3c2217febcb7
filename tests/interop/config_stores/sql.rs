//! The same story on PostgreSQL and on MariaDB.

use std::{io::Write, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use muster_harness::{Ca, Database, Engine, Proxy, eventually, free_port};
use serde_json::{Value, json};

use super::Config;

async fn start(url: &str, mut sql: Value) -> Result<Config> {
    (sql["url"], sql["username"], sql["password"]) =
        (url.into(), "config".into(), Database::PASSWORD.into());
    Config::start(json!({ "sql": sql })).await
}

#[tokio::test]
async fn postgresql() -> Result<()> {
    story(Engine::Postgres).await
}

#[tokio::test]
async fn mariadb() -> Result<()> {
    story(Engine::MariaDb).await
}

async fn story(engine: Engine) -> Result<()> {
    let ca = Ca::new()?;
    let database = Database::start(engine, Some(&ca)).await?;
    database.insert(&[["shop", "", "master", "n", "first"], ["pay", "", "master", "n", "pays"]])?;
    queries(&database).await?;
    tls(&database, engine, &ca).await?;
    trouble(&database, engine).await
}

async fn queries(database: &Database) -> Result<()> {
    database.execute("INSERT INTO PROPERTIES VALUES ('shop', NULL, 'master', 'nothing', NULL)")?;
    let absent = SocketAddr::from(([127, 0, 0, 1], free_port()?));
    let config = start(&database.url().replace("//", &format!("//{absent},")), json!({})).await?;
    config.comes_to_give("shop", 200, "first").await?;
    assert_eq!(config.read_with("shop", None).await?.1, "n: first");
    // A name is only ever a value.
    for name in ["x' OR '1'='1", "x'; DROP TABLE PROPERTIES; --", "😀"] {
        assert_eq!(config.read_with(name, None).await?, (200, String::new()), "{name}");
    }

    let query = "SELECT APPLICATION, count(*) FROM PROPERTIES WHERE APPLICATION = ? AND ? <> '?' AND LABEL = ? GROUP BY 1;";
    start(&database.url(), json!({ "query": query }))
        .await?
        .comes_to_give("shop", 200, "shop: 2")
        .await?;
    let query = "SELECT a, b FROM misspelt WHERE a = ? AND b = ? AND c = ?";
    start(&database.url(), json!({ "query": query }))
        .await?
        .comes_to_give("shop", 503, "misspelt")
        .await?;
    let wrong = start(&format!("{}?password=hunter3", database.url()), json!({})).await?;
    wrong.comes_to_give("shop", 503, "config").await?;
    wrong.server.logged("ERROR").await?;
    assert!(!wrong.server.log().contains("hunter"));
    Ok(())
}

/// The certificate names `localhost`, and not its address.
async fn tls(database: &Database, engine: Engine, ca: &Ca) -> Result<()> {
    let (by_address, stranger, client) = (database.url(), Ca::new()?, ca.client("config")?);
    let by_name = by_address.replace("127.0.0.1", "localhost");
    let [trusted, untrusted] = [ca, &stranger].map(|ca| ca.cert_path().display());
    let rules = database.execute(if engine == Engine::Postgres {
        "SHOW hba_file"
    } else {
        "ALTER USER config REQUIRE X509"
    })?;
    let demand = async |rule: &str| {
        std::fs::write(&rules, format!("local all all trust\n{rule}\n"))?;
        let before = database.execute("SELECT pg_conf_load_time()")?;
        database.execute("SELECT pg_reload_conf()")?;
        eventually("new rules", async || {
            (database.execute("SELECT pg_conf_load_time()")? != before).then_some(()).context("old")
        })
        .await
    };
    if engine == Engine::Postgres {
        demand("hostssl all all all scram-sha-256 clientcert=verify-full").await?;
    }
    let mut cases = vec![
        (by_address.clone(), 200, "first"),
        (format!("{by_name}?sslmode=verify-full&sslrootcert={trusted}"), 200, "first"),
        (
            format!("{by_address}?sslmode=verify-full&sslrootcert={trusted}"),
            503,
            "not valid for name",
        ),
        (format!("{by_name}?sslrootcert={untrusted}"), 503, "UnknownIssuer"),
        (format!("{by_name}?sslmode=verify-ca&sslrootcert={untrusted}"), 503, "UnknownIssuer"),
        (format!("{by_address}?sslmode=disable"), 503, "config"),
    ];
    let host = if engine == Engine::Postgres { &by_address } else { &by_name };
    cases.push((format!("{host}?sslmode=verify-ca&sslrootcert={trusted}"), 200, "first"));
    for (url, status, text) in cases {
        let config =
            start(&url, json!({ "tls": { "cert": client.cert_path, "key": client.key_path } }))
                .await?;
        config.comes_to_give("shop", status, text).await.context(url)?;
    }
    match engine {
        Engine::Postgres => demand("host all all all scram-sha-256").await,
        Engine::MariaDb => database.execute("ALTER USER config REQUIRE NONE").map(drop),
    }
}

async fn trouble(database: &Database, engine: Engine) -> Result<()> {
    let link = Proxy::to(database.addr).await?;
    let config = start(&database.url_at(link.addr()), json!({ "timeout": "3s" })).await?;
    config.comes_to_give("shop", 200, "first").await?;

    link.cut();
    database.execute(r#"UPDATE PROPERTIES SET "VALUE" = 'second' WHERE "VALUE" = 'first'"#)?;
    config.gives("shop", 200, "first").await?;
    config.gives("pay", 503, "cannot read").await?;
    link.heal();
    config.comes_to_give("shop", 200, "second").await?;

    // A query that has timed out behind a lock must not stay in the database.
    let (lock, waiting) = match engine {
        Engine::Postgres => (
            "BEGIN; LOCK TABLE PROPERTIES;\n",
            "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock'",
        ),
        Engine::MariaDb => (
            "LOCK TABLES PROPERTIES WRITE;\n",
            "SELECT id FROM information_schema.processlist WHERE state LIKE '%lock'",
        ),
    };
    let mut holder = database.client("config")?.spawn()?;
    holder.stdin.as_mut().context("no input")?.write_all(lock.as_bytes())?;
    let outcome = async {
        eventually("a timeout", async || {
            config.gives("shop", 200, "second").await?;
            config.server.log().contains("did not answer").then_some(()).context("none yet")
        })
        .await?;
        let first = eventually("a query to wait", async || {
            Some(database.execute(waiting)?).filter(|it| !it.is_empty()).context("none")
        })
        .await?;
        eventually("that query to end", async || {
            let now = database.execute(waiting)?;
            ensure!(first.lines().all(|id| !now.lines().any(|it| it == id)), "{now}");
            Ok(())
        })
        .await
    };
    let outcome = outcome.await;
    holder.wait()?;
    outcome?;

    database.execute("REVOKE SELECT ON PROPERTIES FROM config")?;
    config.comes_to_give("shop", 503, "denied").await?;
    config.reports("denied").await?;
    database.execute("GRANT SELECT ON PROPERTIES TO config")?;
    config.comes_to_give("shop", 200, "second").await
}
