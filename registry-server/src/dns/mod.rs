//! The DNS edge, which answers for `NAME.service.muster.` over UDP and TCP, and never recurses.

mod answer;
mod services;

use std::{io, sync::Arc, time::Duration};

use anyhow::Context;
use muster_net::{Shares, client_of};
use muster_server_kit::{Grant, Server};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket},
    task::JoinSet,
    time::{sleep, timeout},
};

use self::{
    answer::{Transport, respond},
    services::Services,
};
use crate::{
    edge::{Api, Edge},
    settings::DnsSettings,
};

const DEFAULT_PORT: u16 = 8600;
/// No query that this server answers comes near it.
const MAX_QUERY_BYTES: usize = 4096;
const MAX_CONNECTIONS: usize = 1024;
/// How long a connection may take over each query and its answer.
const TCP_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct DnsEdge<'a>(pub(crate) &'a DnsSettings);

impl Edge for DnsEdge<'_> {
    fn mount(&self, server: &mut Server, api: &Api) -> anyhow::Result<()> {
        let Some(listen) = &self.0.listen else { return Ok(()) };
        let wanted = server.further_address("dns.listen", listen, DEFAULT_PORT)?;
        server.users().anonymous().require_any(Grant::Discover).context(
            "DNS queries carry no credentials, so dns.listen needs a user called `anonymous` with the grant `discover`",
        )?;
        let cannot = || format!("cannot listen for DNS on {wanted}");
        let (udp, tcp) = bind(wanted).with_context(cannot)?;
        tracing::info!(address = %udp.local_addr()?, "answering DNS queries");
        let services = Arc::new(Services::new(api.clone(), server.users()));
        server.spawn(services.clone().keep_acknowledging());
        server.spawn(serve_udp(udp, services.clone()));
        server.spawn(serve_tcp(tcp, services));
        Ok(())
    }
}

fn bind(address: std::net::SocketAddr) -> io::Result<(UdpSocket, TcpListener)> {
    let tcp = std::net::TcpListener::bind(address)?;
    let udp = std::net::UdpSocket::bind(tcp.local_addr()?)?;
    tcp.set_nonblocking(true)?;
    udp.set_nonblocking(true)?;
    Ok((UdpSocket::from_std(udp)?, TcpListener::from_std(tcp)?))
}

/// An error concerns one datagram, and its client asks again.
async fn serve_udp(socket: UdpSocket, services: Arc<Services>) {
    let (mut query, mut response) = (vec![0; MAX_QUERY_BYTES], Vec::new());
    loop {
        if let Ok((length, client)) = socket.recv_from(&mut query).await
            && respond(
                &query[..length],
                Transport::Udp,
                |name| services.look_up(name),
                &mut response,
            )
        {
            _ = socket.send_to(&response, client).await;
        }
    }
}

async fn serve_tcp(listener: TcpListener, services: Arc<Services>) {
    let (mut connections, shares) = (JoinSet::new(), Shares::new(MAX_CONNECTIONS));
    loop {
        let Ok((socket, client)) = listener.accept().await else {
            // The process is out of descriptors, and trying again at once would only spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if let Some(permit) = shares.of(&client_of(client.ip()).to_string()).try_acquire() {
            let services = services.clone();
            connections.spawn(async move {
                let (mut socket, _permit) = (socket, permit);
                while let Ok(Ok(())) = timeout(TCP_TIMEOUT, exchange(&mut socket, &services)).await
                {
                }
            });
        }
    }
}

/// Each message follows its length, in two bytes.
async fn exchange(socket: &mut TcpStream, services: &Services) -> io::Result<()> {
    let length = usize::from(socket.read_u16().await?);
    if length > MAX_QUERY_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let (mut query, mut response) = (vec![0; length], Vec::new());
    socket.read_exact(&mut query).await?;
    if !respond(&query, Transport::Tcp, |name| services.look_up(name), &mut response) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    socket.write_all(&[&(response.len() as u16).to_be_bytes(), &response[..]].concat()).await
}
