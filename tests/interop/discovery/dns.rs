//! On a real DNS server, dnsmasq, which is the only one that the test's network has.

use std::{fs, net::SocketAddr, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use axum::{Router, http::HeaderMap, routing::get};
use muster_harness::{Ca, Process, eventually};
use muster_net::{ClientTls, Listener, ServerTls};
use muster_sdk::{Muster, config::MemorySource, http::HttpClient};
use tokio::net::{TcpListener, TcpStream};
use tower::ServiceExt;

use super::{gateway, spreads_over};
use crate::own_network::is_in_own_network;

const SETUP: &str = r#"
    echo 'nameserver 127.0.0.1' >"$TMPDIR/resolv.conf"
    mount --bind "$TMPDIR/resolv.conf" /etc/resolv.conf"#;

struct Dnsmasq {
    file: PathBuf,
    process: Option<Process>,
}

impl Dnsmasq {
    /// Starts again with these records, which live for a second unless they say otherwise.
    async fn serve(&mut self, records: &[&str]) -> Result<()> {
        let settings = "no-resolv no-hosts bind-interfaces listen-address=127.0.0.1 local=/test/ \
            local-ttl=1 log-queries log-facility=-";
        fs::write(
            &self.file,
            Vec::from_iter(settings.split(' ').chain(records.iter().copied())).join("\n"),
        )?;
        let mut command = Command::new("dnsmasq");
        command.arg("--no-daemon").arg(format!("--conf-file={}", self.file.display()));
        self.process = None;
        self.process = Some(Process::spawn("dnsmasq", command)?);
        eventually("dnsmasq", async || Ok(TcpStream::connect("127.0.0.1:53").await.map(drop)?))
            .await
    }

    fn questions(&self, about: &str) -> usize {
        self.process
            .as_ref()
            .map_or(0, |it| it.log().matches(&format!("query[A] {about} ")).count())
    }
}

/// It answers with the `Host` of the request and its own address.
async fn backend(address: &str, tls: Option<ServerTls>) -> Result<()> {
    let address: SocketAddr = address.parse()?;
    let answer = async move |headers: HeaderMap| {
        let host = headers.get("host").and_then(|it| it.to_str().ok());
        host.map_or(address.to_string(), |host| format!("{host} {}", address.ip()))
    };
    let routes = Router::new().fallback(get(answer));
    let answer = move |request, _| {
        let answering = routes.clone().oneshot(request);
        async { answering.await.unwrap_or_else(|never| match never {}) }
    };
    let listener = Listener::tcp(TcpListener::bind(address).await?, tls);
    tokio::spawn(listener.serve(answer, std::future::pending()));
    Ok(())
}

async fn reaches(client: &HttpClient, answers: &[&str]) -> Result<()> {
    spreads_over(answers.iter().copied(), async || Ok(client.get("/").send().await?.text().await?))
        .await
}

#[tokio::test(flavor = "multi_thread")]
async fn names_and_records_are_balanced_and_followed() -> Result<()> {
    if !is_in_own_network(module_path!(), "names_and_records_are_balanced_and_followed", SETUP)? {
        return Ok(());
    }
    for address in ["127.0.0.2:81", "127.0.0.3:81", "127.0.0.4:81", "127.0.0.3:82", "[::1]:81"] {
        backend(address, None).await?;
    }
    let (ca, folder) = (Ca::new()?, tempfile::tempdir()?);
    let identity = ca.issue("stock", &["stock.test"])?;
    for address in ["127.0.0.2:443", "127.0.0.3:443"] {
        backend(address, Some(ServerTls::new(&identity.cert_path, &identity.key_path, None)?))
            .await?;
    }
    let mut dns = Dnsmasq { file: folder.path().join("dnsmasq.conf"), process: None };
    let lasting = [
        "host-record=old.test,127.0.0.2,3600",
        "host-record=six.test,::1",
        "host-record=a.test,127.0.0.2",
        "host-record=b.test,127.0.0.3",
        "host-record=stock.test,127.0.0.3",
        "srv-host=_web._tcp.prices.test,b.test,82,10,0",
        "srv-host=_web._tcp.prices.test,b.test,81,20,1",
    ];
    let first =
        ["host-record=stock.test,127.0.0.2", "srv-host=_web._tcp.prices.test,a.test,81,10,1"];
    dns.serve(&[&lasting[..], &first].concat()).await?;

    let keys = "
        muster.client:
          default: {rule: round-robin, discovery: 'dns://*.test:81'}
          fixed.addresses: stock.test:81
          secure.discovery: dns://stock.test:443?tls
          prices.discovery: srv://_web._tcp.*.test?server=127.0.0.1";
    let changes = MemorySource::new();
    let muster = Muster::builder("orders").without_discovery().without_config_server();
    let muster = muster.config_defaults(keys).config_source(changes.clone());
    let muster = muster.tls(ClientTls::new(Some(ca.cert_path()), None)?).connect().await?;
    let [stock, fixed, secure, prices, six, old, late] =
        ["stock", "fixed", "secure", "prices", "six", "old", "late"]
            .map(|it| muster.http(it).client());
    let routes = "
        spring.cloud.gateway.routes:
        - {id: a, uri: 'lb://stock', predicates: [Path=/found]}
        - {id: b, uri: 'http://stock.test:81', predicates: [Path=/named]}";
    let gateway = gateway(&folder, &format!("{keys}{routes}"))?.spawn()?;
    let all_reach = async |answers: [&str; 2]| {
        reaches(&stock, &answers).await?;
        reaches(&fixed, &answers).await?;
        spreads_over(answers, async || gateway.get_text("/found").await).await?;
        spreads_over(answers, async || gateway.get_text("/named").await).await
    };

    all_reach(["stock.test:81 127.0.0.2", "stock.test:81 127.0.0.3"]).await?;
    reaches(&prices, &["a.test:81 127.0.0.2", "b.test:82 127.0.0.3"]).await?;
    reaches(&six, &["six.test:81 ::1"]).await?;
    reaches(&old, &["old.test:81 127.0.0.2"]).await?;
    assert_eq!(secure.get("/").send().await?.instance().address.to_string(), "stock.test:443");
    let missing = late.get("/").send().await.err().context("it has no record")?.to_string();
    ensure!(missing.contains("DNS has no address for late.test"), "{missing}");

    // With the server away, the instances stay.
    dns.process = None;
    let failure = muster.http("new").client().get("/").send().await.err().context("no server")?;
    ensure!(failure.to_string().contains("cannot resolve new.test"), "{failure}");
    assert_eq!(muster.discover("stock").view().members().len(), 2);

    let second = ["host-record=stock.test,127.0.0.4", "host-record=late.test,127.0.0.4"];
    dns.serve(&[&lasting[..], &second].concat()).await?;
    all_reach(["stock.test:81 127.0.0.3", "stock.test:81 127.0.0.4"]).await?;
    reaches(&prices, &["b.test:82 127.0.0.3"]).await?;
    reaches(&late, &["late.test:81 127.0.0.4"]).await?;
    assert!(dns.questions("stock.test") > 0 && dns.questions("old.test") == 0);

    // A client moves to another source while it runs, and a value that cannot be read is rejected.
    changes.set("muster.client.old.discovery: dns://six.test:81").await?;
    reaches(&old, &["six.test:81 ::1"]).await?;
    let rejection = changes.set("muster.client.old.discovery: dns://six.test").await.unwrap_err();
    ensure!(rejection.to_string().contains("needs a port"), "{rejection}");
    Ok(())
}
