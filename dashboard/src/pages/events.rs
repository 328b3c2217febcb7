//! The Events page: a searchable log of recent events, which can be paused while it is read.

use maud::{Markup, html};

use crate::{
    feed::events::{Content, Entry, Log, MAX_ENTRIES, Tail},
    view::{
        Context, Tone, empty,
        format::moment,
        widgets::{ROWS_PER_PAGE, action, badge, card, filters, heading, paged, search, select},
    },
};

const OWN_PREFIX: &str = "muster.";
const ORIGINS: [(&str, &str); 3] =
    [("", "All events"), ("applications", "From applications"), ("muster", "Muster's own")];

pub(super) fn page(cx: &Context<'_>) -> Markup {
    let here = cx.here;
    let fields =
        html! { (search(here, "Search types, senders, data")) (select(here, "from", ORIGINS)) };
    let refresh = action(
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
        (heading(&[], "Events", &html! { (filters(here, &["until"], &fields)) (refresh) }))
        (cx.show(Tail, |log| body(cx, log)))
    }
}

fn body(cx: &Context<'_>, log: &Log) -> Markup {
    let here = cx.here;
    let Some(newest) = log.front().map(|entry| entry.number) else {
        return empty(
            "No events yet",
            "Events are not stored, so this page shows those from now on. Refresh, or start an instance, to see one.",
        );
    };
    let (search, until) = (here.search_in(), here.get("until").parse::<u64>().ok());
    let wanted = |content: &Content| {
        let Content::Event(event) = content else { return true };
        let origin = if event.kind.starts_with(OWN_PREFIX) { "muster" } else { "applications" };
        ["", origin].contains(&here.get("from")) && search(&[&event.json])
    };
    let entries = log.iter().filter(|entry| until.is_none_or(|until| entry.number <= until));
    let found: Vec<_> = entries.filter(|entry| wanted(&entry.content)).collect();
    let (shown, pager) = paged(here, "page", &found, ROWS_PER_PAGE);
    let corner = html! {
        (pager)
        @match until {
            Some(until) => a.button href=(here.with("until", "")) { "Resume (" (newest.saturating_sub(until)) " new)" },
            None => a.button href=(here.with("until", newest)) { "Pause" },
        }
    };
    card(
        "Latest first",
        &corner,
        &html! {
            @if shown.is_empty() { p.note { "None of the last " (MAX_ENTRIES) " events matches." } }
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
