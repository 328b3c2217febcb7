//! The `Rollouts` service, for the dashboard and the command line.

use std::sync::Arc;

use muster_proto::rollout::{self as proto, Action, rollouts_server::Rollouts};
use muster_server_kit::{Caller, Grant};
use tonic::{Request, Response, Status};

use super::convert;
use crate::{
    controller::Controller,
    ledger::{Contact, selector_of},
    refresh::Refresher,
    selector::Selector,
    service::Service,
};

pub(super) struct RolloutService {
    pub(super) service: Arc<Service>,
    /// Present if there are both a registry and a repository.
    pub(super) controller: Option<Arc<Controller>>,
    pub(super) refresher: Option<Arc<Refresher>>,
}

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Rollouts for RolloutService {
    async fn list(&self, request: Request<proto::ListRequest>) -> Answer<proto::ListResponse> {
        let (caller, proto::ListRequest { application, fetch }) =
            (Caller::of(&request), request.get_ref());
        let may_see =
            |name: &str| caller.may(Grant::ReadConfig, name) || caller.may(Grant::Operate, name);
        let named = match &**application {
            "" if *fetch => {
                return Err(Status::invalid_argument("name the application to fetch for"));
            }
            "" => caller
                .require_any(Grant::Operate)
                .or(caller.require_any(Grant::ReadConfig))
                .map(|()| None)?,
            name if may_see(name) => Some(one_application(name)?),
            name => caller.require(Grant::ReadConfig, name).map(|()| None)?,
        };
        let ledger = &self.service.catalog.ledger;
        ledger.opened.wait().await;
        let mut response = proto::ListResponse::default();
        match ledger.contact() {
            Contact::Unsupported(reason) => response.unsupported = reason.into(),
            Contact::Lost(reason) => response.registry_error = reason,
            Contact::Current => {}
        }
        let Some(controller) = self.controller.as_ref().filter(|_| response.unsupported.is_empty())
        else {
            return Ok(Response::new(response));
        };
        if let Some(selector) = named.as_ref().filter(|_| *fetch) {
            controller.follow_push(selector).await?;
        }
        let is_wanted = |list: &str| {
            names(list).all(may_see)
                && (named.is_none() || names(list).any(|name| name == application))
        };
        response.rollouts = controller.rollouts(|selector| is_wanted(&selector.application));
        if let Some(selector) = named.as_ref().filter(|_| response.rollouts.is_empty()) {
            response.rollouts = controller.unwatched(selector).await;
        }
        let holds = ledger.holds().into_iter().filter(|hold| is_wanted(&hold.application));
        response.holds = holds.map(Arc::unwrap_or_clone).collect();
        response.holds.sort_by(|a, b| a.application.cmp(&b.application));
        Ok(Response::new(response))
    }

    async fn control(
        &self,
        request: Request<proto::ControlRequest>,
    ) -> Answer<proto::ControlResponse> {
        let (caller, action) = (Caller::of(&request), request.get_ref().action());
        let asked = request.get_ref().selector.clone().unwrap_or_default();
        let selector = convert::selector(Some(asked.clone()))?;
        selector.applications().try_for_each(|name| caller.require(Grant::Operate, name))?;
        let verb = match action {
            Action::Pause => "pause",
            Action::Resume => "resume",
            Action::Finish => "finish",
            Action::Unspecified => return Err(Status::invalid_argument("an action is needed")),
        };
        let is_wanted = |track: &proto::Track| {
            let it = selector_of(track);
            // Most instances name no label, and so read the default branch.
            let mut labels = track.settled.iter().map(|pin| &pin.label).chain([&it.label]);
            (it.application == asked.application
                || names(&it.application).any(|name| name == asked.application))
                && names(&it.application).all(|name| caller.may(Grant::Operate, name))
                && (asked.profiles.is_empty() || it.profiles == asked.profiles)
                && (asked.label.is_empty() || labels.any(|label| *label == asked.label))
        };
        let rollouts = self.controller().await?.control(is_wanted, action, caller.name()).await?;
        if rollouts.is_empty() {
            return Err(Status::not_found(format!(
                "{} has no rollout to {verb}",
                asked.application
            )));
        }
        Ok(Response::new(proto::ControlResponse { rollouts }))
    }

    async fn set_hold(&self, request: Request<proto::SetHoldRequest>) -> Answer<proto::Hold> {
        let (caller, proto::SetHoldRequest { selector, commit }) =
            (Caller::of(&request), request.get_ref());
        let selector = convert::selector(selector.clone())?;
        if one_application(selector.application())?
            .at(commit)?
            .labels()
            .chain(selector.labels())
            .count()
            > 2
        {
            return Err(Status::invalid_argument("a hold is for one label and one commit"));
        }
        caller.require(Grant::Operate, selector.application())?;
        let hold = self.controller().await?.hold(&selector, commit, caller.name()).await?;
        self.refresh(selector.application());
        Ok(Response::new(hold))
    }

    async fn release(
        &self,
        request: Request<proto::ReleaseRequest>,
    ) -> Answer<proto::ReleaseResponse> {
        let (caller, proto::ReleaseRequest { application, label }) =
            (Caller::of(&request), request.get_ref());
        caller.require(Grant::Operate, one_application(application)?.application())?;
        self.controller().await?.release(application, label, caller.name()).await?;
        self.refresh(application);
        Ok(Response::new(proto::ReleaseResponse {}))
    }
}

impl RolloutService {
    async fn controller(&self) -> Result<&Controller, Status> {
        let ledger = &self.service.catalog.ledger;
        ledger.opened.wait().await;
        match (&self.controller, ledger.contact()) {
            (Some(controller), _) => Ok(controller),
            (None, Contact::Unsupported(reason)) => Err(Status::failed_precondition(reason)),
            (None, _) => Err(Status::failed_precondition("this server keeps no rollouts")),
        }
    }

    /// An operator's word reaches unchanged Spring instances, even where commits do not refresh them.
    fn refresh(&self, application: &str) {
        self.refresher.iter().for_each(|refresher| refresher.follow_hold(application));
    }
}

fn names(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim)
}

fn one_application(name: &str) -> Result<Selector, Status> {
    if name.contains(',') || name.trim() != name {
        return Err(Status::invalid_argument("name one application"));
    }
    Ok(Selector::new(name.to_owned(), "default".into(), None)?)
}
