//! What an application's handlers are told about their connection, in the types that axum and tonic look for.

use std::{any::Any, net::SocketAddr};

use axum::extract::ConnectInfo;
use http::Request;
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tonic::transport::server::{Connected, TcpConnectInfo};

use crate::{Io, PeerIdentity, dialer::socket_of, is_grpc};

pub(super) struct ConnectionFacts {
    address: SocketAddr,
    tcp: TcpConnectInfo,
    tls: Option<<TlsStream<TcpStream> as Connected>::ConnectInfo>,
    identity: Option<PeerIdentity>,
}

impl ConnectionFacts {
    pub(super) fn of(io: &Io, address: SocketAddr) -> Self {
        let session = (&**io as &dyn Any).downcast_ref::<TlsStream<TcpStream>>();
        let local_addr = socket_of(io).and_then(|socket| socket.local_addr().ok());
        let certificate = session.and_then(|it| it.get_ref().1.peer_certificates()?.first());
        Self {
            address,
            tcp: TcpConnectInfo { local_addr, remote_addr: Some(address) },
            tls: session.map(Connected::connect_info),
            identity: certificate.map(PeerIdentity::of),
        }
    }

    pub(super) fn add_to<B>(&self, request: &mut Request<B>) {
        let is_grpc = is_grpc(request.headers());
        let extensions = request.extensions_mut();
        extensions.insert(ConnectInfo(self.address));
        if let Some(identity) = &self.identity {
            extensions.insert(identity.clone());
        }
        if is_grpc {
            extensions.insert(self.tcp.clone());
            if let Some(tls) = &self.tls {
                extensions.insert(tls.clone());
            }
        }
    }
}
