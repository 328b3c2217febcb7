//! `muster refresh`, which reaches SDK applications by an event and Spring applications through a config server.

use std::{io, time::Duration};

use muster_proto::{
    config::{self as proto, RefreshSpringRequest, RefreshState},
    events::RefreshRequest,
};
use serde::Serialize;
use tokio::time::timeout;

use super::{
    config::{insight, short},
    events::{Sent, name, send, target},
    failure::{Exit, Failure, Outcome},
    output::{Output, Screen, counted, or_blank, time, variant},
    registry::{instances_of, services},
    remote::{RegistryFlags, Remote, positive_time},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Refresh this service's instances
    #[arg(required_unless_present = "all", value_parser = name)]
    service: Option<String>,
    /// Refresh only the one with this id
    #[arg(value_parser = name)]
    instance: Option<String>,
    /// Refresh every application
    #[arg(long, conflicts_with = "service")]
    all: bool,
    /// How long to wait for Spring instances, which are refreshed a few at a time
    #[arg(long, value_name = "TIME", value_parser = positive_time, default_value = "5m")]
    wait: Duration,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    registry: RegistryFlags,
    /// The config servers, one of which refreshes Spring instances [default: MUSTER_CONFIG_URL, or http://localhost:8888]
    #[arg(long, value_name = "URL[,URL]")]
    config_url: Option<String>,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    sent: &'a Sent,
    spring_instances: &'a [SpringInstance],
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let registry = self.registry.open()?;
        let request = RefreshRequest { target: target(&self.service, &self.instance) };
        let sent = send(&registry, async |mut events| events.refresh(request).await).await?;
        // If the caller may not list the instances, assume that some are Spring instances.
        let refreshed = match self.has_spring_instances(&registry).await.unwrap_or(true) {
            true => self.refresh_spring().await,
            false => Ok(Vec::new()),
        };
        let instances = refreshed.as_deref().unwrap_or_default();
        self.output.show(&Report { sent: &sent, spring_instances: instances }, |screen| {
            screen.line(sent.line())?;
            SpringInstance::table(screen, instances)
        })?;
        let instances = refreshed.map_err(|Failure { exit, cause, .. }| {
            let exit = if exit == Exit::Denied { exit } else { Exit::Incomplete };
            exit.because(format!("Spring instances may not have been refreshed: {cause}")).hint(
                "A config server refreshes them. Name it with --config-url or MUSTER_CONFIG_URL.",
            )
        })?;
        match instances.iter().filter(|instance| !instance.is_refreshed).count() {
            0 => sent.outcome(),
            left => Err(Exit::Incomplete
                .because(format!("{} not refreshed", counted(left, "Spring instance")))
                .hint("`muster config status` shows how they go on.")),
        }
    }

    async fn has_spring_instances(&self, registry: &Remote) -> Result<bool, Failure> {
        let services = match &self.service {
            Some(service) => vec![service.clone()],
            None => services(registry).await?.into_iter().map(|it| it.name).collect(),
        };
        let is_chosen = |id: &String| self.instance.as_ref().is_none_or(|wanted| wanted == id);
        for service in services {
            let instances = instances_of(registry, &service).await?;
            if instances.iter().any(|it| it.lease != "STREAM" && is_chosen(&it.id)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn refresh_spring(&self) -> Result<Vec<SpringInstance>, Failure> {
        let servers = self.registry.access.open_config(&self.config_url)?;
        let request = RefreshSpringRequest {
            service: self.service.clone().unwrap_or_default(),
            instance: self.instance.clone().unwrap_or_default(),
            wait: self.wait.try_into().ok(),
        };
        let refresh = async |link| {
            let mut client = insight(link);
            let reply =
                timeout(self.wait + servers.timeout, client.refresh_spring(request.clone()));
            Ok(reply.await.map_err(|_| Exit::Unavailable.because("no answer"))??.into_inner())
        };
        let instances = servers.try_each(refresh).await?.instances;
        if instances.is_empty() {
            return Err(Exit::Incomplete.because("the config server sees none in its registry"));
        }
        Ok(instances.into_iter().map(SpringInstance::from).collect())
    }
}

/// A Spring instance as the commands show it.
#[derive(Serialize)]
pub(super) struct SpringInstance {
    service: String,
    id: String,
    address: String,
    state: &'static str,
    versions: Vec<String>,
    refreshed: Option<String>,
    failure: Option<String>,
    #[serde(skip)]
    is_refreshed: bool,
    #[serde(skip)]
    pub(super) has_failed: bool,
}

impl From<proto::SpringInstance> for SpringInstance {
    fn from(instance: proto::SpringInstance) -> Self {
        let state = instance.state();
        Self {
            is_refreshed: state == RefreshState::Current,
            has_failed: !instance.failure.is_empty() && state != RefreshState::NoEndpoint,
            state: variant(state.as_str_name(), "REFRESH_STATE_"),
            service: instance.service,
            id: instance.id,
            address: instance.address,
            versions: instance.versions,
            refreshed: time(instance.refreshed),
            failure: Some(instance.failure).filter(|failure| !failure.is_empty()),
        }
    }
}

impl SpringInstance {
    /// Prints nothing if there are none.
    pub(super) fn table(screen: &mut Screen, instances: &[Self]) -> io::Result<()> {
        if instances.is_empty() {
            return Ok(());
        }
        let rows = instances.iter().map(|instance| {
            let versions = instance.versions.iter().map(|version| short(version));
            [
                instance.service.clone(),
                instance.id.clone(),
                instance.state.into(),
                Vec::from_iter(versions).join("|"),
                or_blank(instance.refreshed.as_ref()),
                or_blank(instance.failure.as_ref()),
            ]
        });
        screen
            .table(["SERVICE", "SPRING INSTANCE", "STATE", "COMMIT", "REFRESHED", "FAILURE"], rows)
    }
}
