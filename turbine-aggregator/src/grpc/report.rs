//! Reads one SDK application's stream of reports, checks each, and passes it to the application's feed.

use std::{sync::Arc, time::Duration};

use futures_util::{Stream, stream};
use muster_proto::{
    ServiceName,
    histogram::BUCKETS,
    turbine::{
        CommandReport, Histogram, ProblemKind, ReportRequest, ReportResponse, Reporter, Skipped,
        SourceKind,
    },
};
use muster_server_kit::{Caller, Grant, RawRequests};
use prost::Message;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status, body::Body};

use super::trimmed::Trimmed;
use crate::{
    hub::{Feed, Hub},
    quotas::Party,
    reading::{
        Batch, Group, LATENCY_WINDOW, MAX_NAME_BYTES, Reading, Timing, capped, is_name, problem,
    },
    sources::{FeedError, Key, Origin},
};

/// A stream that has been silent for this long has lost its process.
const MAX_SILENCE: Duration = Duration::from_secs(60);
/// A reporter that sends faster than this waits, by flow control.
const MIN_GAP: Duration = Duration::from_millis(50);
const MAX_REPORT_BYTES: usize = 4 << 20;

/// With tonic's reader, the buffers for a large fleet's reports would take as much memory as their figures.
pub(super) struct Reports(RawRequests);

impl Reports {
    pub(super) fn new(body: Body) -> Self {
        Self(RawRequests::new(body, MAX_REPORT_BYTES))
    }

    async fn next(&mut self) -> Result<Option<ReportRequest>, Status> {
        let silent = |_| Status::deadline_exceeded(format!("no report came for {MAX_SILENCE:?}"));
        let message = timeout(MAX_SILENCE, self.0.next()).await.map_err(silent)??;
        let report = message.map(Trimmed::decode).transpose();
        Ok(report.map_err(|error| Status::internal(error.to_string()))?.map(|Trimmed(it)| it))
    }
}

/// Reads the first request, which says who is reporting.
pub(super) async fn accept(
    hub: &Arc<Hub>,
    caller: &Caller,
    reports: &mut Reports,
) -> Result<Feed, Status> {
    let mut first = reports.next().await?.unwrap_or_default();
    let Reporter { service, instance_id, process_id } = first.reporter.take().unwrap_or_default();
    let process = Some(&*process_id).filter(|id| !id.is_empty());
    if !(is_name(&service) && is_name(&instance_id) && process.is_none_or(is_name)) {
        return Err(Status::invalid_argument(format!(
            "the first request needs a `reporter` with a service and an instance id, of at most {MAX_NAME_BYTES} bytes each"
        )));
    }
    let key = Key { service: ServiceName::new(&service), id: instance_id.into() };
    caller.require(Grant::Register, &key.service)?;
    let party = Party::Reporter(caller.address().ip());
    let feed = hub.open(&Origin { key: &key, kind: SourceKind::Sdk, process }, party)?;
    feed.send(batch(first))?;
    Ok(feed)
}

pub(super) async fn follow(feed: Feed, mut reports: Reports) -> Result<(), Status> {
    loop {
        match reports.next().await {
            Ok(Some(report)) => feed.send(batch(report))?,
            Ok(None) => break,
            Err(failure) if failure.code() == Code::OutOfRange => {
                let problem = Some(problem(ProblemKind::OverLimit, "a report is over 4 MiB"));
                feed.send(Batch { problem, ..Batch::default() })?;
                return Err(failure);
            }
            Err(failure) => return Err(failure),
        }
        sleep(MIN_GAP).await;
    }
    feed.leave();
    Ok(())
}

/// Tells a reporter whose attempts are wanted, whenever that changes for the services that it may discover.
pub(super) fn responses(hub: &Hub, caller: Caller) -> impl Stream<Item = ReportResponse> + use<> {
    let mut wanted = hub.wanted_attempts.subscribe();
    wanted.mark_changed();
    stream::unfold((wanted, caller, Vec::new()), |(mut wanted, caller, told)| async move {
        loop {
            wanted.changed().await.ok()?;
            let mut services: Vec<_> =
                wanted.borrow_and_update().keys().map(ToString::to_string).collect();
            services.retain(|service| caller.may(Grant::Discover, service));
            if services != told {
                return Some((
                    ReportResponse { attempts_at: services.clone() },
                    (wanted, caller, services),
                ));
            }
        }
    })
}

impl From<FeedError> for Status {
    fn from(refusal: FeedError) -> Self {
        let is_taken = refusal == FeedError::Taken;
        Self::new(
            if is_taken { Code::Aborted } else { Code::ResourceExhausted },
            refusal.to_string(),
        )
    }
}

fn batch(report: ReportRequest) -> Batch {
    let mut batch = Batch { attempts: report.attempts, ..Batch::default() };
    let mut checked = |command| {
        let faulty = |fault: &InvalidCommand| {
            let message = format!("a command is left out, because {fault}");
            batch.problem = Some(problem(ProblemKind::Malformed, message));
        };
        reading(command).inspect_err(faulty).ok()
    };
    batch.served = report.served.and_then(&mut checked);
    let commands = report.commands.into_iter();
    batch
        .commands
        .extend(commands.filter_map(|mut it| Some((std::mem::take(&mut it.name), checked(it)?))));
    batch.skipped = report.skipped.map(|list| {
        let named = |it: &Skipped| [&it.service, &it.instance_id, &it.reason].map(|it| is_name(it));
        let kept = list.instances.into_iter().filter(|it| named(it) == [true; 3]);
        let mut kept: Vec<_> = kept
            .map(|it| Skipped { service: ServiceName::new(&it.service).into(), ..it })
            .collect();
        kept.shrink_to_fit();
        kept
    });
    batch
}

#[derive(Debug, thiserror::Error)]
enum InvalidCommand {
    #[error("its window is zero")]
    Window,
    #[error("its callee is not a name")]
    Callee,
    #[error("its histogram has too many buckets, or not one count for each")]
    Histogram,
}

fn reading(command: CommandReport) -> Result<Reading, InvalidCommand> {
    if command.window_ms == 0 {
        return Err(InvalidCommand::Window);
    }
    let of_interval = command.interval.as_ref().and_then(|interval| interval.latency.as_ref());
    let is_sound =
        |it: &Histogram| it.micros.len() == it.counts.len() && it.counts.len() <= BUCKETS;
    if !command.latency.iter().chain(of_interval).all(is_sound) {
        return Err(InvalidCommand::Histogram);
    }
    let (state, counts) = (command.state(), capped(&command.counts.unwrap_or_default()));
    let window = Duration::from_millis(command.window_ms.into());
    let timed = if command.interval.is_some() { window } else { LATENCY_WINDOW };
    Ok(Reading {
        group: match &*command.callee {
            "" => Group::None,
            callee if is_name(callee) => Group::Callee(callee.into()),
            _ => return Err(InvalidCommand::Callee),
        },
        state,
        counts,
        window,
        in_flight: command.in_flight.try_into().unwrap_or(u32::MAX),
        timing: Timing::of(command.latency.unwrap_or_default(), &counts, timed),
        policy: None,
        counted_elsewhere: command.counted_elsewhere,
        interval: command.interval.map(|interval| Box::new(interval.into())),
    })
}
