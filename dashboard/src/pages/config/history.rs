//! The History and Diff tabs, which show how an application's values changed.

use maud::{Markup, html};
use muster_proto::config::{
    Change, DescribeRequest, DiffRequest, HistoryRequest, Revision, Selector,
};

use super::{
    link_to, place, rollout,
    values::{VALUES_PER_PAGE, origin, text},
    version,
    warnings::broken,
};
use crate::{
    feed::config::Polled,
    view::{
        Context, Tone, empty,
        format::{counted, moment},
        widgets::{badge, card, paged},
    },
};

const CHANGES_PER_REVISION: usize = 20;

/// `commit` shows that one commit in full, and `before` goes on from an older one. Neither is the page's label, so the
/// other tabs stay at the head.
pub(super) fn history(cx: &Context<'_>, selector: Selector) -> Markup {
    let here = cx.here;
    let is_one = !here.get("commit").is_empty();
    let start = [here.get("commit"), here.get("before"), &selector.label]
        .into_iter()
        .find(|it| !it.is_empty());
    let from = Selector { label: start.unwrap_or_default().to_owned(), ..selector.clone() };
    let may_roll_back = rollout::may_roll_back(cx, &selector);
    cx.show(Polled(HistoryRequest { selector: Some(from), limit: is_one.into() }), |history| html! {
        @if history.revisions.is_empty() {
            (empty("No history", "No commit has changed this application's values. A plain folder keeps no history: serve a git repository to have one."))
        }
        @for it in &history.revisions { (revision(cx, it, &selector, is_one, may_roll_back)) }
        @if is_one { p { a.button href=(link_to(&selector).with("view", "history")) { "All commits" } } }
        @else if !history.next_label.is_empty() { p { a.button href=(here.with("before", &history.next_label)) { "Older commits" } } }
    })
}

fn revision(
    cx: &Context<'_>,
    revision: &Revision,
    selector: &Selector,
    in_full: bool,
    may_roll_back: bool,
) -> Markup {
    let (commit, page) = (revision.commit.clone().unwrap_or_default(), link_to(selector));
    // What is not committed has no page of its own.
    let (all, in_full) = (&revision.changes, in_full || commit.id.is_empty());
    let (shown, pager) = match in_full {
        true => paged(cx.here, "page", all, VALUES_PER_PAGE),
        false => (&all[..all.len().min(CHANGES_PER_REVISION)], html! {}),
    };
    html! {
        section.card.revision data-key=(commit.id) {
            header {
                div.grow {
                    h2 { @if commit.id.is_empty() { "Not committed yet" } @else { (version(&commit.id)) " " (commit.subject) } }
                    p.muted { (commit.author) " · " (moment(commit.time)) }
                }
                (pager)
                @if revision.fault.is_some() { (badge(Tone::Bad, "Broken")) } @else if !commit.id.is_empty() {
                    a href=(page.with("label", &commit.id)) { "Values" }
                    a href=(page.with("view", "diff").with("from", &commit.id)) { "Changes since" }
                    @if may_roll_back { (rollout::roll_back(selector, &commit.id)) }
                }
            }
            @if let Some(fault) = &revision.fault { p.note.failure { (place(&fault.file, fault.line)) " " (fault.message) } }
            (changes(cx, shown))
            @if !in_full && shown.len() < all.len() {
                p.note { a href=(page.with("view", "history").with("commit", &commit.id)) { "And " (counted(all.len() - shown.len(), "more change")) } }
            }
        }
    }
}

pub(super) fn diff(cx: &Context<'_>, selector: Selector) -> Markup {
    let from_label = cx.here.get("from").trim().to_owned();
    if from_label.is_empty() {
        return empty(
            "Compare two versions",
            "Name the older branch, tag or commit above, or choose a commit under History.",
        );
    }
    let described = cx.try_read(Polled(DescribeRequest { selector: Some(selector.clone()) }));
    let told_above = described.as_ref().map_or(&[][..], |it| &it.faults);
    cx.show(Polled(DiffRequest { selector: Some(selector.clone()), from_label }), |diff| {
        let (shown, pager) = paged(cx.here, "page", &diff.changes, VALUES_PER_PAGE);
        let corner = html! { (pager) span { (version(&diff.from_version)) " to " (version(&diff.to_version)) } };
        let body = html! {
            @if !diff.faults.is_empty() { p.note.failure { "What is broken cannot be compared. These are the last versions that load." } }
            @else if shown.is_empty() { p.note { "The values are the same." } }
            (changes(cx, shown))
        };
        html! {
            @for fault in diff.faults.iter().filter(|it| !told_above.contains(it)) {
                (broken(&selector.application, fault, Some(&diff.from_version)))
            }
            (card("Changes", &corner, &body))
        }
    })
}

fn changes(cx: &Context<'_>, changes: &[Change]) -> Markup {
    html! {
        ul.diff {
            @for change in changes {
                @for (setting, class, sign) in [(&change.before, "bad", "−"), (&change.after, "good", "+")] {
                    @if let Some(setting) = setting {
                        li.(class) {
                            span.sign { (sign) }
                            span.grow.text { (change.key) ": " b { (text(cx, setting)) } }
                            span.muted { (origin(setting)) }
                        }
                    }
                }
            }
        }
    }
}
