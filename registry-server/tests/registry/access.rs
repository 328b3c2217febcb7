//! Grants on the gRPC services, and credentials between nodes.

use std::fs;

use anyhow::Result;
use muster_harness::{Ca, Server, free_port};
use muster_net::{ClientTls, Dialer, Link};
use muster_proto::{
    cluster::{DescribeNodeRequest, JoinRequest, NodeState, peer_client::PeerClient},
    registry::{
        DrainRequest, EditRequest, Instance, ListServicesRequest, Registration, attach_request,
        watch_response::Response,
    },
};
use tempfile::TempDir;
use tonic::Code;

use crate::support::{Client, instance, key, launch};

const USERS: &str = "
users:
  - { name: admin, password: hunter2, admin: true }
  - { name: stock, password: hunter2, grants: { register: [stock], discover: [stock] } }
  - { name: node, password: hunter2, grants: { peer: true } }
";

async fn start(folder: &TempDir, peers: &[&str]) -> Result<Server> {
    let file = folder.path().join("settings.yml");
    fs::write(&file, USERS)?;
    launch()?.arg("--settings").arg(file).args(peers).start().await
}

fn url_for(server: &Server, user: &str) -> String {
    format!("http://{user}:hunter2@{}", server.addr())
}

#[tokio::test]
async fn each_virtual_address_needs_the_grant_to_register() -> Result<()> {
    let folder = TempDir::new()?;
    let server = start(&folder, &[]).await?;
    let (stock, lease) =
        (Client::at(&url_for(&server, "stock")), std::time::Duration::from_secs(600));
    for key in ["eureka.vipAddress", "eureka.secureVipAddress"] {
        let claiming = |names: &str| Instance {
            service: "stock".into(),
            metadata: [(key.into(), names.into())].into(),
            ..instance("s")
        };
        stock.register(claiming("Stock"), lease).await?;
        let refusal = stock.register(claiming("stock,cart"), lease).await.unwrap_err();
        assert_eq!(refusal.code(), Code::PermissionDenied);
        let mut attachment = stock.open_attach().await?;
        let instance = Some(claiming("stock,cart"));
        attachment
            .send(attach_request::Request::Register(Registration { instance, last_stamp: None }));
        assert_eq!(attachment.end().await?.code(), Code::PermissionDenied);
    }
    Ok(())
}

#[tokio::test]
async fn a_user_can_do_and_see_only_what_it_is_granted() -> Result<()> {
    let server = start(&TempDir::new()?, &[]).await?;
    let (admin, stock) =
        (Client::at(&url_for(&server, "admin")), Client::at(&url_for(&server, "stock")));
    admin.add("a").await?;
    stock
        .register(
            Instance { service: "stock".into(), ..instance("s") },
            std::time::Duration::from_secs(600),
        )
        .await?;

    let mut attachment = stock.open_attach().await?;
    attachment.send(attach_request::Request::Register(Registration {
        instance: Some(instance("b")),
        last_stamp: None,
    }));
    let refusals = [
        stock.add("b").await.unwrap_err(),
        attachment.end().await?,
        stock.renew("a").await.unwrap_err(),
        stock.cancel("a").await.unwrap_err(),
        stock.listings().await.unwrap_err(),
        stock.edit("a", EditRequest::default()).await.unwrap_err(),
        stock.registry().drain(DrainRequest { key: key("a"), timeout: None }).await.unwrap_err(),
        stock.cluster().describe_node(DescribeNodeRequest::default()).await.unwrap_err(),
        PeerClient::new(stock.0.clone()).join(JoinRequest {}).await.unwrap_err(),
    ];
    for refusal in refusals {
        assert_eq!(refusal.code(), Code::PermissionDenied, "{refusal:?}");
    }
    assert_eq!(Client::of(&server).listings().await.unwrap_err().code(), Code::Unauthenticated);

    let services =
        stock.registry().list_services(ListServicesRequest {}).await?.into_inner().services;
    assert_eq!(services.iter().map(|service| &*service.name).collect::<Vec<_>>(), ["stock"]);
    assert_eq!(stock.watch("w", "*").await?.update().await?.service, "stock");
    let mut watch = stock.watch("w", "cart").await?;
    let refused = watch.until(|reply| match reply.response {
        Some(Response::Refusal(refusal)) => Some(Code::from(refusal.code)),
        _ => None,
    });
    assert_eq!(refused.await?, Code::PermissionDenied);
    let page = server.get("/").basic_auth("stock", Some("hunter2")).send().await?.text().await?;
    assert!(page.contains("stock") && !page.contains("cart"));
    Ok(())
}

