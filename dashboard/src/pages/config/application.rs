//! The page for one application: its values, their history and the difference between two labels. Secrets are masked
//! until they are asked for.

use maud::{Markup, html};
use muster_properties::{MASK, is_secret};
use muster_proto::config::{
    Change, DescribeRequest, DiffRequest, GetStatusRequest, HistoryRequest, Revision, Selector,
    Setting,
};

use super::{
    broken, fetch_notice,
    instances::{instances, watchers_of},
    link_to, place, version,
};
use crate::{
    feed::config::{Plaintext, Polled},
    view::{
        Context, Href, Tone, empty,
        format::{counted, moment},
        notice,
        widgets::{badge, card, filters, heading, paged, search, table, tabs, value},
    },
};

const VALUES_PER_PAGE: usize = 200;
const CHANGES_PER_REVISION: usize = 20;

/// Each view's parameter, title and content.
type View = (&'static str, &'static str, fn(&Context<'_>, Selector) -> Markup);
const VIEWS: [View; 4] = [
    ("", "Values", values),
    ("history", "History", history),
    ("diff", "Diff", diff),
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

fn text(cx: &Context<'_>, setting: &Setting) -> Markup {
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

fn origin(setting: &Setting) -> Markup {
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
    let waiting: Vec<_> = watchers.iter().filter(|it| !it.restart_keys.is_empty()).collect();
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
            @if let Some(first) = waiting.first() {
                (notice(Tone::Warn, &format!("Needs a restart on {}", counted(waiting.len(), "instance")), &html! {
                    p.cause { (first.restart_keys.join(", ")) }
                    p { "These keys keep their earlier values until then. " a href=(here.with("view", "instances")) { "See which" } "." }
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

fn history(cx: &Context<'_>, selector: Selector) -> Markup {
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

fn diff(cx: &Context<'_>, selector: Selector) -> Markup {
    let from_label = cx.here.get("from").trim().to_owned();
    if from_label.is_empty() {
        return empty(
            "Compare two versions",
            "Name the older branch, tag or commit above, or choose a commit under History.",
        );
    }
    cx.show(Polled(DiffRequest { selector: Some(selector), from_label }), |diff| {
        let (shown, pager) = paged(cx.here, "page", &diff.changes, VALUES_PER_PAGE);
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
