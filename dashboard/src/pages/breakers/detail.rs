//! The page for one command: its tile, charts of its history, and the figures of each instance.

use maud::{Markup, html};
use muster_proto::turbine::{CommandPage, GetHistoryRequest, ViewRequest};

use super::{no_calls_yet, sources, tile::tile};
use crate::{
    pages::{calls::history, journal},
    view::{Context, Href, widgets::heading},
};

pub(in crate::pages) fn breaker(cx: &Context<'_>) -> Markup {
    let (here, command) = (cx.here, cx.here.get("command").to_owned());
    let service = here.get("service");
    let breadcrumbs = [
        ("Breakers", Href::new("breakers")),
        (service, Href::new("breakers").with("service", service)),
    ];
    let title = heading(&breadcrumbs, &command, &html! {});
    let command_page = Some(CommandPage { size: 1, ..CommandPage::default() });
    let request = ViewRequest { command, command_page, sparklines: true, ..sources::request(here) };
    html! {
        (title)
        (cx.show(request, |view| {
            let Some(command) = view.commands.first() else { return no_calls_yet() };
            let request = GetHistoryRequest {
                service: command.service.clone(),
                cluster: command.cluster.clone(),
                command: command.name.clone(),
                ..GetHistoryRequest::default()
            };
            let ends = [&command.service, &command.callee].into_iter().filter(|it| !it.is_empty());
            let changes = journal::changes_in(ends.cloned().collect());
            html! {
                (sources::source_warnings(view))
                div.pairs data-key="figures" { (tile(command)) (journal::recent(cx, changes.clone())) }
                (history(cx, request, changes, &html! {}, &html! {}))
                (sources::instances(here, view))
                (sources::skipped(here, &view.instances))
            }
        }))
    }
}
