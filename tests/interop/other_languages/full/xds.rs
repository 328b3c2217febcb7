//! The xDS clients of gRPC for Go, Python, Java and Node.

use std::{collections::VecDeque, fs, process::Command};

use anyhow::{Context, Result, ensure};
use muster_harness::{Ca, Launch, Server, Signal, eventually};
use muster_net::{Dialer, Link};
use muster_proto::turbine::{ViewRequest, turbine_client::TurbineClient};
use serde_json::json;
use tempfile::TempDir;

use super::fleet::{Client, LANGUAGES, program, run, stock, until_listed};

async fn registry() -> Result<Server> {
    Launch::muster("muster-registry")?.start().await
}

async fn until_on_the_map(aggregator: &str, caller: &str, callee: &str) -> Result<()> {
    let client = TurbineClient::new(Link::new(aggregator.parse()?, Dialer::default()));
    eventually(&format!("calls from {caller} to {callee}"), async || {
        let edges = client.clone().get_view(ViewRequest::default()).await?.into_inner().edges;
        let edge = edges.iter().find(|edge| edge.caller == caller && edge.callee == callee);
        ensure!(edge.is_some_and(|edge| edge.rate > 0.0 && edge.error_percent == 0.0), "{edges:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn no_client_fails_a_call_through_twenty_replacements_and_each_is_on_the_map() -> Result<()> {
    let registry = registry().await?;
    let flags = ["--registry", &registry.url()];
    let aggregator = Launch::muster("muster-turbine")?.args(flags).start().await?;
    let mut instances =
        VecDeque::from([stock(&registry, &[], &[]).await?, stock(&registry, &[], &[]).await?]);
    let clients = Client::in_each_language(&flags, "stock", "Get")?;
    for _ in 0..20 {
        let new = instances.push_back_mut(stock(&registry, &[], &[]).await?);
        for client in &clients {
            client.reaches(new).await?;
        }
        instances.pop_front().context("there are three")?.stop().await?;
    }
    for (client, language) in clients.iter().zip(LANGUAGES) {
        until_on_the_map(&aggregator.url(), language, "stock").await?;
        assert_eq!(client.failures(), [""; 0], "{language}");
        println!("{language}: {} calls, and none failed", client.calls().len());
    }
    assert!(!registry.log().contains("an xDS client has a problem"));
    Ok(())
}

#[tokio::test]
async fn clients_obey_weights_and_zones_and_outlast_a_restart_of_the_registry() -> Result<()> {
    let mut registry = registry().await?;
    let mut light = stock(&registry, &["--zone", "east"], &[]).await?;
    let mut heavy = stock(&registry, &["--zone", "east", "--weight", "4"], &[]).await?;
    let far = stock(&registry, &["--zone", "west"], &[]).await?;
    let clients = Client::in_each_language(
        &["--registry", &registry.url(), "--zone", "east"],
        "STOCK",
        "Get",
    )?;
    for client in &clients {
        let is_a_fifth = |calls: &usize| (70..=130).contains(calls);
        client
            .until(500, |ports| {
                ports.len() == 2 && ports.get(&light.port()).is_some_and(is_a_fifth)
            })
            .await?;
        assert!(!client.calls().contains(&format!("ok {}", far.port())));
    }
    registry.restart().await?;
    // A drain cannot wait for a client that has not come back yet.
    let new = stock(&registry, &["--zone", "east"], &[]).await?;
    for client in &clients {
        client.reaches(&new).await?;
    }
    for instance in [&mut light, &mut heavy, &mut { new }] {
        instance.stop().await?;
    }
    for client in &clients {
        client.reaches(&far).await?;
        assert_eq!(client.failures(), [""; 0], "{}", client.process.name());
    }
    Ok(())
}

#[tokio::test]
async fn no_client_fails_a_call_when_the_registry_loses_its_data() -> Result<()> {
    let launch = Launch::muster("muster-registry")?.env("MUSTER_LEASES_REFILL", "20s");
    let mut registry = launch.start().await?;
    let mut old = stock(&registry, &[], &[]).await?;
    let clients = Client::in_each_language(&["--registry", &registry.url()], "stock", "Get")?;
    for client in &clients {
        client.reaches(&old).await?;
    }
    // The program goes on serving, and is not registered again before every client is back.
    old.signal(Signal::STOP)?;
    registry.kill()?;
    registry.wipe_dir()?;
    registry.restart().await?;
    eventually("every client to be back", async || {
        let watchers = registry.metric("muster_registry_watchers").await?;
        ensure!(watchers >= LANGUAGES.len() as u64, "{watchers} are");
        Ok(())
    })
    .await?;
    old.signal(Signal::CONT)?;
    let new = stock(&registry, &[], &[]).await?;
    for client in &clients {
        client.reaches(&new).await?;
        assert_eq!(client.failures(), [""; 0], "{}", client.process.name());
    }
    Ok(())
}

#[tokio::test]
async fn only_idempotent_methods_are_retried_a_failing_instance_is_ejected_and_calls_time_out()
-> Result<()> {
    let registry = registry().await?;
    let metadata =
        ["--metadata", "muster.idempotent=test.Stock/Get", "--metadata", "muster.timeout=5s"];
    let good = stock(&registry, &metadata, &[]).await?;
    let _bad = stock(&registry, &metadata, &["fail"]).await?;
    let flags = ["--registry", &registry.url()];
    for language in LANGUAGES {
        let [get, put, hang] =
            ["Get", "Put", "Hang"].map(|method| Client::start(language, &flags, "stock", method));
        let (get, put, hang) = (get?, put?, hang?);
        put.process.logged("told to fail").await?;
        if language != "java" {
            put.until(50, |ports| ports.keys().eq([&good.port()])).await?;
        }
        get.until(100, |ports| ports.keys().eq([&good.port()])).await?;
        // Until its connection to the good instance is ready, a client has only the bad one to try again.
        let mut settled = get.calls().into_iter().skip_while(|call| !call.starts_with("ok"));
        assert_eq!(settled.find(|call| !call.starts_with("ok")), None, "{language}");
        hang.process.logged("failed 4 ").await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_unknown_name_fails_as_having_no_instances_and_works_once_it_has() -> Result<()> {
    let registry = registry().await?;
    let clients = Client::in_each_language(&["--registry", &registry.url()], "stock", "Get")?;
    for client in &clients {
        let failure = client.process.logged("failed 14 ").await?;
        println!("{}: {failure}", client.process.name());
        assert!(!failure.to_lowercase().contains("listener"), "{failure}");
    }
    let instance = stock(&registry, &[], &[]).await?;
    for client in &clients {
        client.reaches(&instance).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_clients_certificate_gives_it_its_users_grants() -> Result<()> {
    let (ca, folder) = (Ca::new()?, TempDir::new()?);
    let (own, shop) = (ca.server()?, ca.issue("shop", &["shop.test"])?);
    let settings = json!({
        "tls": {"cert": own.cert_path, "key": own.key_path, "client_ca": ca.cert_path(), "client_ca_optional": true},
        "users": [
            {"name": "shop", "certificate": "shop.test", "grants": {"discover": "stock"}},
            {"name": "anonymous", "grants": {"register": "stock"}},
        ],
    });
    let file = folder.path().join("settings.yml");
    fs::write(&file, settings.to_string())?;
    let registry = Launch::muster("muster-registry")?
        .arg("--settings")
        .arg(file)
        .https(ca.https()?)
        .start()
        .await?;
    let [authority, cert, key] =
        [ca.cert_path(), &shop.cert_path, &shop.key_path].map(|it| it.display().to_string());
    let url = registry.url().replace("127.0.0.1", "localhost");
    let backend = program("bin/backend")?;
    let instance =
        run(&url, "stock", &["--tls-ca", &authority], [backend.as_os_str(), "{port}".as_ref()])?;

    let flags =
        ["--registry", &url, "--tls-ca", &authority, "--tls-cert", &cert, "--tls-key", &key];
    // Java's client ignores the files in a bootstrap file, and Node's has no TLS for xDS.
    for language in ["go", "python"] {
        Client::start(language, &flags, "stock", "Get")?.reaches(&instance).await?;
    }
    Client::start("go", &flags[..4], "stock", "Get")?
        .process
        .logged("Unauthenticated")
        .await
        .map(drop)
}

/// The page's two programs are taken from the page itself.
#[tokio::test]
async fn the_manuals_python_and_go_services_join_the_demo() -> Result<()> {
    let (page, folder) = (include_str!("../../../../docs/other-languages.md"), TempDir::new()?);
    let save = |language: &str, name: &str| {
        let block = page
            .split(&format!("```{language}\n"))
            .nth(1)
            .and_then(|rest| rest.split("```").next());
        fs::write(folder.path().join(name), block.context("the page has no such block")?)?;
        anyhow::Ok(folder.path().join(name))
    };
    let (reviews, source, ratings) =
        (save("python", "reviews.py")?, save("go", "ratings.go")?, folder.path().join("ratings"));
    let built = Command::new("go")
        .args(["build", "-o"])
        .args([&ratings, &source])
        .current_dir(program("go")?)
        .output()?;
    ensure!(built.status.success(), "{built:?}");

    let demo = Launch::program("muster up", muster_harness::binary("muster")?)
        .args(["up", "--demo", "--any-ports", "--registry-port", "{port}", "--data-dir", "{dir}"])
        .start()
        .await?;
    let ratings = run(&demo.url(), "ratings", &[], [ratings.as_os_str(), "{port}".as_ref()])?;
    until_listed(&demo, &ratings).await?;
    let python = program("venv/bin/python")?;
    let _reviews = run(
        &demo.url(),
        "reviews",
        &[],
        [python.as_os_str(), reviews.as_os_str(), "{port}".as_ref()],
    )?;

    demo.logged("Ready.").await?;
    let printed = demo.log();
    let aggregator = printed.lines().find_map(|line| line.strip_prefix("turbine"));
    let aggregator = aggregator.context("it did not say where the aggregator is")?.trim();
    until_on_the_map(aggregator, "ratings", "orders").await?;
    until_on_the_map(aggregator, "reviews", "ratings").await
}
