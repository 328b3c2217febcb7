//! What the instances that watch their configuration made of it.

use maud::{Markup, html};
use muster_proto::config::{ListWatchersRequest, Selector, Watcher};

use super::{ROWS_A_PAGE, link_to, version};
use crate::{
    feed::fleet::WholeFleet,
    view::{
        Href, Scene, Tone, empty,
        format::moment,
        widgets::{badge, card, paged, table, value},
    },
};

pub(super) fn watchers_of(application: &str) -> ListWatchersRequest {
    ListWatchersRequest { application: application.to_owned() }
}

pub(super) fn is_current(watcher: &Watcher) -> bool {
    watcher.rejection.is_none()
        && watcher.applied_version.as_ref() == Some(&watcher.offered_version)
}

pub(super) fn instances(scene: &Scene<'_>, selector: Selector) -> Markup {
    let (fleet, service) = (scene.peek(WholeFleet), selector.application.to_lowercase());
    let members = fleet.as_ref().and_then(|fleet| fleet.services.get(&service));
    scene.show(watchers_of(&selector.application), |watchers| {
        if watchers.is_empty() {
            return empty("No instance is watching", "SDK applications watch, and say what they applied. Spring applications only read, so they are not listed.");
        }
        let mut watchers: Vec<_> = watchers.iter().collect();
        watchers.sort_by_cached_key(|it| (it.rejection.is_none(), is_current(it), &it.instance));
        let (shown, pager) = paged(scene.here, "page", &watchers, ROWS_A_PAGE);
        let rows = html! {
            @for watcher in shown {
                @let id = &watcher.instance;
                @let registered = members.is_some_and(|members| members.contains_key(id));
                (row(watcher, id, registered.then(|| Href::instance(&service, id))))
            }
        };
        card("Instances", &pager, &watcher_table("Instance", &rows))
    })
}

/// What one instance runs on, for that instance's page.
pub(in crate::pages) fn of_instance(scene: &Scene<'_>, service: &str, id: &str) -> Markup {
    let watchers = scene.peek(watchers_of(service)).unwrap_or_default();
    let rows = html! {
        @for watcher in watchers.iter().filter(|watcher| watcher.instance == id).take(ROWS_A_PAGE) {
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
            td {
                @if watcher.rejection.is_some() { (badge(Tone::Bad, "Rejected")) }
                @else if is_current(watcher) { (badge(Tone::Good, "Applied")) }
                @else { (badge(Tone::Info, "Applying")) }
            }
            td { @match &watcher.applied_version { Some(applied) => (version(applied)), None => span.muted { "nothing yet" }, } }
            td { (version(&watcher.offered_version)) }
            td { (value(&watcher.selector.as_ref().map(|it| it.profiles.join(", ")).unwrap_or_default())) }
            td { (moment(watcher.connected)) }
        }
        @if let Some(rejection) = &watcher.rejection {
            tr.remark { td colspan="6" { "Rejected " (version(&rejection.version)) ": " (rejection.reason) } }
        }
    }
}
