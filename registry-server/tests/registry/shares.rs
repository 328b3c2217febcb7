//! One client cannot spend what all share.

#![cfg(target_os = "linux")]

use std::net::IpAddr;

use anyhow::Result;
use muster_proto::registry::Instance;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
};

use crate::support::{Client, instance, launch};

#[tokio::test]
async fn a_client_that_holds_every_event_stream_locks_no_other_out() -> Result<()> {
    let node = launch()?.env("MUSTER_CAPACITY_SUBSCRIBERS", "2").start().await?;
    let mut open = Vec::new();
    for (host, status) in [(1, 200), (1, 200), (1, 429), (2, 200)] {
        let client =
            reqwest::Client::builder().no_proxy().local_address(IpAddr::from([127, 0, 0, host]));
        let reply = client.build()?.get(node.url() + "/events").send().await?;
        assert_eq!(reply.status(), status);
        open.push(reply);
    }
    Ok(())
}

#[tokio::test]
async fn readers_that_stall_amid_changes_do_not_each_hold_a_copy_of_the_list() -> Result<()> {
    // Otherwise the allocator keeps freed memory for a time, and that would be measured too.
    let node = launch()?.env("MIMALLOC_PURGE_DELAY", "0").start().await?;
    let client = Client::of(&node);
    let register = async |id: usize| {
        // The reply has six characters for each of these, so the list is 14 MB of XML and the records are small.
        let metadata = [("text".into(), "\"".repeat(2400))].into();
        let instance = Instance { metadata, ..instance(&id.to_string()) };
        client.register(instance, std::time::Duration::from_secs(3600)).await
    };
    for id in 0..1000 {
        register(id).await?;
    }
    let (mut stalled, mut early) = (Vec::new(), 0);
    for reader in 0..20 {
        for id in (reader..1000).step_by(20) {
            register(id).await?;
        }
        let socket = TcpSocket::new_v4()?;
        socket.set_recv_buffer_size(4096)?;
        let mut connection = socket.connect(node.addr()).await?;
        connection.write_all(b"GET /eureka/apps HTTP/1.1\r\nhost: localhost\r\n\r\n").await?;
        assert_eq!(connection.read_u8().await?, b'H');
        stalled.push(connection);
        if reader == 4 {
            early = node.rss()?;
        }
    }
    let grown = node.rss()?.saturating_sub(early) >> 20;
    // They take about 10 MiB, and a copy each would be 210.
    assert!(grown < 70, "15 readers took {grown} MiB");
    Ok(())
}
