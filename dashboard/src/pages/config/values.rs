//! The Values tab, which shows each winning value, where it is written and what it overrides. Secrets are masked until
//! they are asked for.

use maud::{Markup, html};
use muster_properties::{MASK, is_secret};
use muster_proto::config::{DescribeRequest, DescribeResponse, Selector, Setting};

use super::{instances::watchers_of, place, version};
use crate::{
    feed::config::{Plaintext, Polled},
    view::{
        Context, Tone, empty,
        format::counted,
        notice,
        widgets::{card, paged, table, value},
    },
};

pub(super) const VALUES_PER_PAGE: usize = 200;
/// How many of the definitions that a value overrides are shown.
const MAX_OVERRIDDEN: usize = 4;

pub(super) fn text(cx: &Context<'_>, setting: &Setting) -> Markup {
    html! {
        @if setting.secret { (MASK) " " span.tag { "secret" } } @else { (cx.masked(&setting.key, &setting.text)) }
    }
}

/// Like [`text`], but a value that the server withholds can be revealed too, which takes a read of the whole configuration.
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

pub(super) fn values(cx: &Context<'_>, selector: Selector) -> Markup {
    let (here, search) = (cx.here, cx.here.search());
    // A search must not confirm a guess at a secret.
    let matches = |Setting { key, text, file, .. }: &Setting| {
        search.matches_in(&[key, file])
            || (search.matches_in(&[key, text, file]) && !is_secret(key, text))
    };
    cx.show(Polled(DescribeRequest { selector: Some(selector.clone()) }), |answer| {
        let found: Vec<_> = answer.settings.iter().filter(|it| matches(it)).collect();
        let (shown, pager) = paged(here, "page", &found, VALUES_PER_PAGE);
        let rows = html! {
            @for setting in shown {
                tr data-key=(setting.key) {
                    th.code.wrap scope="row" { (setting.key) }
                    td.code.wrap.text {
                        (current_text(cx, setting, &selector))
                        @for loser in setting.overrides.iter().take(MAX_OVERRIDDEN) {
                            span.overridden { "overrides " s { (text(cx, loser)) } " in " (origin(loser)) }
                        }
                    }
                    td.muted.wrap { (origin(setting)) }
                }
            }
        };
        html! {
            (not_in_force(cx, &selector, answer))
            @if answer.settings.is_empty() {
                (empty("No values", "No file in the repository applies to this application and these profiles."))
            } @else {
                (card("Values", &html! { (pager) (version(&answer.version)) }, &table(&["Key", "Value", "Written in"], &rows)))
            }
        }
    })
}

/// The instances that are sent these very values, and do not run on them.
fn not_in_force(cx: &Context<'_>, selector: &Selector, described: &DescribeResponse) -> Markup {
    let watchers = cx.try_read(watchers_of(&selector.application)).unwrap_or_default();
    let watchers = watchers.iter().filter(|watcher| watcher.follows(selector, described));
    let rejections: Vec<_> = watchers.clone().flat_map(|watcher| &watcher.rejection).collect();
    let waiting: Vec<_> = watchers.filter(|it| !it.restart_keys.is_empty()).collect();
    let which = html! { a href=(cx.here.with("view", "instances")) { "See which" } "." };
    html! {
        @if let Some(first) = rejections.first() {
            (notice(Tone::Bad, &format!("Rejected by {}", counted(rejections.len(), "instance")), &html! {
                p.cause { (first.reason) }
                p { "They keep their earlier values until this is mended. " (which) }
            }))
        }
        @if let Some(first) = waiting.first() {
            (notice(Tone::Warn, &format!("Needs a restart on {}", counted(waiting.len(), "instance")), &html! {
                p.cause { (first.restart_keys.join(", ")) }
                p { "These keys keep their earlier values until then. " (which) }
            }))
        }
    }
}
