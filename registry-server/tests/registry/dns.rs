//! The DNS edge's sockets, grants and part in a drain. `tests/interop/other_languages` has `dig` and nginx.

use std::time::{Duration, Instant};

use anyhow::Result;
use hickory_proto::{
    op::{Message, Query, ResponseCode},
    rr::{Name, RecordType},
};
use muster_harness::{Launch, PATIENCE, free_port};
use muster_proto::registry::Instance;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
    time::timeout,
};

use crate::support::{Client, instance, launch};

fn with_dns() -> Result<(Launch, String)> {
    let address = format!("127.0.0.1:{}", free_port()?);
    Ok((launch()?.args(["--dns-listen", &address]), address))
}

fn query(service: &str) -> Result<Vec<u8>> {
    let name = Name::from_ascii(format!("{service}.service.muster."))?;
    Ok(Message::query().add_query(Query::query(name, RecordType::A)).to_vec()?)
}

async fn ask(server: &str, service: &str) -> Result<Message> {
    let (socket, mut response) = (UdpSocket::bind("127.0.0.1:0").await?, [0; 512]);
    socket.send_to(&query(service)?, server).await?;
    let length = timeout(PATIENCE, socket.recv(&mut response)).await??;
    Ok(Message::from_vec(&response[..length])?)
}

#[tokio::test]
async fn a_drain_waits_out_the_last_answer_that_named_the_instance() -> Result<()> {
    let (launch, dns) = with_dns()?;
    let registry = launch.env("MUSTER_LEASES_PING_INTERVAL", "1h").start().await?;
    let mut instance = Client::of(&registry).attach("x").await?;
    let asked = Instant::now();
    let answer = ask(&dns, "cart").await?.answers.remove(0);
    instance.drain(PATIENCE);
    assert!(instance.progress(|_| true).await?.waiting_for[0].starts_with("DNS clients"));
    let response = ask(&dns, "cart").await?;
    assert_eq!(
        (response.metadata.response_code, response.answers),
        (ResponseCode::NoError, vec![])
    );
    assert!(instance.progress(|progress| progress.finished).await?.waiting_for.is_empty());
    assert!(asked.elapsed() > Duration::from_secs(answer.ttl.into()));
    Ok(())
}

#[tokio::test]
async fn one_connection_takes_several_queries() -> Result<()> {
    let (launch, dns) = with_dns()?;
    let registry = launch.start().await?;
    Client::of(&registry).add("x").await?;
    let mut socket = TcpStream::connect(&dns).await?;
    for query in [query("cart")?, query("unknown")?] {
        socket.write_u16(query.len() as u16).await?;
        socket.write_all(&query).await?;
    }
    for expected in [(ResponseCode::NoError, 1), (ResponseCode::NXDomain, 0)] {
        let mut response = vec![0; socket.read_u16().await?.into()];
        socket.read_exact(&mut response).await?;
        let response = Message::from_vec(&response)?;
        assert_eq!((response.metadata.response_code, response.answers.len()), expected);
    }
    Ok(())
}

#[tokio::test]
async fn queries_have_the_grants_of_anonymous() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let settings = folder.path().join("settings.yml");
    std::fs::write(
        &settings,
        "users: [{name: anonymous, grants: {register: '*', discover: cart}}]",
    )?;
    let (launch, dns) = with_dns()?;
    let registry = launch.arg("--settings").arg(&settings).start().await?;
    for service in ["cart", "vault"] {
        let instance = Instance { service: service.into(), ..instance("x") };
        Client::of(&registry).register(instance, PATIENCE).await?;
    }
    assert_eq!(ask(&dns, "cart").await?.answers.len(), 1);
    assert_eq!(ask(&dns, "vault").await?.metadata.response_code, ResponseCode::Refused);
    Ok(())
}

#[tokio::test]
async fn a_start_is_refused_if_dns_would_be_open_to_all_or_to_none() -> Result<()> {
    let closed = with_dns()?.0.env("MUSTER_USER", "admin").env("MUSTER_PASSWORD", "secret");
    let open = launch()?.args(["--dns-listen", "0.0.0.0:0"]);
    for (launch, reason) in [(closed, "a user called `anonymous`"), (open, "no credentials set")] {
        let mut registry = launch.spawn()?;
        assert!(!registry.exited().await?.success());
        assert!(registry.log().contains(reason), "{}", registry.log());
    }
    Ok(())
}

#[tokio::test]
async fn a_node_that_has_lost_its_instances_denies_no_name_until_they_can_be_back() -> Result<()> {
    let (launch, dns) = with_dns()?;
    let registry = launch.env("MUSTER_LEASES_REFILL", "1h").start().await?;
    assert_eq!(ask(&dns, "cart").await?.metadata.response_code, ResponseCode::NXDomain);
    assert!(Client::of(&registry).renew("x").await.is_err());
    assert_eq!(ask(&dns, "cart").await?.metadata.response_code, ResponseCode::ServFail);
    Client::of(&registry).add("x").await?;
    assert_eq!(ask(&dns, "cart").await?.answers.len(), 1);
    Ok(())
}
