//! A program that registers itself, such as a Spring application. It is drained as an operator would drain it, and
//! removed the moment that it exits.

use std::time::{Duration, Instant};

use muster_net::Address;
use muster_proto::registry::{
    CancelRequest, EditRequest, GetServiceRequest, Instance, InstanceKey, Listing, RegisterRequest,
    Status,
};
use tokio::time::{sleep, timeout};

use crate::operate::{
    failure::{Exit, Failure},
    listing::{ListingFlags, is_loopback},
    registry::{client, drain},
    remote::Remote,
};

/// An operator's drain outlasts a restart. This metadata marks ours, so that the next run can undo one that was cut short.
const MARK: &str = "muster.run.draining";
/// How long a registry that does not answer may hold up the exit.
const EXIT_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct Adopted<'a> {
    service: &'a str,
    address: Address,
    flags: &'a ListingFlags,
    registry: &'a Remote,
    /// The instances that are draining on our word.
    drained: Vec<(InstanceKey, Option<Instance>)>,
}

impl<'a> Adopted<'a> {
    pub(super) fn new(
        service: &'a str,
        address: Address,
        flags: &'a ListingFlags,
        registry: &'a Remote,
    ) -> Self {
        Self { service, address, flags, registry, drained: Vec::new() }
    }

    /// Waits until the program has registered. Fails if the registry does not let us see that.
    pub(super) async fn await_listing(&self) -> Result<(), Failure> {
        loop {
            match self.find().await {
                Ok(found) if !found.is_empty() => {
                    for (key, listing) in found {
                        tracing::info!(id = key.id, "the program has registered");
                        if listing.edits.is_some_and(|edits| edits.metadata.contains_key(MARK)) {
                            report(self.restore(key).await, "undo the drain of an earlier run");
                        }
                    }
                    return Ok(());
                }
                Err(refusal) if refusal.exit == Exit::Denied => return Err(refusal),
                _ => sleep(self.flags.interval).await,
            }
        }
    }

    pub(super) async fn drain(&mut self) {
        let drained = self.try_drain().await;
        report(drained, "drain the program");
    }

    async fn try_drain(&mut self) -> Result<(), Failure> {
        let deadline = Instant::now() + self.flags.drain.min(Duration::from_secs(u32::MAX.into()));
        let found = self.find().await?;
        if found.is_empty() {
            let cause =
                format!("{} has no instance at {}; --id can name it", self.service, self.address);
            return Err(Exit::NotFound.because(cause));
        }
        for (key, listing) in found {
            // An operator has taken it out already, and undoing our drain would undo that too.
            if !matches!(
                listing.edits.unwrap_or_default().status(),
                Status::Unspecified | Status::Up
            ) {
                continue;
            }
            self.drained.push((key.clone(), listing.instance));
            let set_metadata = [(MARK.to_owned(), "true".to_owned())].into();
            self.edit(EditRequest { key: Some(key.clone()), set_metadata, ..Default::default() })
                .await?;
            match drain(self.registry, &key, deadline).await?.as_slice() {
                [] => tracing::info!("drained: every caller has let go"),
                laggards => {
                    tracing::warn!(?laggards, "the drain ended before every caller had let go")
                }
            }
        }
        Ok(())
    }

    pub(super) async fn remove(self) {
        let removing = async {
            for (key, instance) in &self.drained {
                // Only a listed instance can be restored, and it must not be up meanwhile. So it is listed once more, as
                // draining by its own word.
                let instance =
                    instance.clone().map(|it| Instance { status: Status::Draining.into(), ..it });
                let request = RegisterRequest { instance, ..RegisterRequest::default() };
                self.registry
                    .call(async |link| client(link).register(request.clone()).await)
                    .await?;
                self.restore(key.clone()).await?;
            }
            for (key, _) in self.find().await? {
                let request = CancelRequest { key: Some(key), last_stamp: None };
                self.registry.call(async |link| client(link).cancel(request.clone()).await).await?;
            }
            Ok(())
        };
        let late = Exit::Unavailable.because("the registry does not answer");
        report(timeout(EXIT_LIMIT, removing).await.unwrap_or(Err(late)), "remove the program");
    }

    /// The program's instances: there is one, unless an earlier run has left another id at the same address.
    async fn find(&self) -> Result<Vec<(InstanceKey, Listing)>, Failure> {
        let request = GetServiceRequest { service: self.service.into(), polling: false };
        let found =
            self.registry.call(async |link| client(link).get_service(request.clone()).await);
        let (host, port) = (self.address.host(), u32::from(self.address.port()));
        let machine = gethostname::gethostname();
        let is_here = |name: &str| {
            name == host
                || machine.eq_ignore_ascii_case(name)
                || (is_loopback(name) && is_loopback(host))
        };
        let own = found.await?.listings.into_iter().filter_map(|listing| {
            let instance = listing.instance.as_ref()?;
            let is_ours = match &self.flags.id {
                Some(id) => instance.id == *id,
                None => {
                    [instance.port, instance.secure_port].contains(&port)
                        && (is_here(&instance.host) || is_here(&instance.ip))
                }
            };
            let key = InstanceKey { service: self.service.into(), id: instance.id.clone() };
            is_ours.then_some((key, listing))
        });
        Ok(own.collect())
    }

    async fn restore(&self, key: InstanceKey) -> Result<(), Failure> {
        let (status, clear_metadata) = (Some(Status::Unspecified.into()), vec![MARK.to_owned()]);
        self.edit(EditRequest { key: Some(key), status, clear_metadata, ..Default::default() })
            .await
    }

    async fn edit(&self, request: EditRequest) -> Result<(), Failure> {
        self.registry.call(async |link| client(link).edit(request.clone()).await).await.map(drop)
    }
}

/// The program's fate does not depend on the registry, so a failure is only logged.
fn report(outcome: Result<(), Failure>, what: &str) {
    if let Err(failure) = outcome {
        tracing::warn!("cannot {what}: {}", failure.cause);
    }
}
