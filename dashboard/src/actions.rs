//! What an operator can do. The server has already refused requests from foreign pages, and the registry checks the
//! user's grants and logs who acted.
//!
//! An answer is lines of text, which the page shows as they come. The last one tells the result.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Form,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
    routing::post,
};
use futures_util::StreamExt;
use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use muster_proto::{
    config::{RefreshSpringRequest, config_insight_client::ConfigInsightClient},
    events::{RefreshRequest, Target, events_client::EventsClient},
    registry::{
        DrainProgress, DrainRequest, EditRequest, InstanceKey, Status, edit_request::Weight,
        registry_client::RegistryClient,
    },
};
use serde::Deserialize;

use crate::{
    App, Route,
    upstream::{Links, Upstream, UpstreamError, reply},
    view::format::counted,
};

/// How many of the callers that a drain is waiting for are named.
const NAMED_CALLERS: usize = 5;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Action {
    TakeOut,
    Drain,
    Restore,
    SetWeight,
    Refresh,
}

#[derive(Deserialize)]
struct ActionForm {
    action: Action,
    #[serde(default)]
    service: String,
    #[serde(default)]
    id: String,
    /// If it is empty, the instance goes back to the weight that it reports.
    #[serde(default)]
    weight: String,
}

pub(crate) fn routes() -> [Route; 1] {
    [("/act", post(act))]
}

async fn act(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
    Form(form): Form<ActionForm>,
) -> Response {
    let Some(visitor) = app.sessions.visitor(&headers) else {
        return (StatusCode::FORBIDDEN, "Your session has ended. Sign in again.").into_response();
    };
    let (status, message) = match form.run(&visitor.feeds.links, &app).await {
        Ok(lines) => return ([(CONTENT_TYPE, "text/plain; charset=utf-8")], lines).into_response(),
        Err(why @ UpstreamError::Refused(_)) => (StatusCode::FORBIDDEN, format!("Refused: {why}.")),
        Err(why @ UpstreamError::Failed(_)) => {
            (StatusCode::BAD_REQUEST, format!("Not done: {why}."))
        }
        Err(why @ UpstreamError::Down(_)) => {
            (StatusCode::BAD_GATEWAY, format!("The registry is down: {why}."))
        }
        Err(UpstreamError::Absent) => (StatusCode::BAD_GATEWAY, "No registry is set.".to_owned()),
    };
    (status, message).into_response()
}

impl ActionForm {
    async fn run(&self, links: &Links, app: &App) -> Result<Body, UpstreamError> {
        let (status, weight, result) = match self.action {
            Action::Drain => return self.drain(links, app).await,
            Action::Refresh => return self.refresh(links).await,
            Action::TakeOut => (Some(Status::OutOfService), None, "is out of service".to_owned()),
            Action::Restore => (Some(Status::Unspecified), None, "is restored".to_owned()),
            Action::SetWeight if self.weight.is_empty() => {
                (None, Some(Weight::ClearWeight(true)), "has its own weight again".to_owned())
            }
            Action::SetWeight => {
                let invalid =
                    |_| tonic::Status::invalid_argument("a weight is a whole number from 0 up");
                let weight = self.weight.parse().map_err(invalid)?;
                (None, Some(Weight::SetWeight(weight)), format!("has the weight {weight}"))
            }
        };
        let status = status.map(Into::into);
        let request = &EditRequest { key: self.key(), status, weight, ..EditRequest::default() };
        let edit =
            |link| async move { reply(RegistryClient::new(link).edit(request.clone())).await };
        links.call(Upstream::Registry, edit).await?;
        Ok(format!("{} {result}.", self.id).into())
    }

    async fn drain(&self, links: &Links, app: &App) -> Result<Body, UpstreamError> {
        let request = &DrainRequest { key: self.key(), timeout: None };
        let drain =
            |link| async move { reply(RegistryClient::new(link).drain(request.clone())).await };
        let progress = links.call(Upstream::Registry, drain).await?;
        let lines = progress.map(|progress| {
            let line = match progress {
                Ok(progress) => describe(&progress),
                Err(status) => format!("Its callers' answers are unknown: {}.", status.message()),
            };
            Ok::<_, Infallible>(line.replace('\n', " ") + "\n")
        });
        Ok(Body::from_stream(lines.take_until(app.stopping.clone().cancelled_owned())))
    }

    async fn refresh(&self, links: &Links) -> Result<Body, UpstreamError> {
        let target =
            Target { service: self.service.trim().into(), instance: self.id.trim().into() };
        let request = &RefreshRequest { target: Some(target) };
        let refresh =
            |link| async move { reply(EventsClient::new(link).refresh(request.clone())).await };
        let receipt = links.call(Upstream::Registry, refresh).await?;
        let subscribers = counted(receipt.subscribers as usize, "subscriber");
        let unreached = match receipt.unreached_nodes.as_slice() {
            [] => String::new(),
            nodes => format!(" It did not reach {}.", nodes.join(", ")),
        };
        let spring = self.refresh_spring(links).await;
        Ok(format!("The request was handed to {subscribers}.{unreached} {spring}").into())
    }

    /// Spring applications subscribe to nothing, so the configuration server calls them.
    async fn refresh_spring(&self, links: &Links) -> String {
        let (service, instance) = (self.service.trim().into(), self.id.trim().into());
        let request = &RefreshSpringRequest { service, instance, wait: None };
        let refresh = |link| async move {
            reply(ConfigInsightClient::new(link).refresh_spring(request.clone())).await
        };
        let why = match links.call(Upstream::Config, refresh).await {
            Ok(queued) if queued.instances.is_empty() => return String::new(),
            Ok(queued) => {
                let instances = counted(queued.instances.len(), "Spring instance");
                return format!("{instances} will be called; the Config page shows the results.");
            }
            Err(UpstreamError::Absent) => "there is no configuration server".to_owned(),
            Err(why) => why.to_string(),
        };
        format!("Spring instances are not refreshed: {why}.")
    }

    fn key(&self) -> Option<InstanceKey> {
        Some(InstanceKey { service: self.service.clone(), id: self.id.clone() })
    }
}

fn describe(DrainProgress { waiting_for, finished, .. }: &DrainProgress) -> String {
    let mut callers = waiting_for[..waiting_for.len().min(NAMED_CALLERS)].join(", ");
    if waiting_for.len() > NAMED_CALLERS {
        callers += &format!(" and {} more", waiting_for.len() - NAMED_CALLERS);
    }
    match (finished, waiting_for.is_empty()) {
        (true, true) => "Drained: every caller has let go.".to_owned(),
        (true, false) => format!("Time ran out while waiting for {callers}."),
        (false, true) => "Waiting for its callers…".to_owned(),
        (false, false) => format!("Waiting for {callers}…"),
    }
}
