//! The page for one application, around whichever of its tabs is chosen.

use maud::{Markup, html};
use muster_proto::config::{DescribeRequest, Selector};

use super::{
    history::{diff, history},
    instances::instances,
    link_to, rollout,
    values::values,
    warnings,
};
use crate::{
    feed::config::Polled,
    view::{
        Context, Href,
        widgets::{field, filters, heading, search, tabs},
    },
};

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
    let fields = html! {
        @if view.is_empty() { (search(here, "Search keys and values")) }
        @if view != "instances" {
            (field(here, "profiles", "Profiles"))
            @if view == "diff" { (field(here, "from", "From")) }
            (field(here, "label", if view == "diff" { "To" } else { "Label" }))
        }
    };
    let described = cx.try_read(Polled(DescribeRequest { selector: Some(selector.clone()) }));
    let beside = html! { (tabs(title, &links)) (filters(here, &["name", "view"], &fields)) };
    html! {
        (heading(&[("Config", Href::new("config"))], &selector.application, &beside))
        @if let Some(described) = described { (warnings::of_application(&selector.application, &described)) }
        (rollout::of_application(cx, &selector.application))
        (content(cx, selector))
    }
}
