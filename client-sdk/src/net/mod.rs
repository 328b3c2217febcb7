//! Addresses, credentials, TLS and connections: what the SDK and Muster's servers both stand on.
//!
//! Applications need little of this beyond [`ClientTls`] and [`ServerTls`].

#[cfg(feature = "server")]
mod accepted;
mod address;
#[cfg(feature = "server")]
mod admission;
#[cfg(feature = "server")]
mod connection_state;
#[cfg(feature = "server")]
mod cork;
mod descriptors;
mod dialer;
mod http_link;
mod link;
#[cfg(feature = "server")]
mod listener;
mod liveness;
mod local;
mod memory;
mod origin;
mod rotation;
mod secret;
mod server_url;
mod tls;
#[cfg(feature = "server")]
mod unsent;
mod url;
mod wire;

pub use address::{Address, InvalidAddress};
pub use descriptors::open_file_limit;
pub use dialer::{Alpn, Connection, Dialer, Duplex, Io};
pub use http_link::HttpLink;
pub use link::Link;
pub(crate) use link::NeverSent;
#[cfg(feature = "server")]
pub use listener::{Listener, Peer};
pub(crate) use liveness::Liveness;
pub use local::local_ip;
pub use memory::MemoryNetwork;
pub use origin::{client_of, is_proxied};
pub use rotation::{ReconnectBackoff, Rotation, Servers};
pub use secret::{Credentials, Secret};
pub use server_url::ServerUrl;
pub use tls::{ClientTls, PemSource, ServerTls, TlsError};
pub(crate) use wire::{Latch, Wire, open_http2};
