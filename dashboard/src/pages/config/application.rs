//! The page for one application's configuration, and its Values tab. Secrets are masked until they are asked for.

use maud::{Markup, html};
use muster_properties::{MASK, is_secret};
use muster_proto::config::{DescribeRequest, GetStatusRequest, Selector, Setting};

use super::{
    broken, fetch_notice, history,
    instances::{instances, watchers_of},
    link_to, place, version,
};
use crate::{
    feed::config::{Plaintext, Polled},
    view::{
        Context, Href, Tone, empty,
        format::counted,
        notice,
        widgets::{card, filters, heading, paged, search, table, tabs, value},
    },
};

const VALUES_PER_PAGE: usize = 200;

/// Each view's parameter, title and content.
type View = (&'static str, &'static str, fn(&Context<'_>, Selector) -> Markup);
const VIEWS: [View; 4] = [
    ("", "Values", values),
    ("history", "History", history::history),
    ("diff", "Diff", history::diff),
    ("instances", "Instances", instances),
];

pub(in crate::pages) fn application(cx: &Context<'_>) -> Markup {
    let here = cx.here;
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
    let status = cx.try_read(GetStatusRequest {}).unwrap_or_default();
    let beside = html! { (tabs(title, &links)) (filters(here, &["name", "view"], &fields)) };
    html! {
        (heading(&[("Config", Href::new("config"))], &selector.application, &beside))
        @if let Some(repository) = status.repositories.iter().find(|it| !it.error.is_empty()) { (fetch_notice(repository)) }
        (content(cx, selector))
    }
}

pub(super) fn text(cx: &Context<'_>, setting: &Setting) -> Markup {
    html! {
        @if setting.secret { (MASK) " " span.tag { "encrypted" } } @else { (cx.masked(&setting.key, &setting.text)) }
    }
}

/// Like [`text`], but an encrypted value can be revealed too, which takes a read of the whole configuration.
fn current_text(cx: &Context<'_>, setting: &Setting, selector: &Selector) -> Markup {
    let key = &setting.key;
    html! {
        @if setting.secret && cx.reveals(key) {
            (cx.show(Polled(Plaintext { selector: selector.clone(), key: key.clone() }), |text| value(text)))
        } @else { (text(cx, setting)) }
        @if setting.secret { (cx.reveal_link(key)) }
    }
}

pub(super) fn origin(setting: &Setting) -> Markup {
    html! { span title=(setting.source) { (place(if setting.file.is_empty() { &setting.source } else { &setting.file }, setting.line)) } }
}

fn values(cx: &Context<'_>, selector: Selector) -> Markup {
    let (here, search) = (cx.here, cx.here.search_in());
    // A search must not confirm a guess at a secret.
    let matches = |Setting { key, text, file, .. }: &Setting| {
        search(&[key, file]) || (search(&[key, text, file]) && !is_secret(key, text))
    };
    let watchers = cx.try_read(watchers_of(&selector.application)).unwrap_or_default();
    let rejections: Vec<_> = watchers.iter().flat_map(|watcher| &watcher.rejection).collect();
    cx.show(Polled(DescribeRequest { selector: Some(selector.clone()) }), |answer| {
        let found: Vec<_> = answer.settings.iter().filter(|it| matches(it)).collect();
        let (shown, pager) = paged(here, "page", &found, VALUES_PER_PAGE);
        let rows = html! {
            @for setting in shown {
                tr data-key=(setting.key) {
                    th.code.wrap scope="row" { (setting.key) }
                    td.code.wrap.text { (current_text(cx, setting, &selector)) }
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
