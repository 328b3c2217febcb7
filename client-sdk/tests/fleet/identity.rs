//! Mutual TLS between services, on real sockets: whom a client reaches, and whom a server lets in.

use std::{future::pending, net::SocketAddr};

use anyhow::Result;
use axum::{Extension, Router, routing::get};
use muster_harness::{
    Ca,
    echo::{EchoClient, EchoRequest, Echoer},
    eventually,
};
use muster_sdk::{
    Muster,
    config::MemorySource,
    discovery::Roster,
    net::{Address, ClientTls, PeerIdentity, ServerTls},
    server::Server,
};
use tokio::net::TcpListener;
use tonic::{Code, Request, Status, service::interceptor::InterceptedService};

const STOCK: &str = "spiffe://shop/sa/stock";
const ORDERS: &str = "spiffe://shop/sa/orders";

async fn configured(
    name: &str,
    yaml: &str,
    instances: &[Address],
    tls: ClientTls,
) -> Result<(Muster, MemorySource)> {
    let (config, roster) = (MemorySource::new(), Roster::fixed(instances.to_vec()));
    config.set(yaml).await?;
    let builder = Muster::builder(name).discovery(move |_: &str| roster.clone()).tls(tls);
    Ok((builder.without_config_server().config_source(config.clone()).connect().await?, config))
}

/// A server of `stock`, with mutual TLS unless its certificate is to have no `names`.
async fn server(ca: &Ca, names: &[&str]) -> Result<(Server, Address, MemorySource)> {
    let (muster, config) = configured("stock", "a: 1", &[], ClientTls::default()).await?;
    let socket = TcpListener::bind("127.0.0.1:0").await?;
    let address = Address::new("127.0.0.1", socket.local_addr()?.port(), !names.is_empty());
    let who = async |caller: Option<Extension<PeerIdentity>>| {
        caller.map(|it| it.to_string()).unwrap_or_default()
    };
    let mut server = muster.server(socket).http(Router::new().route("/", get(who)));
    if !names.is_empty() {
        let own = ca.issue("stock", names)?;
        server = server.tls(ServerTls::new(&own.cert_path, &own.key_path, Some(ca.cert_path()))?);
    }
    Ok((server, address, config))
}

async fn serving(ca: &Ca, names: &[&str]) -> Result<Address> {
    let (server, address, _) = server(ca, names).await?;
    tokio::spawn(server.run(pending::<()>()));
    Ok(address)
}

async fn caller(
    ca: &Ca,
    names: &[&str],
    yaml: &str,
    instances: &[Address],
) -> Result<(Muster, MemorySource)> {
    let own = ca.issue("orders", names)?;
    let tls = ClientTls::new(Some(ca.cert_path()), Some((&own.cert_path, &own.key_path)))?;
    configured("orders", yaml, instances, tls).await
}

