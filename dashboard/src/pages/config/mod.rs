//! The Config section. Its first page lists the sources, their faults and the applications that read them.

mod application;
mod history;
mod instances;
mod rollout;
mod values;
mod warnings;

use std::collections::{BTreeMap, BTreeSet, HashSet};

pub(super) use application::application;
pub(super) use instances::{of_instance, of_service};
use maud::{Markup, html};
use muster_proto::{
    ServiceName,
    config::{
        GetStatusRequest, GetStatusResponse, ListWatchersRequest, Repository, Selector,
        WatcherState,
    },
};

use warnings::{broken, fetch_notice};

use crate::{
    feed::fleet::WholeFleet,
    view::{
        Context, Href, Tone, empty,
        format::{counted, moment, some_of, whole},
        widgets::{ROWS_PER_PAGE, badge, card, filters, heading, paged, search_or_open, table},
    },
};

const SHOWN_FAULTS: usize = 5;
const SHOWN_REPOSITORIES: usize = 5;
const SHORT_ID: usize = 7;

/// A version, with its commit ids shortened.
pub(super) fn version(version: &str) -> Markup {
    let ids = version.split(',').map(|id| &id[..id.floor_char_boundary(SHORT_ID)]);
    html! {
        @if version.is_empty() { span.muted { "unversioned" } }
        @else { code.commit title=(version) { (ids.collect::<Vec<_>>().join(", ")) } }
    }
}

fn link_to(selector: &Selector) -> Href {
    Href::application(&selector.application)
        .with("profiles", selector.named_profiles().join(","))
        .with("label", &selector.label)
}

fn place(file: &str, line: u32) -> Markup {
    html! { code { (file) @if line > 0 { ":" (line) } } }
}

pub(super) fn overview(cx: &Context<'_>) -> Markup {
    let here = cx.here;
    html! {
        (heading(&[], "Config", &filters(here, &[], &search_or_open(here, "Search or name an application", Some("application?name=")))))
        (cx.show(GetStatusRequest {}, |status| html! {
            @for (fault, reports) in status.faults_by_cause().into_iter().take(SHOWN_FAULTS) {
                @let names: BTreeSet<_> = reports.iter().flat_map(|it| &it.selector).map(|it| &it.application).collect();
                // If reads fail for any of them, that is what must be told.
                @let served = reports.iter().map(|it| it.served_version.as_deref()).min().flatten();
                (broken(&some_of(&Vec::from_iter(names)), fault, served))
            }
            (sources(&status.repositories))
            (applications(cx, status))
        }))
    }
}

fn sources(repositories: &[Repository]) -> Markup {
    let mut repositories: Vec<_> = repositories.iter().collect();
    repositories.sort_by_key(|it| it.error.is_empty());
    let others = repositories.split_off(repositories.len().min(SHOWN_REPOSITORIES));
    html! {
        @for repository in repositories { (source(repository)) }
        @if !others.is_empty() { p.muted { "And " (counted(others.len(), "more source")) ". " code { "muster config status" } " lists them all." } }
    }
}

fn source(repository: &Repository) -> Markup {
    html! {
        (fetch_notice(repository))
        section.card data-key=(repository.location) {
            dl.facts {
                dt { "Source" } dd { code { (repository.location) } }
                @if let Some(head) = &repository.head {
                    dt { "Head of " (repository.branch) }
                    dd { (version(&head.id)) " " (head.subject) span.muted { " · " (head.author) " · " (moment(head.time)) } }
                }
                @if repository.fetched.is_some() { dt { "Fetched" } dd { (moment(repository.fetched)) } }
            }
        }
    }
}

/// An application's name, profiles and label.
type Key<'a> = (&'a str, &'a [String], &'a str);

fn key(selector: &Selector) -> Key<'_> {
    (&selector.application, selector.named_profiles(), &selector.label)
}

#[derive(Default)]
struct Summary {
    watchers: usize,
    applied: usize,
    need_restart: usize,
    rejected: usize,
    broken: bool,
}

