//! The registry, over DNS.

use anyhow::{Context, Result, ensure};
use muster_harness::{Launch, free_port};
use muster_proto::registry::Instance;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{instance, register};
use crate::{KIB, caps::Capped};

/// A registry, with its DNS port.
type Node = Capped<u16>;

limits! {
    query: node(), 4 * KIB, "closed" => async |node, bytes| {
        register(node, instance("a")).await?;
        ask(&mut connect(node).await?, "cart", bytes).await
    };
    connections_of_one_address: node(), 512, "closed" => async |node, count| {
        register(node, instance("a")).await?;
        let mut open = Vec::new();
        for _ in 0..count {
            ask(open.push_mut(connect(node).await?), "cart", 0).await?;
        }
        Ok(())
    };
    services: node(), 10, "SERVFAIL" => async |node, count| {
        for service in (0..count).map(|number| format!("service-{number}")) {
            register(node, Instance { service: service.clone(), ..instance("a") }).await?;
            ask(&mut connect(node).await?, &service, 0).await?;
        }
        Ok(())
    };
}

async fn node() -> Result<Node> {
    let port = free_port()?;
    let launch = Launch::muster("muster-registry")?.env("MUSTER_CAPACITY_SUBSCRIPTIONS", "10");
    Capped::start(launch.args(["--dns-listen", &port.to_string()]), port).await
}

async fn connect(node: &Node) -> Result<TcpStream> {
    Ok(TcpStream::connect(("127.0.0.1", node.with)).await?)
}

/// Asks for a service's one address, in a query that EDNS's padding fills up to `bytes`.
async fn ask(socket: &mut TcpStream, service: &str, bytes: usize) -> Result<()> {
    const PADDING: [u8; 2] = [0, 12];
    let header = b"\x00\x01\x00\x00\x00\x01\x00\x00\x00\x00\x00\x01";
    let rest = b"\x07service\x06muster\x00\x00\x01\x00\x01\x00\x00\x29\x04\xd0\x00\x00\x00\x00";
    let head = [&header[..], &[service.len() as u8], service.as_bytes(), rest].concat();
    let filling = bytes.saturating_sub(head.len() + 6);
    let length = |length: usize| (length as u16).to_be_bytes();
    let query =
        [&head[..], &length(filling + 4), &PADDING, &length(filling), &vec![0; filling]].concat();
    let exchange = async {
        socket.write_all(&[&length(query.len()), &query[..]].concat()).await?;
        let mut response = vec![0; socket.read_u16().await?.into()];
        socket.read_exact(&mut response).await.map(|_| response)
    };
    let response = exchange.await.context("the connection was closed")?;
    ensure!(response[3] & 0xf != 2, "the answer is SERVFAIL");
    ensure!(response[6..8] == [0, 1], "there is no address in {response:?}");
    Ok(())
}
