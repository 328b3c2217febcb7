//! What operators are told of holds and rollouts: problems, and entries of the journal.

use std::time::Duration;

use muster_proto::{
    ServiceName, config as proto,
    journal::{Entry, EntryKind, Problem, Severity},
    rollout::{Hold, Pin, Rollout, RolloutState as State, Track},
};

use super::Controller;
use crate::{
    ledger::{MAX_TRACKS, selector_of, track_key},
    rollout::track,
};

/// A rollout that is neither paused nor in a step's wait for this long has stalled.
const STALLED_AFTER: Duration = Duration::from_secs(180);

/// The services that a list of applications may be registered as.
pub(super) fn services(applications: &str) -> impl Iterator<Item = String> {
    applications.split(',').map(|name| ServiceName::new(name.trim()).to_string())
}

/// As in `shop/prod`.
fn name(selector: &proto::Selector) -> String {
    let proto::Selector { application, profiles, label } = selector;
    format!("{application}/{}/{label}", profiles.join(",")).trim_end_matches('/').to_owned()
}

fn list(pins: &[Pin]) -> String {
    Vec::from_iter(pins.iter().map(Pin::to_string)).join(" and ")
}

/// Every server that makes a change makes the same entry of it, and the journal keeps one.
pub(super) fn of_change(before: &Track, after: &Track) -> Option<Entry> {
    let (earlier, rollout) = (before.rollout.as_ref(), after.rollout.as_ref()?);
    let stage = |it: &Rollout| (it.started, it.state, it.step);
    if earlier.is_some_and(|earlier| stage(earlier) == stage(rollout)) {
        return None;
    }
    let is_command = earlier.is_some_and(|it| it.started == rollout.started)
        && (after.commands > before.commands
            || (track::state(before), rollout.state()) == (State::TakenBack, State::Done));
    let (step, reason) = (rollout.steps.get(rollout.step as usize)?, &rollout.reason);
    let what = match rollout.state() {
        State::Rolling if is_command => "was resumed".to_owned(),
        State::Rolling => {
            format!("is at step {} of {} ({step})", rollout.step + 1, rollout.steps.len())
        }
        State::Paused => "is paused".to_owned(),
        State::TakenBack => format!("was taken back: {reason}"),
        State::Withdrawn => format!("was withdrawn: {reason}"),
        state => format!("is {}: {reason}", state.name()),
    };
    let (selector, commit) = (selector_of(after), rollout.candidate()?);
    let text = format!("The rollout of {commit} to {} {what}", name(&selector));
    let Track { generation, commands, .. } = after;
    let id = format!(
        "rollout/{}/{generation}/{commands}/{}/{}",
        commit.id(),
        rollout.state,
        rollout.step
    );
    let entry = Entry::new(EntryKind::Rollout, text).with_id(format!("{id}/{}", name(&selector)));
    let entry = entry.in_services(services(&selector.application)).with("commit", commit.id());
    let entry = entry.with("state", rollout.state().name());
    Some(if is_command { entry.done_by(&rollout.by) } else { entry })
}

/// `pins` are those that were set, or if `is_release` those that were removed.
pub(super) fn of_hold(hold: &Hold, pins: &[Pin], is_release: bool) -> Entry {
    let verb = if is_release { "was released from" } else { "is held at" };
    let entry =
        Entry::new(EntryKind::Rollout, format!("{} {verb} {}", hold.application, list(pins)));
    let entry = entry.in_services(services(&hold.application)).done_by(&hold.by);
    entry.with("commit", pins.first().map_or("", Pin::id))
}

impl Controller {
    pub(super) fn problems(&self) -> Vec<Problem> {
        let ledger = &self.catalog.ledger;
        let about = |kind, subject: &str, application: &str, pin: Option<&Pin>, cause: String| {
            let problem = Problem::new(Severity::Warning, kind, subject, cause);
            let commit = pin.and_then(|pin| pin.commit.clone()).unwrap_or_default();
            let problem = problem.in_service(services(application).last().unwrap_or_default());
            problem.with("commit", commit.id).with("author", commit.author)
        };
        let mut problems = Vec::from_iter(ledger.holds().iter().map(|hold| {
            let Hold { application, pins, by, .. } = &**hold;
            let cause = format!(
                "{by} holds {application} at {}, so no newer commit reaches it",
                list(pins)
            );
            about("config_held", application, application, pins.first(), cause)
        }));
        let tracks = ledger.tracks();
        for track in &tracks {
            let Some(rollout) = &track.rollout else { continue };
            let (selector, pin) = (selector_of(track), rollout.candidate());
            let (name, commit) = (name(&selector), pin.map(Pin::to_string).unwrap_or_default());
            let progress = self.progress.lock().get(&track_key(&selector)).cloned();
            let stalled = progress
                .filter(|it| it.held_up_since.is_some_and(|at| at.elapsed() > STALLED_AFTER));
            let (kind, cause) = match (rollout.state(), stalled) {
                (State::TakenBack, _) => (
                    "rollout_taken_back",
                    format!("Commit {commit} was taken back from {name}: {}", rollout.reason),
                ),
                (State::Rolling, Some(it)) => (
                    "rollout_stalled",
                    format!("The rollout of {commit} to {name} has stalled: {}", it.waiting_for),
                ),
                _ => continue,
            };
            problems.push(about(kind, &name, &selector.application, pin, cause));
        }
        if tracks.len() >= MAX_TRACKS {
            let cause = format!(
                "{MAX_TRACKS} combinations of application, profiles and label have rollouts, which is the limit, so \
                 any others get their commits at once"
            );
            problems.push(Problem::new(Severity::Warning, "rollouts_full", "all", cause));
        }
        problems
    }
}
