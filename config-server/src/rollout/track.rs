//! Every way in which a track changes. Each function returns the next track, which outranks the one that it was given.

use std::time::SystemTime;

use muster_proto::rollout::{Action, Canary, Pin, Rollout, RolloutState as State, Step, Track};

use super::{InvalidPolicy, Policy};

/// What the newest commit is, beside the settled one and the one that was last tried.
#[derive(Clone, Debug)]
pub(crate) struct Head {
    pub(crate) pins: Vec<Pin>,
    pub(crate) policy: Option<Result<Policy, InvalidPolicy>>,
    pub(crate) settled_policy: Option<Result<Policy, InvalidPolicy>>,
    pub(crate) has_settled_values: bool,
    pub(crate) has_tried_values: bool,
    /// Since the tried commit, it changes a key which that one changed.
    pub(crate) revises_tried: bool,
}

/// What a judge has decided.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Verdict {
    /// Changes the canaries. `chosen_in` is filled in later.
    Choose {
        left: Vec<u64>,
        chosen: Vec<Canary>,
    },
    Untested(Vec<String>),
    Advance {
        step: usize,
        note: Option<String>,
    },
    TakeBack(String),
    NoWatchers,
}

/// Of two tracks of one selector, the one with the higher rank stands.
pub(crate) fn rank(track: &Track) -> u64 {
    let ending: u64 = match state(track) {
        State::Rolling | State::Paused | State::Unspecified => 0,
        State::Done | State::NotPossible | State::Withdrawn => 1,
        State::TakenBack => 2,
    };
    let capped = |count: u32, bits: u32| u64::from(count).min((1 << bits) - 1);
    (capped(track.generation, 26) << 38)
        | (ending << 36)
        | (capped(track.commands, 12) << 24)
        | capped(track.revision, 24)
}

pub(crate) fn state(track: &Track) -> State {
    track.rollout.as_ref().map_or(State::Unspecified, Rollout::state)
}

/// The rollout, while it is under way.
pub(crate) fn trial(track: &Track) -> Option<&Rollout> {
    track.rollout.as_ref().filter(|rollout| rollout.state().is_under_way())
}

pub(crate) fn same_commits(a: &[Pin], b: &[Pin]) -> bool {
    a.iter().map(Pin::id).eq(b.iter().map(Pin::id))
}

/// Begins to guard a selector at the commits that it is being served.
pub(crate) fn enrol(earlier: Option<&Track>, settled: Vec<Pin>, now: SystemTime) -> Track {
    let next = earlier.map(next_generation).unwrap_or_default();
    Track { settled, guarded: true, watched: Some(now.into()), ..next }
}

/// Notes that instances still watch, so that the track is not forgotten.
pub(crate) fn renew(track: &Track, now: SystemTime) -> Track {
    Track { watched: Some(now.into()), ..revised(track) }
}

/// Responds to the head, unless the track already has.
pub(crate) fn follow(track: &Track, head: &Head, now: SystemTime) -> Option<Track> {
    let state = state(track);
    let is_open = state.is_under_way() || state == State::TakenBack;
    if head.has_settled_values || head.settled_policy.is_none() {
        let (settled, guarded) = (head.pins.clone(), head.policy.is_some());
        if is_open {
            let reason = "a later commit took its place".to_owned();
            let next = end(next_generation(track), State::Withdrawn, reason, now);
            return Some(Track { settled, guarded, ..next });
        }
        let is_new = !same_commits(&settled, &track.settled) || guarded != track.guarded;
        return is_new.then(|| Track { settled, guarded, ..revised(track) });
    }
    let is_answered = match state {
        State::Rolling | State::Paused => head.has_tried_values,
        State::TakenBack => !head.revises_tried,
        _ => false,
    };
    (!is_answered).then(|| begin(track, head, now))
}

