//! The Instances tab, which shows whether each instance applied or rejected the latest configuration.

use std::collections::BTreeMap;

use maud::{Markup, html};
use muster_proto::{
    ServiceName,
    config::{
        GetStatusRequest, GetStatusResponse, ListWatchersRequest, RefreshState, Selector,
        SpringInstance, Watcher, WatcherState,
    },
};

use super::{link_to, place, rollout, version};
use crate::{
    feed::fleet::WholeFleet,
    view::{
        Context, Href, Tone, empty,
        format::{counted, moment},
        widgets::{ROWS_PER_PAGE, badge, card, paged, table, value},
    },
};

pub(super) fn watchers_of(application: &str) -> ListWatchersRequest {
    ListWatchersRequest { application: application.to_owned() }
}

pub(super) fn instances(cx: &Context<'_>, selector: Selector) -> Markup {
    let (fleet, service) = (cx.try_read(WholeFleet), ServiceName::new(&selector.application));
    let members = fleet.as_ref().and_then(|fleet| fleet.services.get(&*service));
    let status = cx.try_read(GetStatusRequest {}).unwrap_or_default();
    let spring: Vec<_> =
        status.spring_instances.iter().filter(|it| it.service == *service).collect();
    let watching = cx.show(watchers_of(&selector.application), |watchers| {
        if watchers.is_empty() {
            return empty("No instance is watching", "Applications with the SDK or the starter watch, and say what they applied. Other Spring applications are listed if the server refreshes them.");
        }
        let mut watchers: Vec<_> = watchers.iter().collect();
        watchers.sort_by_cached_key(|it| (it.state(), &it.instance));
        let (shown, pager) = paged(cx.here, "page", &watchers, ROWS_PER_PAGE);
        let rows = html! {
            @for watcher in shown {
                @let id = &watcher.instance;
                @let registered = members.is_some_and(|members| members.contains_key(id));
                (row(watcher, id, registered.then(|| Href::instance(&service, id))))
            }
        };
        card("Instances", &pager, &watcher_table("Instance", &rows))
    });
    html! { @if !spring.is_empty() { (spring_instances(cx, spring, is_broken(&status, &service))) } (watching) }
}

fn spring_instances(
    cx: &Context<'_>,
    mut instances: Vec<&SpringInstance>,
    is_broken: bool,
) -> Markup {
    instances.sort_by_key(|it| it.state() != RefreshState::Failed);
    let (shown, pager) = paged(cx.here, "spring", &instances, ROWS_PER_PAGE);
    let rows = html! {
        @for it in shown {
            tr {
                th scope="row" { a href=(Href::instance(&it.service, &it.id)) { (it.id) } }
                td { (refresh_state(it.state(), is_broken)) }
                td { @for known in &it.versions { (version(known)) " " } }
                td { (moment(it.refreshed)) }
            }
            @if !it.failure.is_empty() { tr.remark { td colspan="4" { (it.failure) } } }
        }
    };
    card("Spring instances", &pager, &table(&["Instance", "State", "Runs on", "Refreshed"], &rows))
}

/// Whether a fault keeps the service's instances from the newest values.
fn is_broken(status: &GetStatusResponse, service: &str) -> bool {
    let mut selectors = status.faults.iter().flat_map(|fault| &fault.selector);
    selectors.any(|selector| selector.application.eq_ignore_ascii_case(service))
}

fn refresh_state(state: RefreshState, is_broken: bool) -> Markup {
    match state {
        RefreshState::Current if is_broken => badge(Tone::Bad, "Held back"),
        RefreshState::Current => badge(Tone::Good, "Current"),
        RefreshState::Pending => badge(Tone::Info, "Refreshing"),
        RefreshState::Failed => badge(Tone::Bad, "Failed"),
        RefreshState::NoEndpoint => badge(Tone::Plain, "No refresh endpoint"),
        RefreshState::Unknown | RefreshState::Unspecified => badge(Tone::Plain, "Unknown"),
    }
}

