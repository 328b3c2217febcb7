//! The HTML document around a page's content: its head, navigation and scripts. Live updates do not replace it.

use maud::{DOCTYPE, Markup, html};

use super::{Page, SECTIONS, account::account};
use crate::{assets, session::Visitor, view::Href};

pub(crate) fn logo() -> Markup {
    html! { img src=(assets::url("icon.svg")) alt="" width="22" height="22"; }
}

pub(crate) fn document(title: &str, body: &Markup) -> Markup {
    document_under("", title, body)
}

/// `root` leads from the document's folder to the dashboard's own.
fn document_under(root: &str, title: &str, body: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Muster" }
                link rel="icon" href={ (root) (assets::url("icon.svg")) };
                @for sheet in ["base.css", "parts.css", "figures.css"] {
                    link rel="stylesheet" href={ (root) (assets::url(sheet)) };
                }
                script src={ (root) (assets::url("theme.js")) } {}
            }
            body { (body) }
        }
    }
}

/// The answer to an unknown path, from which `root` leads to the dashboard's own folder.
pub(crate) fn not_found(root: &str) -> Markup {
    let body = html! {
        main.door {
            div.empty {
                h1 { "No such page" }
                p { "Try " @for section in SECTIONS { a href={ (root) (section.name()) } { (section.title) } " " } }
            }
        }
    };
    document_under(root, "No such page", &body)
}

pub(crate) fn shell(page: &Page, here: &Href, visitor: &Visitor, content: &Markup) -> Markup {
    let subject = ["command", "id", "name", "service"].map(|name| here.get(name));
    let title = subject.into_iter().find(|text| !text.is_empty());
    let body = html! {
        a.skip href="#page" { "Skip to the content" }
        header.top {
            a.brand href=(SECTIONS[0].name()) { (logo()) "Muster" }
            nav aria-label="Sections" {
                @for section in SECTIONS {
                    a href=(section.name()) aria-current=[(section.title == page.section).then_some("page")] {
                        (section.title)
                    }
                }
            }
            div.tools {
                span id="link" role="status" data-state="connecting" { "Connecting" }
                button.quiet id="theme" type="button" title="Switch between light and dark" aria-label="Switch between light and dark" {
                    svg.icon viewBox="0 0 20 20" aria-hidden="true" {
                        circle cx="10" cy="10" r="7" {}
                        path.solid d="M10 3a7 7 0 0 1 0 14z" {}
                    }
                }
                (account(visitor, here))
            }
        }
        div.notice.bad id="offline" role="alert" hidden {
            div {
                strong { "The dashboard is down" }
                p { "Check that " code { "muster-dashboard" } " is running. This page recovers by itself." }
            }
        }
        main.stack id="page" tabindex="-1" data-user=(visitor.name.as_deref().unwrap_or_default()) { (content) }
        div id="tip" role="tooltip" hidden {}
        @for script in ["live.js", "actions.js", "keys.js", "charts.js"] {
            script type="module" src=(assets::url(script)) {}
        }
    };
    document(&title.map_or(page.title.to_owned(), |it| format!("{it} · {}", page.title)), &body)
}
