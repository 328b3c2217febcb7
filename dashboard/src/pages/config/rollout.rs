//! An application's rollouts and its hold, with the buttons that steer them.

use maud::{Markup, html};
use muster_proto::{
    config::Selector,
    rollout::{Action, Hold, ListRequest, ListResponse, Pin, Rollout, RolloutState},
};
use muster_server_kit::Grant;

use super::version;
use crate::{
    feed::operations::Aspect,
    upstream::Upstream,
    view::{
        Context, Href, Tone, action,
        format::{capitalized, clock, counted, some_of, span, whole},
        notice,
        widgets::badge,
    },
};

/// How many of an application's rollouts are shown. It has one for each set of profiles and label that is read.
const MAX_ROLLOUTS: usize = 5;

/// Each control's action, its name in the form, its verb and what it does.
const CONTROLS: [(Action, &str, &str, &str); 3] = [
    (
        Action::Pause,
        "pause",
        "Pause",
        "It stays at its step. It is still judged, and may still be taken back.",
    ),
    (Action::Resume, "resume", "Resume", "It goes on from its step."),
    (
        Action::Finish,
        "finish",
        "Finish",
        "Every instance gets the commit now, with no further trial.",
    ),
];

pub(super) fn list(application: &str) -> ListRequest {
    ListRequest { application: application.to_owned(), fetch: false }
}

fn tone(state: RolloutState) -> Tone {
    match state {
        RolloutState::Rolling => Tone::Info,
        RolloutState::Paused | RolloutState::NotPossible => Tone::Warn,
        RolloutState::Done => Tone::Good,
        RolloutState::TakenBack => Tone::Bad,
        RolloutState::Withdrawn | RolloutState::Unspecified => Tone::Plain,
    }
}

/// Whether it keeps any instance from the head.
fn is_in_effect(rollout: &Rollout) -> bool {
    rollout.state().is_under_way() || rollout.state() == RolloutState::TakenBack
}

/// A badge if a hold or a rollout keeps the application from the head.
pub(super) fn summary(all: &ListResponse, application: &str) -> Markup {
    let is_its =
        |it: &&Rollout| it.selector.as_ref().is_some_and(|it| it.application == application);
    let state = all.rollouts.iter().filter(is_its).find(|it| is_in_effect(it)).map(Rollout::state);
    html! {
        @if all.holds.iter().any(|it| it.application == application && !it.pins.is_empty()) { (badge(Tone::Warn, "Held")) " " }
        @else if let Some(state) = state { (badge(tone(state), capitalized(state.name()))) " " }
    }
}

pub(super) fn may_roll_back(cx: &Context<'_>, selector: &Selector) -> bool {
    cx.try_read(list(&selector.application)).is_some_and(|all| all.unsupported.is_empty())
        && cx.may(Upstream::Config, Grant::Operate, &selector.application)
}

pub(super) fn of_application(cx: &Context<'_>, application: &str) -> Markup {
    let all = cx.try_read(list(application)).unwrap_or_default();
    let may_operate = cx.may(Upstream::Config, Grant::Operate, application);
    let mut rollouts: Vec<_> = all.rollouts.iter().collect();
    rollouts.sort_by_key(|it| !is_in_effect(it));
    html! {
        (action::results(cx, |it| it.aspect == Aspect::Rollout && it.service == application))
        @if !all.registry_error.is_empty() {
            (notice(Tone::Warn, "Rollouts stand still, since the registry cannot be reached", &html! { p.cause { (all.registry_error) } }))
        }
        @for it in all.holds.iter().filter(|it| !it.pins.is_empty()) { (hold(it, may_operate)) }
        @for it in rollouts.into_iter().take(MAX_ROLLOUTS) { (rollout(it, may_operate)) }
    }
}

fn commit(pin: &Pin) -> Markup {
    html! {
        (version(pin.id()))
        @if let Some(commit) = pin.commit.as_ref().filter(|it| !it.author.is_empty()) { " " (commit.subject) span.muted { " · " (commit.author) } }
    }
}