fn begin(track: &Track, head: &Head, now: SystemTime) -> Track {
    let (Policy { steps, wait }, notes) = match head.settled_policy.clone() {
        Some(Err(fault)) => {
            (Policy::default(), vec![format!("the default policy is used: {fault}")])
        }
        policy => (policy.and_then(Result::ok).unwrap_or_default(), Vec::new()),
    };
    // A pause is an operator's word that nothing should advance, whichever commit it is.
    let paused = trial(track).filter(|rollout| rollout.state() == State::Paused);
    let is_at_once = steps[0] == Step::ALL && paused.is_none();
    let rollout = Rollout {
        selector: track.selector.clone(),
        state: paused.map_or(State::Rolling, Rollout::state).into(),
        by: paused.map(|rollout| rollout.by.clone()).unwrap_or_default(),
        from: track.settled.clone(),
        to: head.pins.clone(),
        steps,
        wait: wait.try_into().ok(),
        notes,
        started: Some(now.into()),
        ..Rollout::default()
    };
    let next = Track { rollout: Some(rollout), ..next_generation(track) };
    match &head.policy {
        Some(Err(fault)) if head.policy != head.settled_policy => {
            end(next, State::TakenBack, format!("its policy is not valid: {fault}"), now)
        }
        _ if is_at_once => end(next, State::Done, "its policy has only one step".into(), now),
        _ => next,
    }
}

/// Settles on the commits of an operator's hold, so that a release rolls out from what the instances really run.
pub(crate) fn hold(track: &Track, held: Vec<Pin>, now: SystemTime) -> Option<Track> {
    let next = match trial(track) {
        None if same_commits(&held, &track.settled) => return None,
        None => next_generation(track),
        Some(_) => {
            end(next_generation(track), State::Withdrawn, "an operator set a hold".into(), now)
        }
    };
    Some(Track { settled: held, ..next })
}

/// Carries out an operator's command, if it applies.
pub(crate) fn command(track: &Track, action: Action, by: &str, now: SystemTime) -> Option<Track> {
    let mut next = match state(track) {
        state if !action.applies_to(state) => return None,
        // Nothing else would outrank it.
        State::TakenBack => next_generation(track),
        _ => Track { commands: track.commands + 1, ..revised(track) },
    };
    let rollout = next.rollout.as_mut()?;
    by.clone_into(&mut rollout.by);
    match action {
        Action::Pause => rollout.set_state(State::Paused),
        Action::Resume => rollout.set_state(State::Rolling),
        _ => return Some(end(next, State::Done, format!("{by} finished it"), now)),
    }
    Some(next)
}

pub(crate) fn apply(track: &Track, verdict: Verdict, now: SystemTime) -> Track {
    let mut next = revised(track);
    let rollout = next.rollout.get_or_insert_default();
    match verdict {
        Verdict::Choose { left, chosen } => {
            rollout.canaries.retain(|canary| !left.contains(&canary.hash));
            next.attempts += u32::from(!left.is_empty() && rollout.canaries.is_empty());
            let chosen_in = next.revision;
            rollout.canaries.extend(chosen.into_iter().map(|it| Canary { chosen_in, ..it }));
        }
        Verdict::Untested(keys) => rollout.untested_keys = keys,
        Verdict::Advance { step, note } => {
            rollout.step = step as u32;
            rollout.notes.extend(note);
            if step + 1 >= rollout.steps.len() {
                return end(next, State::Done, "it passed every step".into(), now);
            }
        }
        Verdict::TakeBack(evidence) => return end(next, State::TakenBack, evidence, now),
        Verdict::NoWatchers => {
            // Later commits need not wait again. The next watcher has it guarded anew.
            next.guarded = false;
            return end(next, State::NotPossible, NO_WATCHERS.into(), now);
        }
    }
    next
}

pub(crate) const NO_WATCHERS: &str = "no instance watches, so a commit is served to all at once";

fn end(mut track: Track, state: State, reason: String, now: SystemTime) -> Track {
    let rollout = track.rollout.get_or_insert_default();
    rollout.set_state(state);
    (rollout.reason, rollout.ended) = (reason, Some(now.into()));
    if matches!(state, State::Done | State::NotPossible) {
        track.settled = rollout.to.clone();
        rollout.step = rollout.steps.len().saturating_sub(1) as u32;
        rollout.canaries.clear();
    }
    track
}

fn revised(track: &Track) -> Track {
    Track { revision: track.revision + 1, ..track.clone() }
}

fn next_generation(track: &Track) -> Track {
    let generation = track.generation + 1;
    Track { generation, commands: 0, revision: 0, attempts: 0, ..track.clone() }
}
