//! The Events page: a searchable log of recent events, which can be paused while it is read.

use maud::{Markup, html};
use muster_server_kit::Grant;

use crate::{
    feed::{
        events::{Content, Entry, Log, MAX_ENTRIES, Tail},
        operations::Aspect,
    },
    upstream::Upstream,
    view::{
        Context, Tone, action,
        format::moment,
        widgets::{ROWS_PER_PAGE, badge, card, filters, heading, paged, search, select},
    },
};

const OWN_PREFIX: &str = "muster.";
const ORIGINS: [(&str, &str); 3] =
    [("", "All events"), ("applications", "From applications"), ("muster", "Muster's own")];

pub(super) fn page(cx: &Context<'_>) -> Markup {
    let here = cx.here;
    let fields =
        html! { (search(here, "Search types, senders, data")) (select(here, "from", ORIGINS)) };
    let refresh = action::button(
        "refresh",
        "Refresh",
        "Ask applications to refresh?",
        &html! {
            p.muted { "They then read their configuration again. With both fields empty, all are asked." }
            label { "Service" input name="service" autocapitalize="none"; }
            label { "Instance" input name="id" autocapitalize="none"; }
        },
    );
    html! {
        (heading(&[], "Events", &html! { (filters(here, &["until"], &fields)) @if cx.may_any(Upstream::Registry, Grant::Operate) { (refresh) } }))
        (action::results(cx, |it| it.aspect == Aspect::Refresh))
        (cx.show(Tail, |log| body(cx, log)))
    }
}

fn body(cx: &Context<'_>, log: &Log) -> Markup {
    let here = cx.here;
    let (search, until) = (here.search(), here.get("until").parse::<u64>().ok());
    let wanted = |content: &Content| {
        let Content::Event(event) = content else { return true };
        let origin = if event.kind.starts_with(OWN_PREFIX) { "muster" } else { "applications" };
        ["", origin].contains(&here.get("from")) && search.matches(&event.search_text)
    };
    let entries = until.map_or_else(|| log.entries.clone(), |until| log.paused_at(until));
    let found: Vec<_> = entries.iter().filter(|entry| wanted(&entry.content)).collect();
    let (shown, pager) = paged(here, "page", &found, ROWS_PER_PAGE);
    let corner = html! {
        (pager)
        @match until {
            Some(until) => a.button href=(here.with("until", "")) { "Resume (" (log.count_after(until)) " new)" },
            None => a.button href=(here.with("until", log.newest())) { "Pause" },
        }
    };
    card(
        "Latest first",
        &corner,
        &html! {
            @if found.iter().all(|entry| matches!(entry.content, Content::Gap(_))) {
                p.note { "No event matches yet. They are not stored, so this page has the last " (MAX_ENTRIES) " since it was opened." }
            }
            ol.events { @for entry in shown { (row(cx, entry)) } }
        },
    )
}

fn row(cx: &Context<'_>, entry: &Entry) -> Markup {
    let number = entry.number.to_string();
    let is_revealed = cx.reveals(&number);
    html! {
        li data-key=(entry.number) {
            @match &entry.content {
                Content::Event(event) => details open[is_revealed] {
                    summary {
                        code.kind.own[event.kind.starts_with(OWN_PREFIX)] { (event.kind) }
                        span.grow { b { (event.subject) } " " code.muted { (event.preview) } }
                        span.muted {
                            @if !event.sender.is_empty() { (event.sender) " " }
                            "to " @if event.target.is_empty() { "everyone" } @else { (event.target) }
                        }
                        (moment(Some(entry.at)))
                    }
                    pre { (event.revealed.as_ref().filter(|_| is_revealed).unwrap_or(&event.json)) }
                    @if event.revealed.is_some() { p.note { (cx.reveal_link(&number)) } }
                },
                Content::Gap(reason) => p.gap { (badge(Tone::Warn, "Gap")) span.grow { "Events may be missing here: " (reason) } (moment(Some(entry.at))) },
            }
        }
    }
}
