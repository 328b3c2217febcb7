//! One application's configuration.

use maud::{Markup, html};
use muster_proto::config::{DescribeRequest, ListWatchersRequest, Selector, Setting, Watcher};

use super::{ROWS_A_PAGE, broken, history, link_to, place, version};
use crate::{
    feed::config::Reread,
    view::{
        Href, Scene, Tone, empty,
        format::{counted, moment},
        notice,
        widgets::{badge, card, filters, heading, paged, search, table, tabs, value},
    },
};

const VALUES_A_PAGE: usize = 200;

/// Each view's parameter, title and content.
type View = (&'static str, &'static str, fn(&Scene<'_>, Selector) -> Markup);
const VIEWS: [View; 4] = [
    ("", "Values", values),
    ("history", "History", history::history),
    ("diff", "Diff", history::diff),
    ("instances", "Instances", instances),
];

pub(in crate::pages) fn application(scene: &Scene<'_>) -> Markup {
    let here = scene.here;
    let profiles = here.get("profiles").split(',').map(str::trim).filter(|it| !it.is_empty());
    let selector = Selector {
        application: here.get("name").to_owned(),
        profiles: profiles.map(String::from).collect(),
        label: here.get("label").trim().to_owned(),
    };
    let (view, title, content) =
        VIEWS.into_iter().find(|it| it.0 == here.get("view")).unwrap_or(VIEWS[0]);
    let links = VIEWS.map(|(view, title, _)| (title, link_to(&selector).with("view", view)));
    let field = |name: &str, hint: &str| {
        html! {
            input name=(name) value=(here.get(name)) placeholder=(hint) aria-label=(hint) autocapitalize="none" spellcheck="false";
        }
    };
    let fields = html! {
        @if view.is_empty() { (search(here, "Search keys and values")) }
        @if view != "instances" {
            (field("profiles", "Profiles"))
            @if view == "diff" { (field("from", "From label")) }
            (field("label", "Branch, tag, commit"))
        }
    };
    let beside = html! { (tabs(title, &links)) (filters(here, &["name", "view"], &fields)) };
    html! {
        (heading(&[("Config", Href::new("config"))], &selector.application, &beside))
        (content(scene, selector))
    }
}

pub(super) fn text(setting: &Setting) -> Markup {
    html! { (value(&setting.text)) @if setting.secret { " " span.tag { "encrypted" } } }
}

pub(super) fn origin(setting: &Setting) -> Markup {
    html! { span title=(setting.source) { (place(if setting.file.is_empty() { &setting.source } else { &setting.file }, setting.line)) } }
}

fn watchers_of(selector: &Selector) -> ListWatchersRequest {
    ListWatchersRequest { application: selector.application.clone() }
}

fn values(scene: &Scene<'_>, selector: Selector) -> Markup {
    let (here, search) = (scene.here, scene.here.search_in());
    let watchers = scene.peek(watchers_of(&selector)).unwrap_or_default();
    let rejections: Vec<_> = watchers.iter().flat_map(|watcher| &watcher.rejection).collect();
    scene.show(Reread(DescribeRequest { selector: Some(selector.clone()) }), |answer| {
        let found: Vec<_> = answer.settings.iter().filter(|it| search(&[&it.key, &it.text, &it.file])).collect();
        let (shown, pager) = paged(here, "page", &found, VALUES_A_PAGE);
        let rows = html! {
            @for setting in shown {
                tr data-key=(setting.key) {
                    th.code.wrap scope="row" { (setting.key) }
                    td.code.wrap.text { (text(setting)) }
                    td.muted { (origin(setting)) }
                }
            }
        };
        html! {
            @for fault in &answer.faults { (broken(&selector.application, fault, Some(&answer.version))) }
            @if let Some(first) = rejections.first() {
                (notice(Tone::Bad, &format!("Rejected by {}", counted(rejections.len(), "instance")), &html! {
                    p.cause { (first.reason) }
                    p { "They keep their earlier values until this is mended. " a href=(here.with("view", "instances")) { "See which" } "." }
                }))
            }
            @if answer.settings.is_empty() {
                (empty("No values", "No file in the repository applies to this application and these profiles."))
            } @else {
                (card("Values", &html! { (pager) (version(&answer.version)) }, &table(&["Key", "Value", "Written in"], &rows)))
            }
        }
    })
}

pub(super) fn is_current(watcher: &Watcher) -> bool {
    watcher.rejection.is_none()
        && watcher.applied_version.as_ref() == Some(&watcher.offered_version)
}

fn instances(scene: &Scene<'_>, selector: Selector) -> Markup {
    scene.show(watchers_of(&selector), |watchers| {
        if watchers.is_empty() {
            return empty("No instance is watching", "SDK applications watch, and say what they applied. Spring applications only read, so they are not listed.");
        }
        let mut watchers: Vec<_> = watchers.iter().collect();
        watchers.sort_by_key(|it| (it.rejection.is_none(), is_current(it), &it.instance));
        let (shown, pager) = paged(scene.here, "page", &watchers, ROWS_A_PAGE);
        let rows = html! { @for watcher in shown { (watcher_row(watcher)) } };
        card("Instances", &pager, &table(&["Instance", "State", "Runs on", "Offered", "Profiles", "Connected"], &rows))
    })
}

fn watcher_row(watcher: &Watcher) -> Markup {
    html! {
        tr {
            th scope="row" { (watcher.instance) }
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
