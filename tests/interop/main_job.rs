//! The main job: a Rust service and both Spring applications, against `muster up`.

use std::{future, net::SocketAddr};

use anyhow::{Result, ensure};
use axum::{Router, extract::Path, routing::get};
use muster_harness::{
    GitRepo, Launch, Server, binary, eventually, free_port, http,
    spring::{App, Release},
    text_of,
};
use muster_sdk::Muster;
use tokio::net::TcpListener;

/// Serves `/hello` and `/call/SERVICE` as the Spring applications do.
async fn rust_service(name: &'static str, registry: &str, config: &str) -> Result<SocketAddr> {
    let muster = Muster::builder(name).registry(registry).config_server(config).connect().await?;
    let greeting = muster.config().bind::<String>("greeting")?;
    let hello = async move || format!("{} from {name}", greeting.get());
    let caller = muster.clone();
    let call = async move |Path(service): Path<String>| {
        caller.http(&service).client().get("/hello").send().await?.text().await
    };
    let routes = Router::new().route("/hello", get(hello)).route("/call/{service}", get(call));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let addr = listener.local_addr()?;
    tokio::spawn(muster.server(listener).http(routes).run(future::pending::<()>()));
    Ok(addr)
}

/// Waits until the registry lists every service, and each reaches every other by name.
async fn all_call_all(registry: &Server, fleet: &[(&str, String)], greeting: &str) -> Result<()> {
    for (callee, _) in fleet {
        eventually(&format!("{callee} to be listed"), async || {
            let listing = registry.get_json(&format!("/eureka/apps/{callee}")).await?;
            ensure!(listing["application"]["instance"][0]["status"] == "UP", "{listing}");
            Ok(())
        })
        .await?;
        for (caller, url) in fleet {
            let call = async || text_of(http().get(format!("{url}/call/{callee}"))).await;
            let reply = eventually(&format!("{caller} to reach {callee}"), call).await?;
            assert_eq!(reply, format!("{greeting} from {callee}"), "called by {caller}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn services_call_each_other_follow_git_and_outlive_the_registry() -> Result<()> {
    let repo = GitRepo::with_files([("application.yml", "greeting: Good morning")])?;
    let config_port = free_port()?;
    let mut up = Launch::program("muster up", binary("muster")?)
        .args(["up", "--any-ports", "--data-dir", "{dir}", "--git-uri", &repo.uri()])
        .args(["--registry-port", "{port}", "--config-port", &config_port.to_string()])
        .start()
        .await?;
    up.logged("Ready.").await?;
    let (registry, config) = (up.url(), format!("http://127.0.0.1:{config_port}"));

    let spring = async |release, name| {
        App::new(release, name)
            .registry(&registry)
            .config(&config)
            .refreshed()
            .launch()?
            .start()
            .await
    };
    let (current, hoxton, rust) = tokio::try_join!(
        spring(Release::Current, "current"),
        spring(Release::Hoxton, "hoxton"),
        rust_service("rust", &registry, &config),
    )?;
    let mut fleet = vec![
        ("current", current.url()),
        ("hoxton", hoxton.url()),
        ("rust", format!("http://{rust}")),
    ];
    all_call_all(&up, &fleet, "Good morning").await?;

    let push_and_refresh = async |fleet: &[(&str, String)], greeting: &str| {
        repo.commit_files([("application.yml", format!("greeting: {greeting}"))])?;
        for (name, url) in fleet {
            // Hoxton's Tomcat may drop a new connection soon after a reader of its Hystrix stream was killed.
            let refresh = async || {
                text_of(http().post(format!("{url}/actuator/refresh"))).await?;
                text_of(http().get(format!("{url}/hello"))).await
            };
            let hello = eventually(&format!("{name} to answer a refresh"), refresh).await?;
            assert_eq!(hello, format!("{greeting} from {name}"));
        }
        anyhow::Ok(())
    };
    push_and_refresh(&fleet, "Good evening").await?;

    up.restart().await?;
    all_call_all(&up, &fleet, "Good evening").await?;

    // With no snapshot to restore them from, only the services themselves can bring themselves back.
    up.kill()?;
    up.wipe_dir()?;
    up.restart().await?;
    all_call_all(&up, &fleet, "Good evening").await?;

    // No cache can know of a newcomer, so reaching it shows that each follows the registry again.
    fleet.push(("late", format!("http://{}", rust_service("late", &registry, &config).await?)));
    push_and_refresh(&fleet, "Good night").await?;
    all_call_all(&up, &fleet, "Good night").await
}
