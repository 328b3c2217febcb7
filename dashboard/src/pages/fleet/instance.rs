//! The page for one instance: its registration, and the buttons that change it.

use maud::{Markup, html};
use muster_proto::{ServiceName, journal::EntryQuery, registry::Status};
use muster_server_kit::Grant;

use super::{lease, status, status_words};
use crate::{
    feed::fleet::{Member, WholeFleet},
    pages::{breakers, config, journal, problems},
    upstream::Upstream,
    view::{
        Context, Href, action, empty,
        format::moment,
        widgets::{card, heading, value},
    },
};

pub(in crate::pages) fn instance(cx: &Context<'_>) -> Markup {
    let service = ServiceName::new(cx.here.get("service"));
    let (service, id) = (service.as_str(), cx.here.get("id"));
    cx.show(WholeFleet, |fleet| {
        let member = fleet.member(service, id);
        let may_operate = cx.may(Upstream::Registry, Grant::Operate, service);
        let changes = EntryQuery { services: vec![service.to_owned()], instance: id.to_owned(), ..EntryQuery::default() };
        let breadcrumbs = [("Fleet", Href::new("fleet")), (service, Href::service(service))];
        html! {
            (heading(&breadcrumbs, id, &html! { @if let Some(member) = member { span { (status(member)) } @if may_operate { (actions(member)) } } }))
            (action::results(cx, |it| it.service == service && it.instance == id))
            (problems::notices(cx, |it| it.service == service && ["", id].contains(&it.instance.as_str())))
            div.split {
                div.stack {
                    @if let Some(member) = member {
                        (card("Registration", &html! {}, &facts(member)))
                        (card("Metadata", &html! {}, &metadata(cx, member)))
                    } @else {
                        (empty("Not registered", "This instance has left, or you may not discover its service. It shows here as soon as it is back."))
                    }
                }
                (journal::recent(cx, changes))
            }
            (config::of_instance(cx, service, id))
            (breakers::of_caller(cx, service, id))
        }
    })
}

fn facts(member: &Member) -> Markup {
    let it = &member.instance;
    html! {
        dl.facts {
            dt { "Status" }
            dd {
                @match member.edits.status() {
                    Status::Unspecified => (status_words(it.status()).1),
                    set => { "It reports " b { (status_words(member.reported_status).1) } ", and an operator has set " b { (status_words(set).1) } },
                }
            }
            dt { "Host" } dd { (it.host) @if !it.ip.is_empty() && it.ip != it.host { span.muted { " (" (it.ip) ")" } } }
            @if it.port != 0 { dt { "Port" } dd { (it.port) } }
            @if it.secure_port != 0 { dt { "TLS port" } dd { (it.secure_port) } }
            dt { "Zone" } dd { (value(&it.zone)) }
            dt { "Version" } dd { (value(&it.version)) }
            dt { "Weight" } dd { (member.weight()) (edited(member.edits.weight.is_some())) }
            dt { "Lease" }
            dd {
                (lease(member))
                @if member.suspect { " The registry has lost touch with it, and keeps it for a limited time." }
            }
            dt { "Came up" } dd { (moment(member.up_since)) }
        }
    }
}

fn metadata(cx: &Context<'_>, member: &Member) -> Markup {
    html! {
        @if member.instance.metadata.is_empty() { p.note { "It reports none." } } @else {
            dl.facts.code {
                @for (key, text) in &member.instance.metadata {
                    dt { (key) } dd { (cx.masked(key, text)) (edited(member.edits.metadata.contains_key(key))) }
                }
            }
        }
    }
}

fn edited(edited: bool) -> Markup {
    html! { @if edited { span.muted { ", set by an operator" } } }
}

fn actions(member: &Member) -> Markup {
    let it = &member.instance;
    let ask = |name, verb, question: &str, explanation: &str, field: Markup| {
        action::button(
            name,
            verb,
            question,
            &html! {
                p { b { (it.service) } " " code { (it.id) } }
                p.muted { (explanation) }
                input type="hidden" name="service" value=(it.service);
                input type="hidden" name="id" value=(it.id);
                (field)
            },
        )
    };
    let weight = html! {
        label { "Weight" input name="weight" type="number" min="0" step="1" value=(member.weight()) autofocus; }
    };
    html! {
        div.actions data-key="actions" {
            @if member.edits.status() != Status::Unspecified {
                (ask("restore", "Restore", "Restore this instance?",
                    "It goes back to the status that it reports, and gets calls again if that is Up.", html! {}))
            }
            @if member.edits.status() != Status::OutOfService {
                (ask("take-out", "Take out of service", "Take this instance out of service?",
                    "Callers stop choosing it. It keeps running, and stays out until you restore it, even across restarts.", html! {}))
            }
            (ask("drain", "Drain", "Drain this instance?",
                "Callers stop choosing it, and you learn when the last has let go. It stays out until you restore it.", html! {}))
            (ask("set-weight", "Set weight", "Set this instance's weight?",
                "Its share of calls, relative to its siblings. Leave it empty for the weight that the instance reports.", weight))
            (ask("refresh", "Refresh", "Ask this instance to refresh?",
                "It then reads its configuration again.", html! {}))
        }
    }
}
