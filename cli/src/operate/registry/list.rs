//! `muster services` and `muster instances`, which print what the registry lists now.

use muster_proto::{
    ServiceName,
    registry::{ListServicesRequest, ServiceSummary},
};
use muster_sdk::discovery::WatchEvent;
use serde_json::json;

use super::{Instance, client, instances_of, status::overview, watch};
use crate::operate::{
    failure::{Exit, Failure, Outcome},
    output::{Output, note},
    remote::{RegistryFlags, Remote, next},
};

#[derive(clap::Args)]
pub(crate) struct Services {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    registry: RegistryFlags,
}

impl Services {
    pub(in crate::operate) async fn run(self) -> Outcome {
        let registry = self.registry.open()?;
        let mut services = services(&registry).await?;
        match overview(&registry).await {
            Ok(overview) => services.extend(overview.gone.into_iter().map(|gone| ServiceSummary {
                name: gone.name,
                instances: 0,
                up: 0,
            })),
            // A node of an earlier version does not remember them.
            Err(failure) => {
                note(format!("Services with no instance are left out: {}", failure.cause))
            }
        }
        services.sort_by(|a, b| a.name.cmp(&b.name));
        services.dedup_by(|a, b| a.name == b.name);
        let json = services.iter().map(|ServiceSummary { name, instances, up }| {
            json!({ "name": name, "instances": instances, "up": up })
        });
        let rows = services.iter().map(|ServiceSummary { name, instances, up }| {
            [name.clone(), up.to_string(), instances.to_string()]
        });
        self.output.table(&json.collect::<Vec<_>>(), ["SERVICE", "UP", "INSTANCES"], rows)?;
        Ok(Exit::Done)
    }
}

pub(in crate::operate) async fn services(
    registry: &Remote,
) -> Result<Vec<ServiceSummary>, Failure> {
    let list = registry.call(async |link| client(link).list_services(ListServicesRequest {}).await);
    Ok(list.await?.services)
}

/// The failure for a service that has no instances.
pub(super) async fn unknown_service(registry: &Remote, service: &str) -> Failure {
    let known = services(registry).await.unwrap_or_default();
    Exit::NotFound
        .because(format!("the service `{service}` has no instances"))
        .hint("`muster services` counts each service's.")
        .or_suggest(&ServiceName::new(service), known.iter().map(|known| known.name.as_str()))
}

const STATUSES: [&str; 6] = ["up", "down", "starting", "out_of_service", "draining", "unknown"];

#[derive(clap::Args)]
pub(crate) struct Instances {
    /// Only this service's. It is an error if it has none
    service: Option<String>,
    /// Only those in one of these states
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = STATUSES)]
    status: Vec<String>,
    /// Print the secrets in metadata in clear. Only JSON has metadata
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    registry: RegistryFlags,
}

impl Instances {
    pub(in crate::operate) async fn run(self) -> Outcome {
        let registry = self.registry.open()?;
        let mut instances = match &self.service {
            Some(service) => match instances_of(&registry, service).await? {
                none if none.is_empty() => return Err(unknown_service(&registry, service).await),
                instances => instances,
            },
            None => whole_fleet(&registry).await?,
        };
        if !self.status.is_empty() {
            instances.retain(|instance| {
                self.status.iter().any(|status| status.eq_ignore_ascii_case(instance.status))
            });
        }
        instances.iter_mut().for_each(|instance| instance.reveal(self.reveal));
        instances.sort_unstable_by(|a, b| (&a.service, &a.id).cmp(&(&b.service, &b.id)));
        let rows = instances.iter().map(|instance| {
            [
                instance.service.clone(),
                instance.id.clone(),
                instance.address.clone(),
                instance.status.into(),
                instance.weight.to_string(),
                instance.zone.clone(),
                instance.version.clone(),
                instance.remarks(),
            ]
        });
        self.output.table(
            &instances,
            ["SERVICE", "ID", "ADDRESS", "STATUS", "WEIGHT", "ZONE", "VERSION", "REMARKS"],
            rows,
        )?;
        Ok(Exit::Done)
    }
}

/// The start of a watch, which takes one round trip however many services there are.
async fn whole_fleet(registry: &Remote) -> Result<Vec<Instance>, Failure> {
    let read = async |link| {
        let mut stream = registry.with_timeout(watch::open(link, &[])).await?;
        let mut fleet = watch::Fleet::default();
        loop {
            match registry.with_timeout(next(&mut stream)).await? {
                WatchEvent::Update(update, _) => fleet.apply(update, |_, _| Ok(()))?,
                WatchEvent::Refused(refusal) => return Err(watch::refused(refusal)),
                WatchEvent::CaughtUp => return Ok(fleet.into_instances()),
                _ => {}
            }
        }
    };
    registry.try_each(read).await
}
