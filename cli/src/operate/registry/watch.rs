//! `muster watch`: prints each change to the instances, including those that it missed while it was disconnected.

use std::{
    collections::{BTreeMap, HashSet},
    io,
    time::Duration,
};

use muster_net::Link;
use muster_proto::registry::{Refusal, ServiceUpdate};
use muster_sdk::discovery::{self, WatchEvent};
use muster_server_kit::instance::watch_node;
use serde::Serialize;
use tonic::Status;

use super::Instance;
use crate::operate::{
    failure::{Exit, Failure, Outcome},
    output::{Output, Screen, now},
    remote::{Opened, RegistryFlags, StreamHandler},
};

#[derive(clap::Args)]
pub(crate) struct Watch {
    /// Only these services, which need not exist yet
    #[arg(value_name = "SERVICE")]
    services: Vec<String>,
    /// Print the secrets in metadata in clear. Only JSON has metadata
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    registry: RegistryFlags,
    #[arg(skip)]
    fleet: Fleet,
    /// The services that an earlier stream listed, and this one has not yet.
    #[arg(skip)]
    unconfirmed: HashSet<String>,
}

impl Watch {
    pub(in crate::operate) async fn run(mut self) -> Outcome {
        self.fleet.reveal = self.reveal;
        self.registry.open()?.follow(&mut self).await?;
        Ok(Exit::Done)
    }

    fn print(&mut self, update: ServiceUpdate) -> io::Result<()> {
        let time = now();
        Screen::with(|screen| {
            self.fleet.apply(update, |change, instance| match self.output.json {
                true => screen.json(&Change { time: &time, change, instance }),
                false => screen.line(format_args!("{time}  {change:7}  {instance}")),
            })
        })
    }
}

/// Watches `services`, or all if there are none. It has no timeout, since the caller applies `--timeout`.
pub(super) async fn open(link: Link, services: &[String]) -> Opened<WatchEvent> {
    let named: Vec<_> = services.iter().map(String::as_str).collect();
    let services: &[_] = if named.is_empty() { &[discovery::Watch::ALL] } else { &named };
    watch_node(link, "muster", services, Duration::MAX).await
}

pub(super) fn refused(Refusal { service, reason, code }: Refusal) -> Failure {
    Status::new(code.into(), format!("cannot follow `{service}`: {reason}")).into()
}

/// The instances seen so far. It turns a fresh snapshot into changes.
#[derive(Default)]
pub(super) struct Fleet {
    /// By service and id. Sorting a large fleet afterwards would take longer than fetching it.
    instances: BTreeMap<String, BTreeMap<String, Instance>>,
    reveal: bool,
}

impl Fleet {
    pub(super) fn apply(
        &mut self,
        update: ServiceUpdate,
        mut changed: impl FnMut(&'static str, &Instance) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut known = self.instances.remove(&update.service).unwrap_or_default();
        let mut earlier =
            if update.snapshot { std::mem::take(&mut known) } else { BTreeMap::new() };
        for removal in update.removals {
            if let Some(instance) = known.remove(&removal.id) {
                changed(if removal.lapsed { "lapsed" } else { "removed" }, &instance)?;
            }
        }
        for mut instance in update.listings.into_iter().map(Instance::from) {
            instance.reveal(self.reveal);
            match earlier.remove(&instance.id).as_ref().or(known.get(&instance.id)) {
                None => changed("listed", &instance)?,
                Some(before) if *before != instance => changed("changed", &instance)?,
                Some(_) => {}
            }
            known.insert(instance.id.clone(), instance);
        }
        if !known.is_empty() {
            self.instances.insert(update.service, known);
        }
        earlier.values().try_for_each(|instance| changed("removed", instance))
    }

    pub(super) fn into_instances(self) -> Vec<Instance> {
        self.instances.into_values().flat_map(BTreeMap::into_values).collect()
    }
}

#[derive(Serialize)]
struct Change<'a> {
    time: &'a str,
    change: &'a str,
    #[serde(flatten)]
    instance: &'a Instance,
}

impl StreamHandler for Watch {
    type Message = WatchEvent;

    async fn open(&self, link: Link) -> Opened<WatchEvent> {
        open(link, &self.services).await
    }

    fn handle(&mut self, message: WatchEvent) -> Result<bool, Failure> {
        match message {
            WatchEvent::Update(update, _) => {
                self.unconfirmed.remove(&update.service);
                self.print(update)?;
            }
            WatchEvent::CaughtUp => {
                for service in std::mem::take(&mut self.unconfirmed) {
                    self.print(ServiceUpdate { service, snapshot: true, ..Default::default() })?;
                }
            }
            WatchEvent::Refused(refusal) => return Err(refused(refusal)),
            _ => {}
        }
        Ok(false)
    }

    fn interrupted(&mut self) -> Result<(), Failure> {
        self.unconfirmed = self.fleet.instances.keys().cloned().collect();
        Ok(())
    }
}
