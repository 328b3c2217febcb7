//! Registers the application: describes its instance, and hands that to its discovery.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use muster_net::{Address, Lookup, local_ip};
use muster_proto::ServiceName;
use tokio::sync::watch;

use super::{ConnectError, Muster};
use crate::{
    discovery::{Desired, Instance, Registration, RegistrationState, Status},
    registration::{Host, Lease, RegisterError},
    task,
};

/// What an application says about each instance that it registers.
#[derive(Default)]
pub(super) struct Description {
    pub(super) host: Option<Host>,
    pub(super) id: Option<String>,
    pub(super) zone: String,
    pub(super) version: String,
    pub(super) weight: Option<u32>,
    pub(super) metadata: BTreeMap<String, String>,
}

impl Description {
    /// Takes from the variables what the code has not said.
    pub(super) fn complete(&mut self, lookup: Lookup<'_>) -> Result<(), ConnectError> {
        let given = |name| lookup(name).map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
        for (value, name) in
            [(&mut self.zone, "MUSTER_ZONE"), (&mut self.version, "MUSTER_VERSION")]
        {
            if value.is_empty() {
                *value = given(name).unwrap_or_default();
            }
        }
        if let (None, Some(host)) = (&self.host, given("MUSTER_HOST")) {
            let is_bare = host.parse::<IpAddr>().is_ok()
                || Address::of_authority(&host, 0, false).is_ok_and(|it| it.port() == 0);
            if !is_bare {
                let reason = "expected a name or an IP address, with no scheme or port";
                return Err(ConnectError::setting("MUSTER_HOST", reason));
            }
            self.host = Some(Host::Given(host));
        }
        Ok(())
    }
}

impl Muster {
    /// Lists this application as up at `bound`, where a server of your own accepts plain connections.
    /// [`server`](Self::server) does this for you.
    ///
    /// It returns once the instance is listed, or once every registry node has been tried: with the registry down, the
    /// application starts anyway and is listed when it can be. It fails only if the registry refuses, or if a
    /// [discovery](super::MusterBuilder::discovery) of your own does not register instances.
    pub async fn register(&self, bound: SocketAddr) -> Result<Lease, RegisterError> {
        self.register_at(self.advertised(bound, false).await, Status::Up).await
    }

    /// Like [`register`](Self::register), for a server that accepts TLS.
    pub async fn register_tls(&self, bound: SocketAddr) -> Result<Lease, RegisterError> {
        self.register_at(self.advertised(bound, true).await, Status::Up).await
    }

    /// Like [`register`](Self::register), with exactly the address that callers should use, and a first status.
    pub async fn register_at(
        &self,
        address: Address,
        status: Status,
    ) -> Result<Lease, RegisterError> {
        let lease = self.register_if_supported(address, status).await?;
        let is_as_asked = lease.task.is_some() || self.0.discovery_is_off;
        is_as_asked.then_some(lease).ok_or(RegisterError::Unsupported)
    }

    /// The id under which [`register_at`](Self::register_at) lists `address`.
    pub fn instance_id_at(&self, address: &Address) -> String {
        // Spring's form, so that operators see one kind of id.
        let usual_id = || format!("{}:{}:{}", address.host(), self.name(), address.port());
        self.0.description.id.clone().unwrap_or_else(usual_id)
    }

    pub(crate) async fn register_if_supported(
        &self,
        address: Address,
        status: Status,
    ) -> Result<Lease, RegisterError> {
        let Description { zone, version, weight, metadata, .. } = &self.0.description;
        let id = self.instance_id_at(&address);
        self.0.reporter.registered_as(&id);
        self.0.config_instance.send_replace(id.clone());
        let presence = self.0.events.listen_as(&id);

        let (zone, version, metadata) = (zone.clone(), version.clone(), metadata.clone());
        let weight = weight.unwrap_or(1);
        let instance =
            Instance { id, status, zone, version, weight, metadata, ..Instance::at(address) };
        let (desired, changes) = watch::channel(Desired { instance, drain_deadline: None });
        let (reports, mut state) = watch::channel(RegistrationState::Connecting);
        let registration = Registration {
            service: ServiceName::new(self.name()),
            desired: changes,
            state: reports,
            drain_time: Arc::default(),
        };
        let drain_time = registration.drain_time.clone();
        let task = self.0.discovery.own.register(registration.clone()).map(|keep_listed| {
            task::spawn("keeps the instance listed", async move {
                let ended = registration.clone().ended();
                let unreachable = move |reason: &str| {
                    registration.report(RegistrationState::Unreachable(reason.into()))
                };
                // A listed instance can be sent events, so it is listed only once they would arrive.
                tokio::select! {
                    biased;
                    () = presence.in_force(unreachable) => {}
                    () = ended => return,
                }
                keep_listed.await;
            })
        });
        if task.is_some() {
            let first = state.wait_for(|state| !matches!(state, RegistrationState::Connecting));
            let first = first.await.map_err(|_| RegisterError::Unsupported)?;
            if let RegistrationState::Refused(reason) = first.clone() {
                return Err(RegisterError::Refused { service: self.name().to_owned(), reason });
            }
        }
        Ok(Lease { desired, state, drain_time, task })
    }

    /// The address at which callers reach a server bound to `bound`.
    pub(crate) async fn advertised(&self, bound: SocketAddr, secure: bool) -> Address {
        let host = match self.0.description.host.as_ref().unwrap_or(&Host::Ip) {
            Host::Given(host) => host.clone(),
            Host::Name => gethostname::gethostname().to_string_lossy().into_owned(),
            Host::Ip if bound.ip().is_unspecified() => {
                local_ip(self.0.registry_address.as_ref()).await.to_string()
            }
            Host::Ip => bound.ip().to_string(),
        };
        Address::new(&host, bound.port(), secure)
    }
}
