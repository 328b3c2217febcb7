//! What a DNS answer costs, against CoreDNS and Consul.

use std::fs;

use anyhow::{Result, ensure};
use muster_harness::{Launch, free_port, installed, text_of};
use muster_proto::registry::{Instance, RegisterRequest, registry_client::RegistryClient};
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
};

use crate::{
    connection,
    load::Load,
    plan::Plan,
    report::{MUSTER, Report, Target},
    servers::Contender,
};

/// Each service's name and size. Fifty addresses still fit one datagram.
const SERVICES: [(&str, u16); 3] = [("small", 3), ("large", 50), ("tenfold", 500)];
const MOST_OVER_UDP: u16 = 50;

pub(super) const A: u8 = 1;
pub(super) const SRV: u8 = 33;

fn instances() -> impl Iterator<Item = (&'static str, String)> {
    let host = |index: u16| format!("127.0.{}.{}", 1 + index / 200, 1 + index % 200);
    SERVICES.into_iter().flat_map(move |(name, size)| (0..size).map(move |it| (name, host(it))))
}

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let report = reports.push_mut(Report::new("DNS", &[MUSTER, "CoreDNS", "Consul"]));
    let folder = TempDir::new()?;
    let servers = [muster().await?, core_dns(&folder).await?, consul(&folder).await?];
    for (service, size) in SERVICES {
        let (transport, load): (_, fn(_, _, _, _) -> _) = match size {
            ..=MOST_OVER_UDP => ("UDP", over_udp),
            _ => ("a new TCP connection", over_tcp),
        };
        let loads = servers.iter().map(|(it, port)| load(it, *port, query(service, A), size));
        let label = format!("The addresses of a service of {size}, over {transport}");
        plan.compare(report, &label, loads).await.target(Target::Share(0.5));
    }
    Ok(())
}

/// With room for 1,232 bytes.
pub(super) fn query(service: &str, record_type: u8) -> Vec<u8> {
    let header = b"\x00\x01\x00\x00\x00\x01\x00\x00\x00\x00\x00\x01";
    let edns = b"\x00\x00\x29\x04\xd0\x00\x00\x00\x00\x00\x00";
    let (length, zone) = ([service.len() as u8], b"\x07service\x06muster\x00");
    [&header[..], &length, service.as_bytes(), zone, &[0, record_type, 0, 1], edns].concat()
}

pub(super) fn over_udp(server: &Contender, port: u16, query: Vec<u8>, size: u16) -> Load<'_> {
    let connect = async move || {
        let socket = UdpSocket::bind("127.0.0.1:0").await?;
        socket.connect(("127.0.0.1", port)).await?;
        Ok(socket)
    };
    Load::new(server, connect, async move |socket, _| {
        let mut response = [0; 1232];
        socket.send(&query).await?;
        socket.recv(&mut response).await?;
        check(&response, size)
    })
}

/// As a resolver asks after an answer that was truncated.
fn over_tcp(server: &Contender, port: u16, query: Vec<u8>, size: u16) -> Load<'_> {
    let framed = [&(query.len() as u16).to_be_bytes(), &query[..]].concat();
    Load::new(
        server,
        async || Ok(()),
        async move |(), _| {
            let mut socket = TcpStream::connect(("127.0.0.1", port)).await?;
            socket.write_all(&framed).await?;
            let mut response = vec![0; socket.read_u16().await?.into()];
            socket.read_exact(&mut response).await?;
            check(&response, size)
        },
    )
}

fn check(response: &[u8], size: u16) -> Result<()> {
    let answers = response.get(6..8);
    ensure!(answers == Some(&size.to_be_bytes()[..]), "the count of answers is {answers:?}");
    Ok(())
}

/// A registry, and the port at which it answers DNS queries.
pub(super) async fn registry() -> Result<(Contender, u16)> {
    let port = free_port()?;
    let launch = Launch::muster("muster-registry")?.args(["--dns-listen", &port.to_string()]);
    Ok((Contender::muster(launch).await?, port))
}

async fn muster() -> Result<(Contender, u16)> {
    let (server, port) = registry().await?;
    let mut registry = RegistryClient::new(connection::grpc(server.addr()).await?);
    for (service, host) in instances() {
        let (service, id) = (service.into(), host.clone());
        let instance = Some(Instance { service, id, host, port: 8080, ..Instance::default() });
        let lease = Some(prost_types::Duration { seconds: 3600, nanos: 0 });
        registry.register(RegisterRequest { instance, lease, last_stamp: None }).await?;
    }
    Ok((server, port))
}

/// From a table in memory, which is its cheapest source, and shuffled as Muster's answers are.
async fn core_dns(folder: &TempDir) -> Result<(Contender, u16)> {
    let (port, http, file) = (free_port()?, free_port()?, folder.path().join("Corefile"));
    let hosts = String::from_iter(
        instances().map(|(name, host)| format!("{host} {name}.service.muster\n")),
    );
    let plugins = format!(
        "bind 127.0.0.1\nready 127.0.0.1:{http}\nloadbalance\nhosts /dev/null {{\n{hosts}}}"
    );
    fs::write(&file, format!("muster.:{port} {{\n{plugins}\n}}\n"))?;
    let launch =
        Launch::program("CoreDNS", installed("dns_servers/bin/coredns")?).arg("-conf").arg(file);
    Ok((Contender::start("CoreDNS", launch.port(http).ready_path("/ready")).await?, port))
}

/// With its cache on, which is not its default.
async fn consul(folder: &TempDir) -> Result<(Contender, u16)> {
    let (port, http, file) = (free_port()?, free_port()?, folder.path().join("consul.json"));
    let ports = json!({"dns": port, "http": http, "grpc": -1, "serf_wan": -1, "serf_lan": free_port()?, "server": free_port()?});
    let settings = json!({
        "domain": "muster", "ports": ports, "log_level": "warn", "disable_update_check": true,
        "dns_config": {"use_cache": true, "udp_answer_limit": 100},
    });
    fs::write(&file, settings.to_string())?;
    let launch = Launch::program("Consul", installed("dns_servers/bin/consul")?)
        .args(["agent", "-dev", "-bind=127.0.0.1", "-config-file"])
        .arg(file);
    let server =
        Contender::start("Consul", launch.port(http).ready_path("/v1/catalog/services")).await?;
    for (service, host) in instances() {
        let instance =
            json!({"Node": host, "Address": host, "Service": {"Service": service, "Port": 8080}});
        text_of(server.request(http::Method::PUT, "/v1/catalog/register").json(&instance)).await?;
    }
    Ok((server, port))
}