#[tokio::test]
async fn a_client_reaches_only_the_service_that_it_asked_for() -> Result<()> {
    let ca = Ca::new()?;
    let (by_name, by_id) =
        (serving(&ca, &["stock.shop.svc"]).await?, serving(&ca, &[STOCK]).await?);
    let other_service =
        serving(&ca, &["127.0.0.1", "mail.shop.svc", "spiffe://shop/sa/mail"]).await?;
    let (two_ids, plain) = (serving(&ca, &[STOCK, ORDERS]).await?, serving(&ca, &[]).await?);
    let untrusted = serving(&Ca::new()?, &[STOCK]).await?;
    let (name, id) = (
        "muster.client.default.identity: '{service}.shop.svc'",
        "muster.client.stock.identity: spiffe://shop/sa/stock",
    );
    let cases = [
        (name, &by_name, ORDERS),
        (id, &by_id, ORDERS),
        (
            "muster.client.stock.identity: [a.shop.svc, 'spiffe://shop/sa/{service}']",
            &by_id,
            ORDERS,
        ),
        ("a: 1", &other_service, ORDERS),
        ("a: 1", &by_name, "set the client's `identity`"),
        (
            name,
            &other_service,
            "expected stock.shop.svc, but it names spiffe://shop/sa/mail, mail.shop.svc",
        ),
        (id, &other_service, "expected spiffe://shop/sa/stock"),
        (id, &two_ids, "no SPIFFE id"),
        (id, &untrusted, "UnknownIssuer"),
        (id, &plain, "it has no TLS"),
        // A mistake in the configuration never turns the check off.
        (
            "muster.client.stock: { identity: stock.shop.svc, attempts: many }",
            &other_service,
            "expected stock.shop.svc",
        ),
        ("muster.client.stock.identity: https://stock", &other_service, "malformed"),
    ];
    for (yaml, address, expected) in cases {
        let (orders, _) = caller(&ca, &[ORDERS], yaml, std::slice::from_ref(address)).await?;
        let outcome = async { orders.http("Stock").client().get("/").send().await?.text().await };
        let outcome = outcome.await.unwrap_or_else(|error| error.to_string());
        assert!(outcome.contains(expected), "{yaml}: {outcome}");
        assert_eq!(
            orders.tcp("stock").client().connect().await.is_ok(),
            expected == ORDERS,
            "{yaml}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_new_identity_applies_to_open_connections_and_no_default_replaces_the_codes() -> Result<()>
{
    let ca = Ca::new()?;
    let instances = [serving(&ca, &[STOCK]).await?];
    let (orders, config) =
        caller(&ca, &[ORDERS], "muster.client.default.identity: a.svc", &instances).await?;
    let client = orders.http("stock").identity(STOCK).client();
    client.get("/").send().await?;
    config.set("muster.client.stock.identity: a.svc").await?;
    assert!(!client.get("/").send().await.unwrap_err().was_sent());
    Ok(())
}

#[tokio::test]
async fn a_server_admits_callers_by_name() -> Result<()> {
    let ca = Ca::new()?;
    let (stock, address, config) = server(&ca, &["127.0.0.1"]).await?;
    tokio::spawn(
        stock.grpc(Echoer::new("one").server()).admit([ORDERS, "*.ops.svc"]).run(pending::<()>()),
    );
    let answers = async |name: &str| {
        let (muster, _) = caller(&ca, &[name], "a: 1", std::slice::from_ref(&address)).await?;
        let said = EchoClient::new(muster.grpc("stock").channel()).say(EchoRequest::new("")).await;
        let statuses = (fetch(&muster, "/").await?, fetch(&muster, "/actuator/health").await?);
        anyhow::Ok((said.map_or_else(|it| it.code(), |_| Code::Ok), statuses.0, statuses.1))
    };
    let (admitted, refused) = ((Code::Ok, 200, 200), (Code::PermissionDenied, 403, 200));
    assert_eq!([answers(ORDERS).await?, answers("cli.ops.svc").await?], [admitted; 2]);
    assert_eq!([answers(STOCK).await?, answers("orders.shop.svc").await?], [refused; 2]);
    config.set("muster.server.default.admit: orders.shop.svc").await?;
    assert_eq!(answers("orders.shop.svc").await?, refused);
    config.set("muster.server.stock.admit: orders.shop.svc").await?;
    assert_eq!([answers("orders.shop.svc").await?, answers(ORDERS).await?], [admitted, refused]);
    assert!(config.set("muster.server.stock.admit: 'a b'").await.is_err());

    let error = server(&ca, &[]).await?.0.admit([ORDERS]).run(async {}).await.unwrap_err();
    assert!(error.to_string().contains("admit needs TLS"), "{error}");
    Ok(())
}

async fn fetch(caller: &Muster, path: &str) -> Result<u16> {
    Ok(crate::fetch(caller, "stock", path).await?.0)
}

#[tokio::test]
async fn a_grpc_handler_sees_its_caller_as_on_tonics_own_server() -> Result<()> {
    let ca = Ca::new()?;
    for (names, expected) in
        [(&["127.0.0.1"][..], format!("Some(1) Some({ORDERS:?})")), (&[], "None None".into())]
    {
        let show = |request: Request<()>| {
            let ip = |address: Option<SocketAddr>| {
                address.map(|it| it.ip().to_string()).unwrap_or_default()
            };
            let (certificates, caller) =
                (request.peer_certs(), request.extensions().get::<PeerIdentity>());
            let (from, to) = (ip(request.remote_addr()), ip(request.local_addr()));
            let (count, id) =
                (certificates.map(|it| it.len()), caller.and_then(PeerIdentity::spiffe_id));
            Err(Status::aborted(format!("{from} {to} {count:?} {id:?}")))
        };
        let (stock, address, _) = server(&ca, names).await?;
        tokio::spawn(
            stock
                .grpc(InterceptedService::new(Echoer::new("one").server(), show))
                .run(pending::<()>()),
        );
        let (orders, _) = caller(&ca, &[ORDERS], "a: 1", &[address]).await?;
        let seen = EchoClient::new(orders.grpc("stock").channel()).say(EchoRequest::new("")).await;
        assert_eq!(seen.unwrap_err().message(), format!("127.0.0.1 127.0.0.1 {expected}"));
    }
    Ok(())
}

#[tokio::test]
async fn probes_and_metrics_need_no_certificate_on_a_port_of_their_own() -> Result<()> {
    let ca = Ca::new()?;
    let ((stock, address, _), socket) =
        (server(&ca, &["127.0.0.1"]).await?, TcpListener::bind("127.0.0.1:0").await?);
    let (kubelet, _) =
        configured("kubelet", "a: 1", &[socket.local_addr()?.into()], ClientTls::default()).await?;
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let stock = stock.management(socket).min_drain(muster_harness::PATIENCE);
    tokio::spawn(stock.run(async { _ = stopped.await }));
    let (orders, _) = caller(&ca, &[ORDERS], "a: 1", &[address]).await?;
    for (path, expected) in
        [("/", [200, 404]), ("/metrics", [404, 200]), ("/actuator/health/readiness", [200, 200])]
    {
        assert_eq!([fetch(&orders, path).await?, fetch(&kubelet, path).await?], expected, "{path}");
    }
    drop(stop);
    eventually("readiness to fail", async || {
        anyhow::ensure!(fetch(&kubelet, "/actuator/health/readiness").await? == 503);
        Ok(())
    })
    .await?;
    assert_eq!(fetch(&kubelet, "/actuator/health/liveness").await?, 200);
    Ok(())
}
