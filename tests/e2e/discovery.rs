//! The SDK against real registry nodes.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::{Result, ensure};
use axum::{Router, routing::get};
use muster_harness::{
    Ca, Launch, PATIENCE, Proxy,
    echo::{EchoClient, EchoRequest, Echoer},
    free_port,
};
use muster_net::{ClientTls, Credentials, ServerTls};
use muster_sdk::{
    discovery::{Problem, Roster, Status, View},
    registration::Host,
};
use muster_tests::{application, registry_cluster, urls_of};
use tokio::net::TcpListener;

async fn until(roster: &Roster, condition: impl FnMut(&View) -> bool) -> Result<Arc<View>> {
    let view = tokio::time::timeout(PATIENCE, roster.wait_for(condition)).await;
    view.map_err(|_| anyhow::anyhow!("the roster stayed at {:?}", roster.view()))
}

#[tokio::test]
async fn what_an_instance_reports_reaches_its_callers() -> Result<()> {
    let registry = registry_cluster(1).await?;
    let url = urls_of(&registry);
    let roster = application("orders", &url).connect().await?.discover("STOCK");
    assert!(roster.settled().await.problem().is_none());

    let stock = application("Stock", &url)
        .zone("east")
        .version("1.2")
        .weight(3)
        .metadata("owner", "ann")
        .connect()
        .await?;
    let lease = stock.register("127.0.0.1:81".parse()?).await?;
    let view = until(&roster, |view| view.members().len() == 1).await?;
    let listed = &view.instances()[0];
    assert_eq!((&*listed.id, &*listed.address.to_string()), ("127.0.0.1:Stock:81", "127.0.0.1:81"));
    assert_eq!(
        (&*listed.zone, &*listed.version, listed.weight, &*listed.metadata["owner"]),
        ("east", "1.2", 3, "ann")
    );

    lease.set_status(Status::OutOfService);
    until(&roster, |view| view.members().is_empty()).await?;
    lease.set_status(Status::Up);
    until(&roster, |view| view.members().len() == 1).await?;
    drop(lease);
    until(&roster, |view| view.members().is_empty() && view.instances().is_empty()).await?;

    let by_name = application("stock", &url).host(Host::Name).connect().await?;
    let _lease = by_name.register("127.0.0.1:82".parse()?).await?;
    let view = until(&roster, |view| view.instances().len() == 1).await?;
    assert_eq!(view.instances()[0].address.host(), gethostname::gethostname().to_string_lossy());
    Ok(())
}

