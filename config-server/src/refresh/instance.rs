//! One Spring instance, and how far its refresh has come. It has no I/O and is handed the time.

use std::time::{Duration, SystemTime};

use http::StatusCode;
use muster_net::cause::WithCauses;
use muster_proto::{
    SERVER_MARK,
    config::RefreshState,
    registry::{LeaseKind, Listing, Status},
};
use muster_server_kit::instance::Management;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::readers::Reads;

/// The waits before the second and the third call.
const RETRIES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];
/// The wait before each further call to an instance that fails in a way that may pass.
const RETRY_LATER: Duration = Duration::from_secs(60);
/// How long an instance waits when another config server has the turn.
const RETRY_TURN: Duration = Duration::from_millis(250);
/// How long what an instance reports must stay the same to be believed, since it flickers in a refresh.
const SETTLE: Duration = Duration::from_millis(500);
/// How long after a refresh a report of `DOWN` is blamed on it. The registry may delay that report for 10 s.
const DOWN_AFTER_REFRESH: Duration = Duration::from_secs(15);
/// How long an instance may take to register again. Some clients wait 40 s.
const TIME_TO_RETURN: Duration = Duration::from_secs(90);
/// How long an instance that left by itself is waited for. Another config server may be refreshing it.
const GRACE: Duration = Duration::from_secs(10);
/// How long an instance that never came back from its refresh is shown.
const LOSS_SHOWN_FOR: Duration = Duration::from_secs(600);

/// One registration of an instance.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Registration {
    pub(super) id: String,
    pub(super) management: Management,
    /// Spring Boot Admin's convention, for applications whose actuator is not at the usual path.
    pub(super) context_path: Option<String>,
    reported: Status,
    /// No operator has taken it out of traffic, and it is not draining.
    enabled: bool,
    up_since: Option<(i64, i32)>,
}

impl Registration {
    /// `None` unless it is a Spring application. An instance with a stream uses the SDK, and has a watch of its own.
    pub(super) fn of(listing: &Listing) -> Option<Self> {
        let instance = listing.instance.as_ref()?;
        if listing.lease() == LeaseKind::Stream || instance.metadata.contains_key(SERVER_MARK) {
            return None;
        }
        Some(Self {
            id: instance.id.clone(),
            management: Management::of(listing, None)?,
            context_path: instance.metadata.get("management.context-path").cloned(),
            reported: listing.reported_status(),
            enabled: !matches!(instance.status(), Status::OutOfService | Status::Draining),
            up_since: listing.up_since.map(|time| (time.seconds, time.nanos)),
        })
    }
}

/// How a call to refresh an instance ended.
#[derive(Debug)]
pub(super) enum Outcome {
    Refreshed,
    /// It was not made, since the registry gave no turn.
    Postponed,
    Failed(RefreshError),
}

/// Why an instance was not refreshed.
#[derive(Debug, thiserror::Error)]
pub(super) enum RefreshError {
    #[error("its `management.context-path` is no plain path")]
    ContextPath,
    #[error(transparent)]
    Unreachable(anyhow::Error),
    #[error("no answer in {0:?}")]
    Timeout(Duration),
    #[error(
        "it answered {0}; its credentials were withheld, since anyone may have registered it; require credentials to register this service, or list its addresses in `refresh.trusted_networks`"
    )]
    CredentialsWithheld(StatusCode),
    #[error("it answered {status} at {path}; expose the `refresh` endpoint")]
    NoEndpoint { status: StatusCode, path: String },
    #[error("it answered {0}")]
    Status(StatusCode),
}

impl RefreshError {
    /// Whether another try may end differently.
    fn is_transient(&self) -> bool {
        match self {
            Self::Status(it) => it.is_server_error() || *it == StatusCode::TOO_MANY_REQUESTS,
            _ => matches!(self, Self::Unreachable(_) | Self::Timeout(_)),
        }
    }
}

/// What is kept of an instance across restarts of the server.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(super) struct Progress {
    pub(super) id: String,
    /// A read was seen when it started or during a refresh, so its profiles and label are followed.
    pub(super) followed: bool,
    /// It has to be refreshed.
    pub(super) behind: bool,
    pub(super) versions: Vec<String>,
    pub(super) refreshed: Option<SystemTime>,
    pub(super) failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Idle,
    /// It is called at this time, or as soon afterwards as it gets a turn.
    Due(Instant),
    /// `again` says that its values changed once more during the call.
    Calling {
        since: Instant,
        again: bool,
    },
    /// It has answered, and is expected to register as `UP`.
    Returning,
    /// It is not called again until it restarts, its values change or an operator asks.
    Refused,
    NoEndpoint,
    /// It did not come back from its refresh.
    Lost,
}