/// The server has no list of applications, so these are the ones that watch, have a fault or are registered.
fn applications(cx: &Context<'_>, status: &GetStatusResponse) -> Markup {
    let (here, search) = (cx.here, cx.here.search());
    let watchers = cx.try_read(ListWatchersRequest::default()).unwrap_or_default();
    let fleet = cx.try_read(WholeFleet).unwrap_or_default();
    let rollouts = cx.try_read(rollout::list("")).unwrap_or_default();
    let mut all = BTreeMap::<Key<'_>, Summary>::new();
    for watcher in watchers.iter() {
        let summary =
            all.entry(watcher.selector.as_ref().map(key).unwrap_or_default()).or_default();
        summary.watchers += 1;
        match watcher.state() {
            WatcherState::Rejected => summary.rejected += 1,
            WatcherState::HeldBack => summary.broken = true,
            WatcherState::NeedsRestart => summary.need_restart += 1,
            WatcherState::Applying => {}
            WatcherState::Applied => summary.applied += 1,
        }
    }
    for selector in status.faults.iter().flat_map(|fault| &fault.selector) {
        all.entry(key(selector)).or_default().broken = true;
    }
    let known: HashSet<_> = all.keys().map(|(name, ..)| ServiceName::new(name)).collect();
    let registered = fleet.services.keys().map(String::as_str);
    for name in registered.filter(|it| !it.starts_with("muster-") && !known.contains(*it)) {
        all.insert((name, &[], ""), Summary::default());
    }
    let all =
        all.into_iter().map(|((name, profiles, label), it)| (name, profiles.join(","), label, it));
    let mut found: Vec<_> = all
        .filter(|(name, profiles, label, _)| search.matches_in(&[name, profiles, label]))
        .collect();
    found.sort_by_key(|(.., it)| (!it.broken && it.rejected == 0, it.need_restart == 0));
    let (shown, pager) = paged(here, "page", &found, ROWS_PER_PAGE);
    let rows = html! {
        @for (name, profiles, label, summary) in shown {
            @let href = Href::application(name).with("profiles", profiles).with("label", label);
            tr data-key=(href) {
                th scope="row" { a href=(href) { (name) } }
                td {
                    (rollout::summary(&rollouts, name))
                    @if summary.broken { (badge(Tone::Bad, "Broken")) " " }
                    @if summary.rejected > 0 { a href=(href.with("view", "instances")) { (badge(Tone::Bad, format!("{} rejected", whole(summary.rejected)))) } }
                    @else if summary.need_restart > 0 { a href=(href.with("view", "instances")) { (badge(Tone::Warn, "Needs a restart")) } }
                    @else if summary.broken {}
                    @else if summary.watchers == 0 { (badge(Tone::Plain, "Not watched")) }
                    @else if summary.applied == summary.watchers { (badge(Tone::Good, "Applied")) }
                    @else { (badge(Tone::Info, "Applying")) }
                }
                td { @if profiles.is_empty() { span.muted { "default" } } @else { (profiles) } }
                td { @if label.is_empty() { span.muted { "default" } } @else { (label) } }
                td.number { (whole(summary.watchers)) }
            }
        }
    };
    let typed = here.get("q").trim();
    html! {
        @if shown.is_empty() {
            (empty("No applications here", "They are listed once they register or watch. Type any application's name to open it."))
        } @else {
            (card("Applications", &pager, &table(&["Application", "State", "Profiles", "Label", "#Watchers"], &rows)))
        }
        @if !typed.is_empty() { p { a href=(Href::application(typed)) { "Open the configuration of " b { (typed) } } } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_past_the_limit_are_counted_and_those_in_trouble_are_shown() {
        let mut all = vec![Repository::default(); SHOWN_REPOSITORIES];
        assert!(!sources(&all).0.contains("more source"));
        all.push(Repository { error: "it is gone".into(), ..Repository::default() });
        let page = sources(&all).0;
        assert!(page.contains("1 more source") && page.contains("it is gone"), "{page}");
    }
}