fn watcher_state(state: WatcherState) -> Markup {
    match state {
        WatcherState::Rejected => badge(Tone::Bad, "Rejected"),
        WatcherState::HeldBack => badge(Tone::Bad, "Held back"),
        WatcherState::NeedsRestart => badge(Tone::Warn, "Needs a restart"),
        WatcherState::Applying => badge(Tone::Info, "Applying"),
        WatcherState::Applied => badge(Tone::Good, "Applied"),
    }
}

/// The commits that a service's instances run on, for that service's page.
pub(in crate::pages) fn of_service(cx: &Context<'_>, service: &str) -> Markup {
    let (Some(watchers), Some(status)) =
        (cx.try_read(watchers_of(service)), cx.try_read(GetStatusRequest {}))
    else {
        return html! {};
    };
    let is_broken = is_broken(&status, service);
    let watching = watchers
        .iter()
        .filter_map(|it| Some((it.applied_version.as_ref()?, watcher_state(it.state()))));
    let spring = status.spring_instances.iter().filter(|it| it.service == service);
    let spring = spring.flat_map(|it| {
        it.versions.iter().map(|version| (version, refresh_state(it.state(), is_broken)))
    });
    let mut groups = BTreeMap::<_, (Markup, usize)>::new();
    for (version, state) in watching.chain(spring) {
        groups.entry((version, state.0.clone())).or_insert((state, 0)).1 += 1;
    }
    let page = Href::application(service);
    let rows = html! {
        @for ((id, _), (state, count)) in groups.iter().take(ROWS_PER_PAGE) {
            tr {
                th scope="row" { a href=(page.with("view", "history").with("commit", id)) { (version(id)) } }
                td { (state) }
                td { a href=(page.with("view", "instances")) { (counted(*count, "instance")) } }
            }
        }
    };
    let rollouts = cx.try_read(rollout::list(service)).unwrap_or_default();
    let corner = html! { (rollout::summary(&rollouts, service)) a href=(page) { "Values" } };
    card(
        "Configuration",
        &corner,
        &html! {
            @if groups.is_empty() { p.note { "No instance has said which commit it runs on." } }
            @else { (table(&["Commit", "State", "Runs on"], &rows)) }
        },
    )
}

/// What one instance runs on, for that instance's page.
pub(in crate::pages) fn of_instance(cx: &Context<'_>, service: &str, id: &str) -> Markup {
    let watchers = cx.try_read(watchers_of(service)).unwrap_or_default();
    let rows = html! {
        @for watcher in watchers.iter().filter(|watcher| watcher.instance == id).take(ROWS_PER_PAGE) {
            @if let Some(selector) = &watcher.selector { (row(watcher, &selector.application, Some(link_to(selector)))) }
        }
    };
    html! { @if !rows.0.is_empty() { (card("Its configuration", &html! {}, &watcher_table("Application", &rows))) } }
}

fn watcher_table(subject: &str, rows: &Markup) -> Markup {
    table(&[subject, "State", "Runs on", "Offered", "Profiles", "Connected"], rows)
}

fn row(watcher: &Watcher, subject: &str, href: Option<Href>) -> Markup {
    html! {
        tr {
            th scope="row" { @match href { Some(href) => a href=(href) { (subject) }, None => (subject), } }
            td { (watcher_state(watcher.state())) }
            td { @match &watcher.applied_version { Some(applied) => (version(applied)), None => span.muted { "nothing yet" }, } }
            td { (version(&watcher.offered_version)) }
            td { (value(&watcher.selector.as_ref().map(|it| it.profiles.join(", ")).unwrap_or_default())) }
            td { (moment(watcher.connected)) }
        }
        @if let Some(rejection) = &watcher.rejection {
            tr.remark { td colspan="6" { "Rejected " (version(&rejection.version)) ": " (rejection.reason) } }
        }
        @if let Some(fault) = &watcher.fault {
            tr.remark { td colspan="6" { (place(&fault.file, fault.line)) " " (fault.message) } }
        }
        @if !watcher.restart_keys.is_empty() {
            tr.remark { td colspan="6" { "These take effect at a restart: " (watcher.restart_keys.join(", ")) } }
        }
    }
}