/// The application at one address. Its id may change with each refresh.
#[derive(Debug)]
pub(super) struct Instance {
    pub(super) progress: Progress,
    /// Oldest first. There are several while an earlier id's lease lasts.
    registrations: Vec<Registration>,
    /// When what it reports last changed.
    reported_at: Instant,
    /// It took traffic lately, so it counts as away whenever it does not.
    pub(super) serves: bool,
    phase: Phase,
    /// The calls since it last fell behind.
    tries: usize,
    /// When it last answered a refresh, if it has to be `UP` afterwards.
    answered_at: Option<Instant>,
}

impl Instance {
    pub(super) fn new(progress: Progress, now: Instant) -> Self {
        Self {
            phase: if progress.behind { Phase::Due(now) } else { Phase::Idle },
            progress,
            registrations: Vec::new(),
            reported_at: now,
            serves: false,
            tries: 0,
            answered_at: None,
        }
    }

    /// One that registers for the first time, having made one of `reads` if it reads from this server.
    pub(super) fn arriving(reads: &Reads, now: Instant) -> Self {
        let followed = reads.recent.is_some();
        let versions =
            if followed && !reads.outdated { reads.versions.clone() } else { Vec::new() };
        Self::new(
            Progress { followed, behind: reads.outdated, versions, ..Progress::default() },
            now,
        )
    }

    pub(super) fn registration(&self) -> Option<&Registration> {
        self.registrations.iter().max_by_key(|it| (it.reported == Status::Up, it.up_since))
    }

    fn reported(&self) -> Option<Status> {
        self.registration().map(|it| it.reported)
    }

    /// Replaces or removes the registration with this id.
    pub(super) fn register(&mut self, id: &str, new: Option<Registration>, now: Instant) {
        let report = |this: &Self| this.registration().map(|it| (it.reported, it.up_since));
        let before = report(self);
        self.registrations.retain(|it| it.id != id);
        self.registrations.extend(new);
        if let Some(Registration { id, reported, enabled, .. }) = self.registration().cloned() {
            self.progress.id = id;
            self.serves = enabled && (self.serves || reported == Status::Up);
        }
        if report(self) == before {
            return;
        }
        self.reported_at = now;
        match self.phase {
            _ if self.reported() != Some(Status::Up) => {}
            Phase::Lost => (self.phase, self.progress.failure) = (Phase::Idle, None),
            // It has restarted, perhaps to fix what was wrong.
            Phase::Refused => self.mark_outdated(now),
            _ => {}
        }
    }

    /// Schedules a refresh, and resets the count of tries.
    pub(super) fn mark_outdated(&mut self, now: Instant) {
        (self.progress.behind, self.progress.failure, self.tries) = (true, None, 0);
        match &mut self.phase {
            Phase::Calling { again, .. } => *again = true,
            phase => *phase = Phase::Due(now),
        }
    }

    /// Stops waiting for it if it has been away for a while, so that a new change, which may be the fix, goes ahead.
    pub(super) fn stop_waiting_if_away(&mut self, now: Instant) {
        if self.reported() != Some(Status::Up) && now - self.reported_at >= GRACE {
            self.serves = false;
        }
    }

    /// Whether it should be taking traffic, and may not be.
    pub(super) fn is_away(&self) -> bool {
        self.serves && (self.is_refreshing() || self.reported() != Some(Status::Up))
    }

    pub(super) fn is_refreshing(&self) -> bool {
        matches!(self.phase, Phase::Calling { .. } | Phase::Returning)
    }

    pub(super) fn is_lost(&self) -> bool {
        self.serves && self.phase == Phase::Lost
    }

    /// If it is to be called now, how often it has been already.
    pub(super) fn due(&self, now: Instant) -> Option<usize> {
        let is_due = matches!(self.phase, Phase::Due(at) if at <= now);
        (is_due && !self.registrations.is_empty()).then_some(self.tries)
    }