#[tokio::test]
async fn a_peer_needs_its_grant_and_its_password_never_shows() -> Result<()> {
    let folder = TempDir::new()?;
    let first = start(&folder, &[]).await?;
    let admin = Client::at(&url_for(&first, "admin"));
    admin.add("a").await?;

    let refused = start(&folder, &["--peers", &url_for(&first, "stock")]).await?;
    let problem = refused.logged("no link to a peer").await?;
    assert!(problem.contains("lacks the grant `peer`"), "{problem}");
    let refused_admin = Client::at(&url_for(&refused, "admin"));
    assert!(
        refused_admin.until_peers_are(&[NodeState::Unreachable]).await?[0]
            .problem
            .contains("refused this node")
    );
    assert!(refused_admin.listings().await?.is_empty());

    let second = start(&folder, &["--peers", &url_for(&first, "node")]).await?;
    let second_admin = Client::at(&url_for(&second, "admin"));
    second_admin.listed("a").await?;
    let url = second_admin.until_peers_are(&[NodeState::Up]).await?.remove(0).url;
    let described =
        second_admin.cluster().describe_node(DescribeNodeRequest { url }).await?.into_inner();
    assert_eq!((&*described.url, described.instances, described.leases), (&*first.url(), 1, 1));
    let own =
        second_admin.cluster().describe_node(DescribeNodeRequest::default()).await?.into_inner();
    for text in [described.settings, own.settings, second.log(), refused.log()] {
        assert!(text.contains("peer") && !text.contains("hunter2"), "{text}");
    }
    let stranger = DescribeNodeRequest { url: refused.url() };
    assert_eq!(
        second_admin.cluster().describe_node(stranger).await.unwrap_err().code(),
        Code::NotFound
    );
    Ok(())
}

#[tokio::test]
async fn nodes_cluster_over_mutual_tls_with_their_own_credentials() -> Result<()> {
    let ca = Ca::new()?;
    let identity = ca.server()?;
    let ports = [free_port()?, free_port()?];
    let peers = format!("https://localhost:{},https://localhost:{}", ports[0], ports[1]);
    let start = async |port| {
        let mut launch =
            launch()?.port(port).args(["--peers", &peers]).https(ca.https_as(&identity)?);
        for side in ["MUSTER_TLS", "MUSTER_CLIENT_TLS"] {
            launch = launch
                .env(&format!("{side}_CERT"), &identity.cert_path)
                .env(&format!("{side}_KEY"), &identity.key_path);
        }
        let launch = launch
            .env("MUSTER_TLS_CLIENT_CA", ca.cert_path())
            .env("MUSTER_CLIENT_TLS_CA", ca.cert_path());
        launch.env("MUSTER_USER", "admin").env("MUSTER_PASSWORD", "hunter2").start().await
    };
    let _nodes = tokio::try_join!(start(ports[0]), start(ports[1]))?;
    let dialer = Dialer::new(ClientTls::new(
        Some(ca.cert_path()),
        Some((&identity.cert_path, &identity.key_path)),
    )?);
    let client = |port| {
        anyhow::Ok(Client(Link::new(
            format!("https://admin:hunter2@localhost:{port}").parse()?,
            dialer.clone(),
        )))
    };
    client(ports[0])?.add("a").await?;
    client(ports[1])?.until_lists(&["a"]).await.map(drop)
}
