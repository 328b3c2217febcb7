//! `muster drain`, `disable`, `restore` and `weight`, which change one instance, named by its id or its address.

use std::time::{Duration, Instant};

use muster_proto::registry::{DrainRequest, EditRequest, InstanceKey, Status, edit_request};
use serde_json::json;

use super::{Instance, client, instances_of, list::unknown_service};
use crate::operate::{
    failure::{Exit, Failure, Outcome},
    output::{Output, note, quoted},
    remote::{RegistryFlags, Remote, next, positive_time},
};

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The instance's service
    service: String,
    /// Its id, or its address as HOST:PORT
    instance: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    registry: RegistryFlags,
}

impl Target {
    pub(in crate::operate) async fn set_status(self, status: Status) -> Outcome {
        self.edit(EditRequest { status: Some(status.into()), ..Default::default() }).await
    }

    async fn edit(self, edit: EditRequest) -> Outcome {
        let registry = self.registry.open()?;
        let edited = self.act(&registry, async |key| {
            let request = EditRequest { key: Some(key), ..edit.clone() };
            registry.call(async |link| client(link).edit(request.clone()).await).await
        });
        let instance = Instance::from(edited.await?.listing.unwrap_or_default());
        self.output.show(&instance, |screen| screen.line(&instance))?;
        Ok(Exit::Done)
    }

    /// Tries the name as an id first, which needs neither the service's list nor the grant to see it.
    async fn act<T>(
        &self,
        registry: &Remote,
        act: impl AsyncFn(InstanceKey) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let Self { service, instance: name, .. } = self;
        let key = |id: &str| InstanceKey { service: service.clone(), id: id.into() };
        let unknown = match act(key(name)).await {
            Err(failure) if failure.exit == Exit::NotFound => failure,
            outcome => return outcome,
        };
        let Ok(instances) = instances_of(registry, service).await else { return Err(unknown) };
        let there: Vec<_> = instances.iter().filter(|instance| instance.address == *name).collect();
        let list = format!("`muster instances {}` lists the ids.", quoted(service));
        match there.as_slice() {
            [only] => act(key(&only.id)).await,
            [] if instances.is_empty() => Err(unknown_service(registry, service).await),
            [] => Err(unknown.hint(list)),
            _ => Err(Exit::Usage.because(format!("several instances are at {name}")).hint(list)),
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct Weight {
    #[command(flatten)]
    target: Target,
    /// Relative to its siblings', which is usually 1. `reset` goes back to the one that it reports
    #[arg(value_parser = weight, help_heading = None)]
    weight: edit_request::Weight,
}

fn weight(text: &str) -> Result<edit_request::Weight, &'static str> {
    if text == "reset" {
        return Ok(edit_request::Weight::ClearWeight(true));
    }
    text.parse().map(edit_request::Weight::SetWeight).or(Err("give a whole number, or `reset`"))
}

impl Weight {
    pub(in crate::operate) async fn run(self) -> Outcome {
        self.target.edit(EditRequest { weight: Some(self.weight), ..Default::default() }).await
    }
}

#[derive(clap::Args)]
pub(crate) struct Drain {
    /// How long to wait for callers. Those that poll, as Spring's do, take 67s
    #[arg(long, value_name = "TIME", value_parser = positive_time, default_value = "70s")]
    wait: Duration,
    #[command(flatten)]
    target: Target,
}

impl Drain {
    pub(in crate::operate) async fn run(self) -> Outcome {
        let Self { wait, target } = self;
        let registry = target.registry.open()?;
        let deadline = Instant::now() + wait;
        let drained =
            target.act(&registry, async |key| Ok((drain(&registry, &key, deadline).await?, key)));
        let (waiting_for, InstanceKey { service, id }) = drained.await?;
        let done = waiting_for.is_empty();
        let json =
            json!({ "service": service, "id": id, "drained": done, "waiting_for": waiting_for });
        target.output.show(&json, |screen| match done {
            true => screen.line(format!("{service} {id} is drained: every caller has let go.")),
            false => screen.line(format!(
                "{service} {id} is draining, but after {wait:?} these have not let go: {}",
                waiting_for.join(", ")
            )),
        })?;
        let (service, id) = (quoted(&service), quoted(&id));
        note(format!(
            "It stays out of traffic, even across restarts, until `muster restore {service} {id}`."
        ));
        Ok(if done { Exit::Done } else { Exit::Incomplete })
    }
}

/// Returns the callers that had not acknowledged the drain by the deadline.
pub(in crate::operate) async fn drain(
    registry: &Remote,
    key: &InstanceKey,
    deadline: Instant,
) -> Result<Vec<String>, Failure> {
    const NAMED: usize = 5;
    const NOTE_INTERVAL: Duration = Duration::from_secs(1);
    let wait = async |link| {
        let timeout = deadline.saturating_duration_since(Instant::now()).try_into().ok();
        let request = DrainRequest { key: Some(key.clone()), timeout };
        let mut reports = registry.with_timeout(client(link).drain(request)).await?.into_inner();
        let mut last_note: Option<Instant> = None;
        loop {
            let progress = next(&mut reports).await?;
            let callers = progress.waiting_for;
            if progress.restored {
                let InstanceKey { service, id } = key;
                return Err(Exit::Incomplete.because(format!(
                    "{service} {id} was put back into traffic before it had drained"
                )));
            } else if progress.finished {
                return Ok(callers);
            }
            if !callers.is_empty()
                && last_note.is_none_or(|last_note| last_note.elapsed() >= NOTE_INTERVAL)
            {
                last_note = Some(Instant::now());
                let (named, others) = callers.split_at(callers.len().min(NAMED));
                note(match others.len() {
                    0 => format!("Waiting for {}", named.join(", ")),
                    others => format!("Waiting for {} and {others} more", named.join(", ")),
                });
            }
        }
    };
    registry.try_each(wait).await
}
