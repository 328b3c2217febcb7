//! The addresses, credentials and TLS settings that an application gives to the SDK.

pub use muster_net::{
    Address, ClientTls, Credentials, Dialer, InvalidAddress, InvalidVariables, PeerIdentity,
    Secret, ServerTls, ServerUrl, TlsError,
};