    pub(super) fn begin_call(&mut self, now: Instant) {
        self.phase = Phase::Calling { since: now, again: false };
    }

    pub(super) fn end_call(&mut self, outcome: Outcome, reads: &Reads, now: Instant) {
        let Phase::Calling { since, again } = self.phase else { return };
        self.tries += usize::from(!matches!(outcome, Outcome::Postponed) && !again);
        let progress = &mut self.progress;
        (self.phase, progress.failure) = match outcome {
            Outcome::Refreshed => {
                progress.followed |= reads.recent.is_some_and(|read| read >= since);
                (progress.behind, progress.refreshed) = (again, Some(SystemTime::now()));
                if !again {
                    progress.versions.clone_from(&reads.versions);
                }
                self.answered_at = self.serves.then_some(now);
                (Phase::Returning, None)
            }
            Outcome::Postponed => (Phase::Due(now + RETRY_TURN), progress.failure.take()),
            _ if again => (Phase::Due(now), None),
            Outcome::Failed(error) => {
                let phase = match error {
                    // Other programs register with heartbeats too, and read no configuration from here.
                    RefreshError::NoEndpoint { .. } if !reads.any => {
                        progress.behind = false;
                        Phase::NoEndpoint
                    }
                    _ if error.is_transient() => {
                        Phase::Due(now + *RETRIES.get(self.tries - 1).unwrap_or(&RETRY_LATER))
                    }
                    _ => Phase::Refused,
                };
                (phase, Some(WithCauses(&error).to_string()))
            }
        };
    }

    /// Applies the timeouts that have passed, and says whether the instance should stay listed.
    pub(super) fn advance(&mut self, now: Instant) -> bool {
        let (reported, unchanged_for) = (self.reported(), now - self.reported_at);
        let since_answer = self.answered_at.map(|at| now - at);
        let has_settled = unchanged_for >= SETTLE && since_answer.is_some_and(|it| it >= SETTLE);
        let was_just_refreshed = since_answer.is_some_and(|it| it < DOWN_AFTER_REFRESH);
        match (self.phase, reported) {
            (Phase::Returning, _) if since_answer.is_none() => self.come_back(now),
            (Phase::Returning, Some(Status::Up)) if has_settled => self.come_back(now),
            // Hoxton's client can overwrite its own `UP` in a refresh, and stays `DOWN` until the next one.
            (Phase::Returning | Phase::Idle, Some(Status::Down))
                if has_settled && was_just_refreshed =>
            {
                self.progress.failure = Some("it reports DOWN since its refresh".into());
                self.progress.behind = self.progress.behind || self.tries <= RETRIES.len();
                self.phase = if self.progress.behind { Phase::Due(now) } else { Phase::Lost };
            }
            (Phase::Returning, _) if since_answer >= Some(TIME_TO_RETURN) => {
                self.progress.failure =
                    Some("it has not registered as UP since its refresh".into());
                self.phase = if self.progress.behind { Phase::Due(now) } else { Phase::Lost };
            }
            (Phase::Calling { .. } | Phase::Returning | Phase::Lost, _) => {}
            (_, Some(_)) if unchanged_for >= TIME_TO_RETURN => self.stop_waiting_if_away(now),
            _ => {}
        }
        let kept_for = if self.phase == Phase::Lost { LOSS_SHOWN_FOR } else { GRACE };
        reported.is_some() || self.is_refreshing() || unchanged_for < kept_for
    }

    fn come_back(&mut self, now: Instant) {
        self.phase = if self.progress.behind { Phase::Due(now) } else { Phase::Idle };
    }

    /// `None` if it has left by itself.
    pub(super) fn state(&self) -> Option<RefreshState> {
        Some(match self.phase {
            Phase::Lost => RefreshState::Failed,
            Phase::Calling { .. } | Phase::Due(_) if self.tries > RETRIES.len() => {
                RefreshState::Failed
            }
            Phase::Calling { .. } | Phase::Returning => RefreshState::Pending,
            _ if self.registrations.is_empty() => return None,
            Phase::Due(_) => RefreshState::Pending,
            Phase::Refused => RefreshState::Failed,
            Phase::NoEndpoint => RefreshState::NoEndpoint,
            Phase::Idle if self.progress.followed || self.progress.refreshed.is_some() => {
                RefreshState::Current
            }
            Phase::Idle => RefreshState::Unknown,
        })
    }
}
