//! Addresses, credentials, TLS and connections: what the SDK and Muster's servers both need.
//!
//! Applications do not depend on this crate. The few of its types that they need are in `muster_sdk::net`.

#[cfg(feature = "listener")]
mod accepted;
#[cfg(feature = "listener")]
mod acceptor;
mod address;
#[cfg(feature = "listener")]
mod admission;
pub mod cause;
pub mod client;
#[cfg(feature = "listener")]
mod connect_info;
#[cfg(feature = "listener")]
mod connection_state;
pub mod cores;
mod cork;
mod dialer;
mod http_link;
mod link;
#[cfg(feature = "listener")]
mod listener;
mod liveness;
mod local;
mod memory;
mod not_grpc;
mod request;
mod rotation;
mod secret;
mod server_url;
#[cfg(feature = "listener")]
mod serving;
mod shares;
#[cfg(feature = "listener")]
mod socket;
pub mod task;
mod tls;
#[cfg(feature = "listener")]
mod unsent;
mod variables;

pub use address::{Address, InvalidAddress};
pub use dialer::{Connection, Dialer, Duplex, Io, Proxy};
pub use http_link::HttpLink;
pub use link::{Link, NeverSent};
#[cfg(feature = "listener")]
pub use listener::Listener;
pub use liveness::Liveness;
pub use local::{interface_ip, local_ip};
pub use memory::MemoryNetwork;
pub use not_grpc::NotGrpc;
pub use request::{client_of, is_grpc, is_proxied};
pub use rotation::{ReconnectBackoff, Rotation, Servers};
pub use secret::{Credentials, Secret};
pub use server_url::ServerUrl;
#[cfg(feature = "listener")]
pub use serving::Peer;
pub use shares::{Share, SharePermit, Shares, open_file_limit};
#[cfg(feature = "listener")]
pub use socket::listen;
pub use tls::{Alpn, ClientTls, PeerIdentity, PemSource, ServerTls, TlsError};
pub use variables::{InvalidVariables, Lookup, variable_value};
