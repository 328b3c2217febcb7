//! The list of services, with those in trouble first. It includes those that are expected and have no instance.

use std::collections::{BTreeSet, HashMap};

use maud::{Markup, html};
use muster_proto::{journal::Overview, turbine::ViewRequest};

use crate::{
    feed::{fleet::Fleet, journal::Problems},
    pages::{calls, problems},
    view::{
        Context, Href, Tone, chart, empty,
        format::{counted, moment, whole},
        widgets::{badge, card, paged, table, value},
    },
};

const SERVICES_PER_PAGE: usize = 12;
/// How many versions a service's row names.
const NAMED_VERSIONS: usize = 2;

/// How many of a service's instances are up, in the colour of the worst that is known of it.
pub(in crate::pages) fn standing(fleet: &Fleet, overview: &Overview, name: &str) -> (Tone, String) {
    let (tone, text) = match fleet.up_of_all(name) {
        None if overview.gone.iter().any(|it| it.name == name) => (Tone::Warn, "0 up".to_owned()),
        None => (Tone::Plain, "Not listed".to_owned()),
        Some((up, all)) => {
            let tone = if up == 0 {
                Tone::Bad
            } else if up < all {
                Tone::Warn
            } else {
                Tone::Good
            };
            (tone, format!("{} of {} up", whole(up), whole(all)))
        }
    };
    let worst = overview.open.iter().find(|it| it.service == name).map(problems::tone);
    (worst.filter(|_| tone != Tone::Bad).unwrap_or(tone), text)
}

/// The services whose names are `wanted`. Each row counts all of its service's instances.
pub(in crate::pages) fn services(
    cx: &Context<'_>,
    fleet: &Fleet,
    wanted: impl Fn(&str) -> bool,
) -> Markup {
    let overview = cx.try_read(Problems).unwrap_or_default();
    let view = cx.try_read(ViewRequest { with_traffic: true, ..calls::summaries() });
    // The worst of each service's problems comes first.
    let mut trouble = HashMap::<&str, (Tone, usize)>::new();
    for problem in &overview.open {
        trouble.entry(&problem.service).or_insert((problems::tone(problem), 0)).1 += 1;
    }
    let gone =
        overview.gone.iter().map(|it| &it.name).filter(|it| !fleet.services.contains_key(*it));
    let mut names: Vec<_> =
        fleet.services.keys().chain(gone).map(String::as_str).filter(|it| wanted(it)).collect();
    names.sort_by_cached_key(|&name| {
        let tone = trouble.get(name).map(|&(tone, _)| tone);
        let is_whole = fleet.up_of_all(name).is_some_and(|(up, all)| up == all);
        (tone != Some(Tone::Bad), tone.is_none(), is_whole, name.starts_with("muster-"), name)
    });
    if names.is_empty() {
        return match fleet.services.is_empty() {
            false => empty("Nothing matches", "Try fewer words, or another status."),
            true => empty(
                "No services yet",
                "Point an application at the registry, and it appears here at once. You see only the services that you may discover.",
            ),
        };
    }
    let (names, pager) = paged(cx.here, "services", &names, SERVICES_PER_PAGE);
    let rows = html! {
        @for &name in names {
            tr data-key=(name) {
                th scope="row" {
                    a href=(Href::service(name)) title=(name) { (name) }
                    @if let Some(&(tone, count)) = trouble.get(name) { " " (badge(tone, counted(count, "problem"))) }
                }
                td { (instances(fleet, &overview, name)) }
                td { (versions(fleet, name)) }
                @if let Some(view) = &view {
                    @let traffic = view.traffic.iter().find(|it| it.service == name);
                    @match traffic.and_then(calls::incoming).filter(|(_, it)| it.old_since.is_none()) {
                        Some((_, figures)) => (calls::cells(&figures)),
                        None => td colspan=(calls::COLUMNS.len()) {},
                    }
                }
            }
        }
    };
    let figures = if view.is_some() { calls::COLUMNS.as_slice() } else { &[] };
    card("Services", &pager, &table(&[&["Service", "Up", "Versions"], figures].concat(), &rows))
}

fn instances(fleet: &Fleet, overview: &Overview, name: &str) -> Markup {
    let gone = || overview.gone.iter().find(|it| it.name == name).and_then(|it| it.since);
    html! {
        @match fleet.up_of_all(name) {
            Some((up, all)) => { (chart::bar(up, all)) (whole(up)) span.muted { " / " (whole(all)) } },
            None => { (chart::bar(0, 1)) b { "0 up" } " " (moment(gone())) },
        }
    }
}

fn versions(fleet: &Fleet, name: &str) -> Markup {
    let members = fleet.services.get(name).into_iter().flat_map(|members| members.values());
    let versions: BTreeSet<_> =
        members.map(|it| &it.instance.version).filter(|it| !it.is_empty()).collect();
    html! {
        @for version in versions.iter().take(NAMED_VERSIONS) { span.tag { (version) } }
        @if versions.len() > NAMED_VERSIONS { span.muted { "+" (versions.len() - NAMED_VERSIONS) } }
        @if versions.is_empty() { (value("")) }
    }
}
