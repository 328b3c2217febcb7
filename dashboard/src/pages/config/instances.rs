//! The Instances tab, which shows whether each instance applied or rejected the latest configuration.

use maud::{Markup, html};
use muster_proto::{
    ServiceName,
    config::{
        GetStatusRequest, ListWatchersRequest, RefreshState, Selector, SpringInstance, Watcher,
        WatcherState,
    },
};

use super::{link_to, version};
use crate::{
    feed::fleet::WholeFleet,
    view::{
        Context, Href, Tone, empty,
        format::moment,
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
    html! { @if !spring.is_empty() { (spring_instances(cx, spring)) } (watching) }
}

fn spring_instances(cx: &Context<'_>, mut instances: Vec<&SpringInstance>) -> Markup {
    instances.sort_by_key(|it| it.state() != RefreshState::Failed);
    let (shown, pager) = paged(cx.here, "spring", &instances, ROWS_PER_PAGE);
    let rows = html! {
        @for it in shown {
            tr {
                th scope="row" { a href=(Href::instance(&it.service, &it.id)) { (it.id) } }
                td { (match it.state() {
                    RefreshState::Current => badge(Tone::Good, "Current"),
                    RefreshState::Pending => badge(Tone::Info, "Refreshing"),
                    RefreshState::Failed => badge(Tone::Bad, "Failed"),
                    RefreshState::NoEndpoint => badge(Tone::Plain, "No refresh endpoint"),
                    RefreshState::Unknown | RefreshState::Unspecified => badge(Tone::Plain, "Unknown"),
                }) }
                td { @for known in &it.versions { (version(known)) " " } }
                td { (moment(it.refreshed)) }
            }
            @if !it.failure.is_empty() { tr.remark { td colspan="4" { (it.failure) } } }
        }
    };
    card("Spring instances", &pager, &table(&["Instance", "State", "Runs on", "Refreshed"], &rows))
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
            td { (match watcher.state() {
                WatcherState::Rejected => badge(Tone::Bad, "Rejected"),
                WatcherState::HeldBack => badge(Tone::Bad, "Held back"),
                WatcherState::NeedsRestart => badge(Tone::Warn, "Needs a restart"),
                WatcherState::Applying => badge(Tone::Info, "Applying"),
                WatcherState::Applied => badge(Tone::Good, "Applied"),
            }) }
            td { @match &watcher.applied_version { Some(applied) => (version(applied)), None => span.muted { "nothing yet" }, } }
            td { (version(&watcher.offered_version)) }
            td { (value(&watcher.selector.as_ref().map(|it| it.profiles.join(", ")).unwrap_or_default())) }
            td { (moment(watcher.connected)) }
        }
        @if let Some(rejection) = &watcher.rejection {
            tr.remark { td colspan="6" { "Rejected " (version(&rejection.version)) ": " (rejection.reason) } }
        }
        @if !watcher.restart_keys.is_empty() {
            tr.remark { td colspan="6" { "These take effect at a restart: " (watcher.restart_keys.join(", ")) } }
        }
    }
}
