//! TLS to git hosts and their proxies, which trusts every `ca_file` besides the system's authorities.

use std::{
    path::Path,
    sync::{Arc, LazyLock},
};

use anyhow::{Context, ensure};
use muster_net::{Address, ClientTls, Io};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use tokio_rustls::TlsConnector;

use crate::trust::{self, Trust};

/// The certificates of every `ca_file`.
static LISTED: Mutex<Vec<CertificateDer<'static>>> = Mutex::new(Vec::new());

/// Lets all remotes use the authorities in a PEM file. It has no effect after the first connection.
pub(in crate::git) fn trust_authorities(file: &Path) -> anyhow::Result<()> {
    let text = std::fs::read(file)?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let certificates = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>()?;
    ensure!(!certificates.is_empty(), "it holds no PEM certificate");
    LISTED.lock().extend(certificates);
    Ok(())
}

pub(super) async fn connect(io: Io, host: &Address, skip_verification: bool) -> anyhow::Result<Io> {
    // Shared, so that a later connection resumes an earlier one's session.
    static CHECKED: LazyLock<TlsConnector> = LazyLock::new(|| {
        let listed = LISTED.lock().clone();
        let mut roots = Arc::unwrap_or_clone(ClientTls::system_roots());
        roots.add_parsable_certificates(listed.iter().cloned());
        connector(Some(Trust { roots, listed, checks_name: true }))
    });
    static UNCHECKED: LazyLock<TlsConnector> = LazyLock::new(|| connector(None));

    let connector = if skip_verification { &UNCHECKED } else { &CHECKED };
    let session = connector.connect(ServerName::try_from(host.host().to_owned())?, io).await;
    Ok(Box::new(session.with_context(|| format!("TLS with {host} failed"))?))
}

fn connector(trust: Option<Trust>) -> TlsConnector {
    Arc::new(trust::client(trust).with_no_client_auth()).into()
}
