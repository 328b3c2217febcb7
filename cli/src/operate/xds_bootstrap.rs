//! The bootstrap file, from which a gRPC client learns where its xDS server is and who it is itself.

use std::{
    io::{self, Write},
    path,
};

use serde_json::{Map, Value, json};

use super::{
    failure::{Exit, Failure, Outcome},
    remote::{RegistryFlags, or_variable},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The calling service, as drains and the map show it
    #[arg(default_value = "xds-client")]
    name: String,
    /// The caller's zone, whose instances it then prefers [default: MUSTER_ZONE]
    #[arg(long)]
    zone: Option<String>,
    #[command(flatten)]
    registry: RegistryFlags,
}

impl Args {
    pub(super) fn run(self) -> Outcome {
        let zone = or_variable(&self.zone, "MUSTER_ZONE").unwrap_or_default();
        writeln!(io::stdout(), "{:#}", bootstrap(&self.registry, &self.name, &zone)?)?;
        Ok(Exit::Done)
    }
}

/// It holds no password or token, since gRPC's clients cannot send those to an xDS server.
pub(super) fn bootstrap(
    registry: &RegistryFlags,
    name: &str,
    zone: &str,
) -> Result<Value, Failure> {
    let tls = registry.access.tls_settings();
    let files = [
        ("ca_certificate_file", tls.ca),
        ("certificate_file", tls.cert),
        ("private_key_file", tls.key),
    ];
    let mut config = Map::new();
    for (key, file) in files {
        if let Some(file) = file {
            // The client may run in another folder.
            config.insert(key.into(), path::absolute(file)?.to_string_lossy().into());
        }
    }
    let servers = Vec::from_iter(registry.open()?.urls().iter().map(|url| {
        let credentials = match url.address().is_secure() {
            true => json!({"type": "tls", "config": config}),
            false => json!({"type": "insecure"}),
        };
        json!({
            "server_uri": url.address().to_string(),
            "channel_creds": [credentials],
            "server_features": ["xds_v3"],
        })
    }));
    Ok(
        json!({"xds_servers": servers, "node": {"id": name, "cluster": name, "locality": {"zone": zone}}}),
    )
}
