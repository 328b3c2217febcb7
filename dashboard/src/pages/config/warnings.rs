//! Notices of what keeps applications from the newest values: a broken file, or a source that cannot be read.

use maud::{Markup, html};
use muster_proto::config::{DescribeResponse, Fault, Repository};

use super::{place, version};
use crate::view::{
    Tone,
    format::{clock, some_of},
    notice,
};

fn cause(fault: &Fault) -> Markup {
    html! {
        p.cause {
            @if !fault.commit.is_empty() { (version(&fault.commit)) " " }
            (place(&fault.file, fault.line)) " " (fault.message)
        }
    }
}

/// `served` is the version that stands in, if one does.
pub(super) fn broken(applications: &str, fault: &Fault, served: Option<&str>) -> Markup {
    let what = if fault.commit.is_empty() { "file" } else { "commit" };
    let body = html! {
        (cause(fault))
        p {
            @match served {
                Some(served) => { "The last version that loads, " (version(served)) ", is served instead. " },
                None => "No earlier version can stand in, so reads fail. ",
            }
            "Mend the file, and the change goes out by itself."
        }
    };
    notice(Tone::Bad, &format!("A broken {what} holds back {applications}"), &body)
}

pub(super) fn fetch_notice(repository: &Repository) -> Markup {
    let cause = html! { p.cause { (repository.location) ": " (repository.error) } };
    html! {
        @if repository.error.is_empty() {
        } @else if repository.head.is_none() && repository.fetched.is_none() {
            (notice(Tone::Bad, "A source cannot be read", &html! {
                (cause)
                p { "There is no copy of it to serve, so the reads that need it fail." }
            }))
        } @else {
            (notice(Tone::Warn, "Stale: the repository cannot be fetched", &html! {
                (cause)
                p {
                    "The last copy" @if repository.fetched.is_some() { ", of " (clock(repository.fetched)) "," }
                    " is served. Check the remote, and the server's credentials for it."
                }
            }))
        }
    }
}

/// What every view of an application begins with, so that they all agree.
pub(super) fn of_application(application: &str, described: &DescribeResponse) -> Markup {
    let unmatched = [
        ("application", &described.unmatched_applications, "It gets only the shared values."),
        ("profile", &described.unmatched_profiles, "It changes no value."),
    ];
    html! {
        @for repository in &described.repositories { (fetch_notice(repository)) }
        @for fault in &described.faults { (broken(application, fault, Some(&described.version))) }
        @if let Some(fault) = &described.read_failure { (broken(application, fault, None)) }
        @for (noun, names, effect) in unmatched.into_iter().filter(|(_, names, _)| !names.is_empty()) {
            (notice(Tone::Info, &format!("Nothing is written for the {noun} {}", some_of(names)), &html! {
                p { (effect) " Check the spelling." }
            }))
        }
    }
}
