//! Edits and drains of one instance, and forgetting a service that has none.

use muster_net::Link;
use muster_proto::{
    journal::{ForgetRequest, journal_client::JournalClient},
    registry::{
        DrainProgress, DrainRequest, EditRequest, InstanceKey, Status, edit_request::Weight,
        registry_client::RegistryClient,
    },
};
use tokio::sync::watch;

use super::{Outcome, send::send};
use crate::{
    feed::operations::{Progress, Stage, Subject},
    upstream::{Links, Upstream, next_message},
    view::format::some_of,
};

fn key(subject: &Subject) -> Option<InstanceKey> {
    Some(InstanceKey { service: subject.service.clone(), id: subject.instance.clone() })
}

/// [`Status::Unspecified`] ends the override.
pub(super) async fn set_status(links: &Links, subject: &Subject, status: Status) -> Outcome {
    let result = match status {
        Status::Unspecified => "It has the status that it reports again.",
        _ => "It is out of service.",
    };
    let status = Some(status.into());
    edit(links, EditRequest { key: key(subject), status, ..EditRequest::default() }, result).await
}

pub(super) async fn set_weight(links: &Links, subject: &Subject, typed: &str) -> Outcome {
    let (weight, result) = match typed.parse() {
        Ok(weight) => (Weight::SetWeight(weight), format!("It has the weight {weight}.")),
        Err(_) if typed.is_empty() => {
            (Weight::ClearWeight(true), "It has its own weight again.".to_owned())
        }
        Err(_) => {
            return Err((Stage::Failed, "Not done: a weight is a whole number from 0 up.".into()));
        }
    };
    let weight = Some(weight);
    edit(links, EditRequest { key: key(subject), weight, ..EditRequest::default() }, &result).await
}

async fn edit(links: &Links, request: EditRequest, result: &str) -> Outcome {
    let edit = |link: Link, request| async move { RegistryClient::new(link).edit(request).await };
    send(links, Upstream::Registry, request, edit).await?;
    Ok((Stage::Done, result.to_owned()))
}

pub(super) async fn drain(
    links: &Links,
    subject: &Subject,
    report: &watch::Sender<Progress>,
) -> Outcome {
    let request = DrainRequest { key: key(subject), timeout: None };
    let drain = |link: Link, request| async move { RegistryClient::new(link).drain(request).await };
    let mut reports = send(links, Upstream::Registry, request, drain).await?;
    loop {
        let progress = next_message(&mut reports).await.map_err(|status| {
            let why = status.message();
            (Stage::Doubtful, format!("It is not known whether its callers have let go: {why}."))
        })?;
        if progress.finished {
            return Ok(describe(&progress));
        }
        report.send_replace(describe(&progress));
    }
}

fn describe(progress: &DrainProgress) -> Progress {
    let callers = some_of(&progress.waiting_for);
    match (progress.finished, callers.is_empty()) {
        _ if progress.restored => {
            (Stage::Doubtful, "It was restored before the drain ended.".to_owned())
        }
        (true, true) => (Stage::Done, "Drained: every caller has let go.".to_owned()),
        (true, false) => (
            Stage::Doubtful,
            format!("Time ran out while waiting for {callers}. It may still get calls."),
        ),
        (false, true) => (Stage::Running, "Waiting for its callers…".to_owned()),
        (false, false) => (Stage::Running, format!("Waiting for {callers}…")),
    }
}

pub(super) async fn forget(links: &Links, subject: &Subject) -> Outcome {
    let request = ForgetRequest { service: subject.service.clone() };
    let forget =
        |link: Link, request| async move { JournalClient::new(link).forget(request).await };
    send(links, Upstream::Registry, request, forget).await?;
    Ok((Stage::Done, "It is no longer expected.".to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_drain_that_every_caller_has_let_go_of_is_done() {
        let stage = |callers: &[&str], finished, restored| {
            let waiting_for = callers.iter().map(|&it| it.into()).collect();
            describe(&DrainProgress { waiting_for, finished, restored }).0
        };
        assert_eq!(stage(&[], true, false), Stage::Done);
        assert_eq!(stage(&[], false, false), Stage::Running);
        assert_eq!(stage(&["orders"], true, false), Stage::Doubtful);
        assert_eq!(stage(&[], true, true), Stage::Doubtful);
    }
}
