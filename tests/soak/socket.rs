//! Clients that say exactly what they are told to, and read only if they are told to.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::Result;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};

/// How much a reader takes before its server has to wait.
pub(crate) const WINDOW: u32 = 1024;

/// An address on loopback, by which servers tell clients apart. The fleet and its load have the first.
pub(crate) fn host(number: u8) -> IpAddr {
    Ipv4Addr::new(127, 0, 0, number).into()
}

/// Opens a connection and sends `text`. A server that has closed it already is no error.
pub(crate) async fn send(from: IpAddr, to: SocketAddr, text: &str) -> Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    socket.set_recv_buffer_size(WINDOW)?;
    socket.bind((from, 0).into())?;
    let mut connection = socket.connect(to).await?;
    _ = connection.write_all(text.as_bytes()).await;
    Ok(connection)
}

pub(crate) async fn get(
    from: IpAddr,
    to: SocketAddr,
    path: &str,
    accept: &str,
) -> Result<TcpStream> {
    send(from, to, &format!("GET {path} HTTP/1.1\r\nhost: {to}\r\naccept: {accept}\r\n\r\n")).await
}

/// Reads no more of a reply than its status.
pub(crate) async fn status_of(connection: &mut TcpStream) -> Result<u16> {
    let mut start = [0; "HTTP/1.1 200".len()];
    connection.read_exact(&mut start).await?;
    Ok(str::from_utf8(&start["HTTP/1.1 ".len()..])?.parse()?)
}
