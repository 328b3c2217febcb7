//! The History and Diff tabs, which show how commits changed an application's values.

use maud::{Markup, html};
use muster_proto::config::{Change, DiffRequest, HistoryRequest, Revision, Selector};

use super::{
    application::{origin, text},
    link_to, place, version,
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
const CHANGES_PER_PAGE: usize = 200;

pub(super) fn history(cx: &Context<'_>, selector: Selector) -> Markup {
    cx.show(Polled(HistoryRequest { selector: Some(selector.clone()), limit: 0 }), |history| html! {
        @if history.revisions.is_empty() {
            (empty("No history", "No commit has changed this application's values. A plain folder keeps no history: serve a git repository to have one."))
        }
        @for it in &history.revisions { (revision(cx, it, &selector)) }
        @if !history.next_label.is_empty() {
            p { a.button href=(cx.here.with("label", &history.next_label)) { "Older commits" } }
        }
    })
}

fn revision(cx: &Context<'_>, revision: &Revision, selector: &Selector) -> Markup {
    let (commit, page) = (revision.commit.clone().unwrap_or_default(), link_to(selector));
    let shown = &revision.changes[..revision.changes.len().min(CHANGES_PER_REVISION)];
    html! {
        section.card.revision data-key=(commit.id) {
            header {
                div.grow {
                    h2 { @if commit.id.is_empty() { "Not committed yet" } @else { (version(&commit.id)) " " (commit.subject) } }
                    p.muted { (commit.author) " · " (moment(commit.time)) }
                }
                @if revision.fault.is_some() { (badge(Tone::Bad, "Broken")) } @else if !commit.id.is_empty() {
                    a href=(page.with("label", &commit.id)) { "Values" }
                    a href=(page.with("view", "diff").with("from", &commit.id)) { "Changes since" }
                }
            }
            @if let Some(fault) = &revision.fault { p.note.failure { (place(&fault.file, fault.line)) " " (fault.message) } }
            (changes(cx, shown))
            @if shown.len() < revision.changes.len() {
                p.note { "And " (counted(revision.changes.len() - shown.len(), "more change")) "." }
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
    cx.show(Polled(DiffRequest { selector: Some(selector), from_label }), |diff| {
        let (shown, pager) = paged(cx.here, "page", &diff.changes, CHANGES_PER_PAGE);
        let corner = html! { (pager) span { (version(&diff.from_version)) " to " (version(&diff.to_version)) } };
        card("Changes", &corner, &html! { @if shown.is_empty() { p.note { "The values are the same." } } (changes(cx, shown)) })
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
