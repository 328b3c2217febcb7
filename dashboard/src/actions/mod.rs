//! What an operator can do. The server has already refused requests from foreign pages, and the server that is asked
//! checks the user's grants and records who acted.

mod instance;
mod refresh;
mod rollout;
mod send;

use std::{sync::Arc, time::Duration};

use axum::{Form, extract::State, routing::post};
use http::{HeaderMap, StatusCode};
use muster_proto::{ServiceName, config::Selector, registry::Status, rollout::Action as Control};
use serde::Deserialize;
use tokio::{sync::watch, time::timeout};

use crate::{
    App, Route,
    feed::operations::{Aspect, Progress, Stage, Subject},
    upstream::Links,
};

/// How long the dialog waits for an action's first news. The page shows the rest.
const FIRST_NEWS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Action {
    TakeOut,
    Drain,
    Restore,
    SetWeight,
    Refresh,
    Forget,
    Pause,
    Resume,
    Finish,
    RollBack,
    Release,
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
    #[serde(default)]
    profiles: String,
    #[serde(default)]
    label: String,
    #[serde(default)]
    commit: String,
}

/// An action's last progress. An error is one that cut it short.
type Outcome = Result<Progress, Progress>;

pub(crate) fn routes() -> [Route; 1] {
    [("/act", post(act))]
}

async fn act(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
    Form(form): Form<ActionForm>,
) -> (StatusCode, String) {
    let Some(visitor) = app.sessions.visitor(&headers) else {
        return (StatusCode::FORBIDDEN, "Your session has ended. Sign in again.".to_owned());
    };
    let (links, (subject, title)) = (visitor.feeds.links.clone(), form.describe());
    let mut progress =
        visitor.feeds.operations.start(subject.clone(), title, |report| async move {
            form.run(&subject, &links, &report).await.unwrap_or_else(|failure| failure)
        });
    _ = timeout(FIRST_NEWS_TIMEOUT, progress.changed()).await;
    let (stage, text) = progress.borrow().clone();
    let status = match stage {
        Stage::Done => StatusCode::OK,
        Stage::Running | Stage::Doubtful => StatusCode::ACCEPTED,
        Stage::Failed => StatusCode::BAD_REQUEST,
        Stage::Refused => StatusCode::FORBIDDEN,
    };
    (status, text)
}

impl ActionForm {
    /// What the action changes, and its title.
    fn describe(&self) -> (Subject, String) {
        let (aspect, verb) = match self.action {
            Action::TakeOut => (Aspect::Status, "Take out"),
            Action::Drain => (Aspect::Status, "Drain"),
            Action::Restore => (Aspect::Status, "Restore"),
            Action::SetWeight => (Aspect::Weight, "Set the weight of"),
            Action::Refresh => (Aspect::Refresh, "Refresh"),
            Action::Forget => (Aspect::Expectation, "Forget"),
            Action::Pause => (Aspect::Rollout, "Pause the rollout of"),
            Action::Resume => (Aspect::Rollout, "Resume the rollout of"),
            Action::Finish => (Aspect::Rollout, "Finish the rollout of"),
            Action::RollBack => (Aspect::Rollout, "Roll back"),
            Action::Release => (Aspect::Rollout, "Release"),
        };
        // An application's name keeps its case, as its files do.
        let service = match aspect {
            Aspect::Rollout => self.service.clone(),
            _ => ServiceName::new(self.service.trim()).to_string(),
        };
        let instance = self.id.trim().to_owned();
        let name = [&instance, &service].into_iter().find(|name| !name.is_empty());
        let title = format!("{verb} {}", name.map_or("everyone", String::as_str));
        (Subject { service, instance, aspect }, title)
    }

    async fn run(
        &self,
        subject: &Subject,
        links: &Links,
        report: &watch::Sender<Progress>,
    ) -> Outcome {
        match self.action {
            Action::TakeOut => instance::set_status(links, subject, Status::OutOfService).await,
            Action::Restore => instance::set_status(links, subject, Status::Unspecified).await,
            Action::SetWeight => instance::set_weight(links, subject, self.weight.trim()).await,
            Action::Drain => instance::drain(links, subject, report).await,
            Action::Forget => instance::forget(links, subject).await,
            Action::Refresh => refresh::refresh(links, subject).await,
            Action::Pause => rollout::control(links, self.selector(), Control::Pause).await,
            Action::Resume => rollout::control(links, self.selector(), Control::Resume).await,
            Action::Finish => rollout::control(links, self.selector(), Control::Finish).await,
            Action::RollBack => rollout::roll_back(links, self.selector(), &self.commit).await,
            Action::Release => rollout::release(links, self.selector()).await,
        }
    }

    fn selector(&self) -> Selector {
        Selector {
            application: self.service.clone(),
            profiles: self.profiles.split_terminator(',').map(String::from).collect(),
            label: self.label.clone(),
        }
    }
}
