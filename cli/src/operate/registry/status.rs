//! `muster status`, which prints the problems, and `muster forget`, which ends those of a service that is gone for good.

use std::{io, time::SystemTime};

use muster_proto::journal::{ForgetRequest, GetOverviewRequest, Overview, Problem};
use serde_json::{Value, json};
use tonic::Code;

use super::journal::{client, entry_json, entry_line};
use crate::operate::{
    failure::{Exit, Failure, Outcome},
    output::{Output, Screen, counted, span, time},
    remote::{RegistryFlags, Remote},
};

/// The servers whose silence leaves something unseen.
const REPORTERS: [(&str, &str); 2] = [
    ("muster-turbine", "Calls are not checked: no aggregator reports to the registry."),
    ("muster-config", "Configuration is not checked: no config server reports to the registry."),
];

#[derive(clap::Args)]
pub(crate) struct Status {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    registry: RegistryFlags,
}

impl Status {
    pub(in crate::operate) async fn run(self) -> Outcome {
        let Overview { open, ended, reporters, .. } = overview(&self.registry.open()?).await?;
        let json = json!({
            "problems": open.iter().map(problem_json).collect::<Value>(),
            "ended": ended.iter().map(problem_json).collect::<Value>(),
            "reporters": reporters,
        });
        self.output.show(&json, |screen| {
            open.iter().try_for_each(|problem| show(screen, problem))?;
            match open.len() {
                0 => screen.line("No problems.")?,
                count => screen.line(format!("{}.", counted(count, "problem")))?,
            }
            if !ended.is_empty() {
                let ended = counted(ended.len(), "problem");
                screen.line(format!(
                    "{ended} ended in the last hour: see `muster journal --kind problem`."
                ))?;
            }
            let mut silent =
                REPORTERS.iter().filter(|(server, _)| !reporters.iter().any(|it| it == server));
            silent.try_for_each(|(_, unseen)| screen.line(unseen))
        })?;
        Ok(Exit::found_if(!open.is_empty()))
    }
}

pub(super) async fn overview(registry: &Remote) -> Result<Overview, Failure> {
    registry.call(async |link| client(link).get_overview(GetOverviewRequest {}).await).await
}

fn show(screen: &mut Screen, problem: &Problem) -> io::Result<()> {
    let Problem { key, cause, started_at, occurrences, changes, .. } = problem;
    let now = prost_types::Timestamp::from(SystemTime::now());
    let age = span((now.seconds - started_at.unwrap_or(now).seconds).max(0));
    let times = if *occurrences > 1 { format!(", {occurrences} times") } else { String::new() };
    screen.line(format!("{:<8}  {cause}", problem.severity().name().to_uppercase()))?;
    let since = time(*started_at).unwrap_or_default();
    screen.line(format!("          {key}, since {since} ({age} ago{times})"))?;
    changes
        .iter()
        .try_for_each(|change| screen.line(format!("          after {}", entry_line(change))))?;
    screen.line("")
}

fn problem_json(problem: &Problem) -> Value {
    json!({
        "key": problem.key,
        "kind": problem.kind,
        "severity": problem.severity().name(),
        "service": problem.service,
        "instance": problem.instance,
        "cause": problem.cause,
        "started_at": time(problem.started_at),
        "ended_at": time(problem.ended_at),
        "occurrences": problem.occurrences,
        "attributes": problem.attributes,
        "changes": problem.changes.iter().map(entry_json).collect::<Value>(),
    })
}

#[derive(clap::Args)]
pub(crate) struct Forget {
    /// A service that has no instance
    service: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    registry: RegistryFlags,
}

impl Forget {
    pub(in crate::operate) async fn run(self) -> Outcome {
        let (registry, service) = (self.registry.open()?, self.service);
        let forget = async |link| {
            let request = ForgetRequest { service: service.clone() };
            match registry.with_timeout(client(link).forget(request)).await {
                Err(status) if status.code() == Code::FailedPrecondition => Err(Exit::Usage
                    .because(status.message())
                    .hint("Only a service that is gone can be forgotten.")),
                forgotten => Ok(forgotten?),
            }
        };
        registry.try_each(forget).await?;
        let line =
            format!("{service} is forgotten. It is expected again once an instance registers.");
        self.output.show(&json!({ "forgotten": service }), |screen| screen.line(line))?;
        Ok(Exit::Done)
    }
}