#[tokio::test]
async fn applications_start_before_the_registry_and_outlive_its_loss_of_memory() -> Result<()> {
    let port = free_port()?;
    let url = format!("http://127.0.0.1:{port}");
    let _lease =
        application("stock", &url).connect().await?.register("127.0.0.1:81".parse()?).await?;
    let roster = application("orders", &url).connect().await?.discover("stock");
    assert!(
        matches!(roster.settled().await.problem(), Some(Problem::Unreachable(why)) if why.contains(&url))
    );

    let mut registry = Launch::muster("muster-registry")?.port(port).start().await?;
    let before = until(&roster, |view| view.instances().len() == 1).await?;
    registry.kill()?;
    registry.wipe_dir()?;
    registry.restart().await?;
    until(&roster, |view| {
        assert_eq!(view.members().len(), 1, "there was a gap");
        view.version() > before.version() && view.instances().len() == 1
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn clients_learn_the_other_nodes_and_move_when_theirs_dies_or_hangs() -> Result<()> {
    let mut nodes = registry_cluster(3).await?;
    let hanging = Proxy::to(nodes[1].addr()).await?;
    let first = application("stock", &nodes[0].url())
        .connect()
        .await?
        .register("127.0.0.1:81".parse()?)
        .await?;
    let mut rosters = Vec::new();
    for only_url in [nodes[0].url(), hanging.url()] {
        let roster = application("orders", &only_url).connect().await?.discover("stock");
        until(&roster, |view| view.instances().len() == 1).await?;
        rosters.push(roster);
    }

    nodes[0].kill()?;
    hanging.hang();
    first.set_metadata("moved", "yes");
    for roster in &rosters {
        until(roster, |view| {
            assert_eq!(view.instances().len(), 1, "there was a gap");
            view.instances()[0].metadata.contains_key("moved")
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_refusal_is_an_error_that_says_why() -> Result<()> {
    let settings = tempfile::NamedTempFile::with_suffix(".yml")?;
    std::fs::write(
        &settings,
        "users: [{name: stock, token: t0ken, grants: {register: stock, discover: stock}}]",
    )?;
    let registry =
        Launch::muster("muster-registry")?.arg("--settings").arg(settings.path()).start().await?;
    let connect = |name| {
        application(name, &registry.url())
            .credentials(Credentials::bearer("t0ken").unwrap())
            .connect()
    };
    let address = "127.0.0.1:81".parse()?;

    let stranger = application("stock", &registry.url()).connect().await?;
    assert!(
        stranger
            .register(address)
            .await
            .unwrap_err()
            .to_string()
            .contains("credentials are needed")
    );
    assert!(
        connect("mail")
            .await?
            .register(address)
            .await
            .unwrap_err()
            .to_string()
            .contains("lacks the grant `register`")
    );
    let stock = connect("stock").await?;
    let _lease = stock.register(address).await?;
    assert!(matches!(stock.discover("mail").settled().await.problem(), Some(Problem::Refused(_))));
    assert_eq!(stock.discover("stock").settled().await.instances().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_service_is_found_and_called_over_mutual_tls_while_its_checks_pass() -> Result<()> {
    let ca = Ca::new()?;
    let (served, shown) = (ca.server()?, ca.client("application")?);
    let launch = Launch::muster("muster-registry")?
        .env("MUSTER_TLS_CERT", &served.cert_path)
        .env("MUSTER_TLS_KEY", &served.key_path);
    let registry = launch
        .env("MUSTER_TLS_CLIENT_CA", ca.cert_path())
        .https(ca.https_as(&shown)?)
        .start()
        .await?;
    let tls = ClientTls::new(Some(ca.cert_path()), Some((&shown.cert_path, &shown.key_path)))?;

    let healthy = Arc::new(AtomicBool::new(false));
    let database = healthy.clone();
    let server = application("stock", &registry.url())
        .tls(tls.clone())
        .host("localhost")
        .connect()
        .await?
        .server(TcpListener::bind("127.0.0.1:0").await?)
        .tls(ServerTls::new(&served.cert_path, &served.key_path, Some(ca.cert_path()))?)
        .grpc(Echoer::new("stock").server())
        .http(Router::new().route("/count", get(async || "7")))
        .health_check("database", move || {
            std::future::ready(database.load(Relaxed).then_some(()).ok_or("it is down"))
        })
        .health_interval(std::time::Duration::from_millis(50));
    tokio::spawn(server.run(std::future::pending::<()>()));

    let orders = application("orders", &registry.url()).tls(tls).connect().await?;
    let roster = orders.discover("stock");
    assert_eq!(
        until(&roster, |view| view.instances().len() == 1).await?.instances()[0].status,
        Status::Down
    );
    healthy.store(true, Relaxed);
    ensure!(
        until(&roster, |view| view.members().len() == 1).await?.instances()[0].address.is_secure()
    );
    assert_eq!(orders.http("stock").client().get("/count").send().await?.text().await?, "7");
    assert_eq!(
        EchoClient::new(orders.grpc("stock").channel())
            .say(EchoRequest::new("hi"))
            .await?
            .into_inner()
            .served_by,
        "stock"
    );
    healthy.store(false, Relaxed);
    until(&roster, |view| view.members().is_empty()).await.map(drop)
}

#[tokio::test]
async fn with_discovery_off_nothing_contacts_the_registry() -> Result<()> {
    let registry = &registry_cluster(1).await?[0];
    let link = Proxy::to(registry.addr()).await?;
    let alone = application("stock", &link.url()).without_discovery().connect().await?;
    let drained = alone.server(TcpListener::bind("127.0.0.1:0").await?).run(async {}).await?;
    let error = alone.http("orders").client().get("/").send().await.unwrap_err().to_string();
    assert!(error.contains("discovery is switched off"), "{error}");
    assert_eq!((drained.laggards.len(), link.accepted()), (0, 0));
    Ok(())
}
