//! Makes listening sockets.

use std::{io, net::SocketAddr, time::Duration};

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket};

/// Room for a whole fleet to reconnect at once. The kernel caps it at its own limit.
const BACKLOG: u32 = 16_384;
/// When the kernel begins to ask whether a silent client is still there. Nothing else would end the WebSocket of one
/// that has vanished.
const TCP_KEEP_ALIVE: Duration = Duration::from_secs(60);

/// Binds a server's port, with a backlog that has room for a fleet.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    listen_with(address, |_| Ok(()))
}

fn listen_with(
    address: SocketAddr,
    configure: impl FnOnce(&TcpSocket) -> io::Result<()>,
) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Lets a restarted server have its port back at once. On Windows it would let two servers share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    configure(&socket)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Turns TCP keep-alive on for the sockets that `listener` accepts, which inherit it.
pub(super) fn keep_alive(listener: &TcpListener) {
    let keep_alive = TcpKeepalive::new().with_time(TCP_KEEP_ALIVE);
    if let Err(error) = SockRef::from(listener).set_tcp_keepalive(&keep_alive) {
        tracing::warn!(%error, "cannot turn TCP keep-alive on");
    }
}

/// Another socket on the port of `first`, which gets a share of the connections.
///
/// `first` allows sharing only now that it is bound. So a second server, whose first socket does not, is refused the port.
#[cfg(target_os = "linux")]
pub(super) fn share_port(first: &TcpListener) -> io::Result<TcpListener> {
    SockRef::from(first).set_reuse_port(true)?;
    listen_with(first.local_addr()?, |socket| socket.set_reuseport(true)).inspect(keep_alive)
}

/// Other systems would give all connections to one of the sockets.
#[cfg(not(target_os = "linux"))]
pub(super) fn share_port(_: &TcpListener) -> io::Result<TcpListener> {
    Err(io::ErrorKind::Unsupported.into())
}
