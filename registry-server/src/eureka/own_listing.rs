//! Lists this node as an instance, as an Eureka server lists itself. Applications and monitors look for it by name.

use std::time::Duration;

use anyhow::Context;
use muster_server_kit::{OwnSettings, Server};

use crate::model::{InstanceKey, Registration};
use crate::registry::Registry;
use crate::settings::RegistrySettings;
use crate::state::Origin;

const RENEWAL: Duration = Duration::from_secs(10);
const LEASE: Duration = Duration::from_secs(30);

pub(super) fn mount(server: &mut Server, registry: &Registry, name: &str) -> anyhow::Result<()> {
    let address = server.url().address();
    // Spring's default id, so that this listing takes the place of the old server's.
    let key = InstanceKey::new(name, &format!("{}:{name}:{}", address.host(), address.port()))
        .context("name")?;
    let (port, secure_port) =
        if address.is_secure() { (0, address.port()) } else { (address.port(), 0) };
    let version = env!("CARGO_PKG_VERSION").into();
    let registration = Registration {
        host: address.host().into(),
        port,
        secure_port,
        version,
        metadata: [(muster_proto::SERVER_MARK.into(), RegistrySettings::NAME.into())].into(),
        ..Registration::default()
    };

    let (leaving, last_key) = (registry.clone(), key.clone());
    server.on_stop(async move { drop(leaving.with(|state| state.cancel(&last_key, None))) });

    let registry = registry.clone();
    server.spawn(async move {
        let mut is_listed = false;
        loop {
            is_listed = registry.with(|state| {
                let renewed = is_listed && state.renew(&key, Origin::Direct).is_some();
                renewed
                    || state
                        .register(&key, registration.clone(), LEASE, Origin::Direct, None)
                        .inspect_err(
                            |rejection| tracing::warn!(%rejection, "cannot list this node"),
                        )
                        .is_ok()
            });
            tokio::time::sleep(RENEWAL).await;
        }
    });
    Ok(())
}
