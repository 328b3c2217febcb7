//! Lists this node as an instance, as an Eureka server lists itself. Applications and monitors look for it by name.

use std::time::Duration;

use anyhow::Context;
use muster_server_kit::{OwnSettings, Server};

use crate::edge::Api;
use crate::model::{InstanceKey, Registration};
use crate::settings::RegistrySettings;
use crate::state::Origin;

const RENEWAL: Duration = Duration::from_secs(10);
const LEASE: Duration = Duration::from_secs(30);

pub(super) fn mount(server: &mut Server, api: &Api, name: &str) -> anyhow::Result<()> {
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

    let (leaving, last_key) = (api.clone(), key.clone());
    server.on_stop(async move {
        _ = leaving.own_permit(Origin::Direct, &"this node").cancel(&last_key, None);
    });

    let api = api.clone();
    server.spawn(async move {
        let (permit, mut is_listed) = (api.own_permit(Origin::Direct, &"this node"), false);
        loop {
            is_listed = (is_listed && permit.renew_since(&key, None))
                || permit
                    .register(&key, registration.clone(), LEASE, None)
                    .inspect_err(|rejection| tracing::warn!(%rejection, "cannot list this node"))
                    .is_ok();
            tokio::time::sleep(RENEWAL).await;
        }
    });
    Ok(())
}
