//! Configuration: what is served, how it came about, and who runs on it.

mod application;
mod history;

use std::collections::BTreeMap;

pub(super) use application::application;
use maud::{Markup, html};
use muster_proto::config::{
    Fault, GetStatusRequest, GetStatusResponse, ListWatchersRequest, Repository, Selector, Watcher,
};

use crate::{
    feed::fleet::WholeFleet,
    view::{
        Href, Scene, Tone, empty,
        format::{moment, whole},
        notice,
        widgets::{badge, card, filters, heading, paged, search, table},
    },
};

const ROWS_A_PAGE: usize = 50;
const SHOWN_FAULTS: usize = 5;
const SHOWN_REPOSITORIES: usize = 20;
const SHORT_ID: usize = 7;

/// A version, with its commit ids shortened.
fn version(version: &str) -> Markup {
    let ids = version.split(',').map(|id| &id[..id.floor_char_boundary(SHORT_ID)]);
    html! {
        @if version.is_empty() { span.muted { "unversioned" } }
        @else { code.commit title=(version) { (ids.collect::<Vec<_>>().join(", ")) } }
    }
}

fn link_to(selector: &Selector) -> Href {
    let profiles = selector.profiles.join(",");
    let profiles = if profiles == "default" { "" } else { &profiles };
    Href::application(&selector.application)
        .with("profiles", profiles)
        .with("label", &selector.label)
}

fn place(file: &str, line: u32) -> Markup {
    html! { code { (file) @if line > 0 { ":" (line) } } }
}

fn broken(application: &str, fault: &Fault, served: Option<&str>) -> Markup {
    let what = if fault.commit.is_empty() { "file" } else { "commit" };
    notice(
        Tone::Bad,
        &format!("A broken {what} holds back {application}"),
        &html! {
            p.cause {
                @if !fault.commit.is_empty() { (version(&fault.commit)) " " }
                (place(&fault.file, fault.line)) " " (fault.message)
            }
            p {
                @match served {
                    Some(served) => { "The last version that loads, " (version(served)) ", is served instead. " },
                    None => "No earlier version can stand in, so reads fail. ",
                }
                "Mend the file, and the change goes out by itself."
            }
        },
    )
}

pub(super) fn overview(scene: &Scene<'_>) -> Markup {
    let here = scene.here;
    html! {
        (heading(&[], "Config", &filters(here, &[], &search(here, "Search or name an application"))))
        (scene.show(GetStatusRequest {}, |status| html! {
            @for it in status.faults.iter().take(SHOWN_FAULTS) {
                @if let (Some(selector), Some(fault)) = (&it.selector, &it.fault) {
                    (broken(&selector.application, fault, it.served_version.as_deref()))
                }
            }
            @for repository in status.repositories.iter().take(SHOWN_REPOSITORIES) { (source(repository)) }
            (applications(scene, status))
        }))
    }
}

fn source(repository: &Repository) -> Markup {
    html! {
        @if !repository.error.is_empty() {
            (notice(Tone::Warn, "Stale: the repository cannot be fetched", &html! {
                p.cause { (repository.error) }
                p { "The last copy is served. Check the remote, and the server's credentials for it." }
            }))
        }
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

#[derive(Default)]
struct Application<'a> {
    watchers: Vec<&'a Watcher>,
    broken: bool,
}

/// The server has no list of applications, so these are the ones that watch, have a fault or are registered.
fn applications(scene: &Scene<'_>, status: &GetStatusResponse) -> Markup {
    let (here, search) = (scene.here, scene.here.search_in());
    let watchers = scene.peek(ListWatchersRequest::default()).unwrap_or_default();
    let fleet = scene.peek(WholeFleet).unwrap_or_default();
    let mut all = BTreeMap::<_, Application<'_>>::new();
    let key = |it: &Selector| {
        (it.application.clone(), link_to(it).get("profiles").to_owned(), it.label.clone())
    };
    for watcher in watchers.iter() {
        all.entry(watcher.selector.as_ref().map(key).unwrap_or_default())
            .or_default()
            .watchers
            .push(watcher);
    }
    for selector in status.faults.iter().flat_map(|fault| &fault.selector) {
        all.entry(key(selector)).or_default().broken = true;
    }
    for name in fleet.services.keys().filter(|name| !name.starts_with("muster-")) {
        let plain = (name.clone(), String::new(), String::new());
        if all.range(&plain..).next().is_none_or(|((next, ..), _)| next != name) {
            all.insert(plain, Application::default());
        }
    }
    let found: Vec<_> = all
        .iter()
        .filter(|((name, profiles, label), _)| search(&[name, profiles, label]))
        .collect();
    let (shown, pager) = paged(here, "page", &found, ROWS_A_PAGE);
    let rows = html! {
        @for ((name, profiles, label), application) in shown {
            @let href = Href::application(name).with("profiles", profiles).with("label", label);
            @let rejected = application.watchers.iter().filter(|it| it.rejection.is_some()).count();
            tr data-key=(href) {
                th scope="row" { a href=(href) { (name) } }
                td {
                    @if application.broken { (badge(Tone::Bad, "Broken")) " " }
                    @if rejected > 0 { a href=(href.with("view", "instances")) { (badge(Tone::Bad, format!("{rejected} rejected"))) } }
                    @else if application.watchers.is_empty() { (badge(Tone::Plain, "Not watched")) }
                    @else if application.watchers.iter().all(|it| application::is_current(it)) { (badge(Tone::Good, "Applied")) }
                    @else { (badge(Tone::Info, "Applying")) }
                }
                td { @if profiles.is_empty() { span.muted { "default" } } @else { (profiles) } }
                td { @if label.is_empty() { span.muted { "default" } } @else { (label) } }
                td.number { (whole(application.watchers.len())) }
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
