//! Asks applications to read their configuration again.

use muster_net::Link;
use muster_proto::{
    config::{RefreshSpringRequest, config_insight_client::ConfigInsightClient},
    events::{RefreshRequest, Target, events_client::EventsClient},
};

use super::{Outcome, send::send};
use crate::{
    feed::operations::{Progress, Stage, Subject},
    upstream::{Links, Upstream},
    view::format::counted,
};

pub(super) async fn refresh(links: &Links, subject: &Subject) -> Outcome {
    let (service, instance) = (subject.service.clone(), subject.instance.clone());
    let request = RefreshRequest { target: Some(Target { service, instance }) };
    let refresh =
        |link: Link, request| async move { EventsClient::new(link).refresh(request).await };
    let receipt = send(links, Upstream::Registry, request, refresh).await?;
    let subscribers = counted(receipt.subscribers as usize, "subscriber");
    let (mut stage, mut text) = (Stage::Done, format!("The request was handed to {subscribers}."));
    if !receipt.unreached_nodes.is_empty() {
        stage = Stage::Doubtful;
        text += &format!(" It did not reach {}.", receipt.unreached_nodes.join(", "));
    }
    match refresh_spring(links, subject).await {
        Ok(0) => {}
        Ok(count) => {
            let instances = counted(count, "Spring instance");
            text += &format!(" {instances} will be called; the Config page shows the results.");
        }
        Err((_, why)) => {
            stage = Stage::Doubtful;
            text += &format!(" Spring instances are refreshed apart. {why}");
        }
    }
    Ok((stage, text))
}

/// Spring applications subscribe to nothing, so the configuration server calls them. Returns how many it will call.
async fn refresh_spring(links: &Links, subject: &Subject) -> Result<usize, Progress> {
    let (service, instance) = (subject.service.clone(), subject.instance.clone());
    let request = RefreshSpringRequest { service, instance, wait: None };
    let refresh = |link: Link, request| async move {
        ConfigInsightClient::new(link).refresh_spring(request).await
    };
    Ok(send(links, Upstream::Config, request, refresh).await?.instances.len())
}