fn hold(hold: &Hold, may_operate: bool) -> Markup {
    let selector = Selector { application: hold.application.clone(), ..Selector::default() };
    let effect = "It follows its branch again: in steps if the held commit has a policy, and otherwise at once.";
    html! {
        section.card.rollout.warn data-key="hold" {
            header {
                (badge(Tone::Warn, "Held"))
                div.grow {
                    @for pin in &hold.pins { h2 { (pin.label) " stays at " (commit(pin)) } }
                    p.about { span { "Since " (clock(hold.since)) } @if !hold.by.is_empty() { span { "by " b { (hold.by) } } } }
                }
                @if may_operate { (button("release", "Release", "Release this hold?", effect, &selector, "")) }
            }
        }
    }
}

fn rollout(rollout: &Rollout, may_operate: bool) -> Markup {
    let (state, selector) = (rollout.state(), rollout.selector.clone().unwrap_or_default());
    let canaries: Vec<_> =
        rollout.canaries.iter().map(|it| &it.instance).filter(|it| !it.is_empty()).collect();
    let left = rollout.from.first().map_or("", Pin::id);
    let controls = CONTROLS.into_iter().filter(|(action, ..)| action.applies_to(state));
    html! {
        section.card.rollout.(tone(state)) data-key=(super::link_to(&selector)) {
            header {
                (badge(tone(state), capitalized(state.name())))
                div.grow {
                    h2 { "Rollout of " (rollout.candidate().map(commit).unwrap_or_default()) }
                    p.about {
                        span { "From " (version(left)) ", begun at " (clock(rollout.started)) }
                        @if rollout.ended.is_some() { span { "ended at " (clock(rollout.ended)) } }
                        @if !selector.named_profiles().is_empty() { span { "profiles " (selector.profiles.join(", ")) } }
                        @if !selector.label.is_empty() { span { "label " (selector.label) } }
                        @if !rollout.by.is_empty() { span { "last steered by " b { (rollout.by) } } }
                    }
                }
                @if may_operate && is_in_effect(rollout) {
                    div.actions {
                        @for (_, name, verb, effect) in controls { (button(name, verb, &format!("{verb} this rollout?"), effect, &selector, "")) }
                        @if state.is_under_way() { (roll_back(&selector, "")) }
                    }
                }
            }
            dl.facts {
                @if is_in_effect(rollout) {
                    dt { "Steps" }
                    dd {
                        @for (at, step) in (0..).zip(&rollout.steps) { span.tag.step[at == rollout.step] { (step) } }
                        @if let Some(left) = rollout.wait_left { span.muted { " " (span(left)) " left of this step" } }
                    }
                    dt { "Tried on" }
                    dd {
                        @if state.is_under_way() { (whole(rollout.canaries.len())) " of " (counted(rollout.instances as usize, "instance")) " " }
                        a href=(Href::application(&selector.application).with("view", "instances")) { (some_of(&canaries)) }
                    }
                }
                @if !rollout.reason.is_empty() { dt { @if state.is_under_way() { "Now" } @else { "Why" } } dd { (rollout.reason) } }
                @for note in &rollout.notes { dt { "Not judged" } dd { (note) } }
                @if !rollout.untested_keys.is_empty() { dt { "Untested until a restart" } dd.code { (some_of(&rollout.untested_keys)) } }
            }
        }
    }
}

/// The button that holds an application at `commit`, or with none at the one before.
pub(super) fn roll_back(selector: &Selector, commit: &str) -> Markup {
    let verb = if commit.is_empty() { "Roll back" } else { "Roll back to here" };
    let effect = "Every instance gets the earlier values now, and keeps them until the hold is released. Git is not changed.";
    button(
        "roll-back",
        verb,
        "Hold this application at an earlier commit?",
        effect,
        selector,
        commit,
    )
}

fn button(
    name: &str,
    verb: &str,
    question: &str,
    effect: &str,
    selector: &Selector,
    commit: &str,
) -> Markup {
    let profiles = selector.profiles.join(",");
    let inputs = [
        ("service", &*selector.application),
        ("profiles", &profiles),
        ("label", &selector.label),
        ("commit", commit),
    ];
    let fields = html! {
        p { b { (selector.application) } @if !commit.is_empty() { " at " (version(commit)) } }
        p.muted { (effect) }
        @for (name, value) in inputs { input type="hidden" name=(name) value=(value); }
    };
    action::button(name, verb, question, &fields)
}
