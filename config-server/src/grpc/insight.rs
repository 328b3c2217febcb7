//! The `ConfigInsight` service, for the dashboard and the command line.

use std::sync::Arc;

use muster_proto::config::{self as proto, config_insight_server::ConfigInsight};
use muster_server_kit::{Caller, Denied, Grant};
use tokio::time::timeout;
use tonic::{Request, Response, Status};

use super::convert;
use crate::{
    access::Access,
    environment::Environment,
    git::Freshness,
    history::{self, Effect, Revision},
    refresh::Refresher,
    selector::Selector,
    service::Service,
    status,
    watch::{Rejection, Watcher},
};

const DEFAULT_REVISIONS: usize = 20;
const MAX_REVISIONS: usize = 200;

/// There is a refresher if there is a registry.
pub(super) struct Insight(pub(super) Arc<Service>, pub(super) Option<Arc<Refresher>>);

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl ConfigInsight for Insight {
    async fn describe(
        &self,
        request: Request<proto::DescribeRequest>,
    ) -> Answer<proto::DescribeResponse> {
        let selector = convert::selector(request.get_ref().selector.clone())?;
        let environment = self.undecrypted(Caller::of(&request), selector).await?;
        Ok(Response::new(proto::DescribeResponse {
            version: environment.version(),
            settings: environment
                .winners()
                .into_iter()
                .map(|(key, winner)| convert::setting(key, winner))
                .collect(),
            faults: convert::faults(&environment),
        }))
    }

    async fn history(
        &self,
        request: Request<proto::HistoryRequest>,
    ) -> Answer<proto::HistoryResponse> {
        let (caller, catalog) = (Caller::of(&request), &self.0.catalog);
        let selector = convert::selector(request.get_ref().selector.clone())?;
        Access::check_selector(caller, &selector)?;
        let limit = Some(request.get_ref().limit as usize)
            .filter(|&limit| limit > 0)
            .unwrap_or(DEFAULT_REVISIONS);
        if limit > MAX_REVISIONS || selector.labels().count() > 1 {
            return Err(Status::invalid_argument(format!(
                "ask for one label and up to {MAX_REVISIONS} revisions"
            )));
        }
        let (stores, asked) =
            (catalog.stores(&selector, Freshness::Latest).await?, selector.clone());
        let history = catalog.offload(&stores, move |catalog, stores| {
            let repository = stores.iter().find(|store| !store.layout.is_folder);
            repository.map(|store| history::history(catalog, store, &asked, limit)).transpose()
        });
        let history = history.await?.unwrap_or_default();
        let revisions = history
            .revisions
            .into_iter()
            .map(|revision| self.revision(caller, &selector, revision));
        Ok(Response::new(proto::HistoryResponse {
            revisions: revisions.collect::<Result<_, _>>()?,
            next_label: history.next.map(|commit| commit.to_string()).unwrap_or_default(),
        }))
    }

    async fn diff(&self, request: Request<proto::DiffRequest>) -> Answer<proto::DiffResponse> {
        let selector = convert::selector(request.get_ref().selector.clone())?;
        let from = self
            .undecrypted(Caller::of(&request), selector.at(&request.get_ref().from_label)?)
            .await?;
        let to = self.undecrypted(Caller::of(&request), selector).await?;
        Ok(Response::new(proto::DiffResponse {
            from_version: from.version(),
            to_version: to.version(),
            changes: convert::changes(Some(&from), &to),
        }))
    }

    async fn list_watchers(
        &self,
        request: Request<proto::ListWatchersRequest>,
    ) -> Answer<proto::ListWatchersResponse> {
        let (caller, application) = (Caller::of(&request), request.get_ref().application.as_str());
        match application {
            "" => caller.require_any(Grant::ReadConfig)?,
            name => caller.require(Grant::ReadConfig, name)?,
        }
        let watchers = self.0.watchers.list().into_iter().filter(|Watcher { selector, .. }| {
            (application.is_empty() || selector.applications().any(|name| name == application))
                && Access::check_selector(caller, selector).is_ok()
        });
        let watchers = watchers.map(|watcher| proto::Watcher {
            selector: Some((&watcher.selector).into()),
            instance: watcher.instance,
            connected: Some(watcher.connected.into()),
            offered_version: watcher.offered,
            applied_version: watcher.applied,
            rejection: watcher
                .rejection
                .map(|Rejection { version, reason }| proto::Rejection { version, reason }),
        });
        Ok(Response::new(proto::ListWatchersResponse { watchers: watchers.collect() }))
    }

    async fn get_status(
        &self,
        request: Request<proto::GetStatusRequest>,
    ) -> Answer<proto::GetStatusResponse> {
        let caller = Caller::of(&request).clone();
        caller.require_any(Grant::ReadConfig)?;
        let visible = |service: &str| caller.may(Grant::ReadConfig, service);
        let (spring_instances, registry_error) =
            self.1.as_ref().map(|refresher| refresher.status(visible)).unwrap_or_default();
        let status = self
            .0
            .catalog
            .offload(&[], move |catalog, _| Ok(status::Status::of(catalog, &caller)))
            .await?;
        let repositories = status.repositories.into_iter().map(|repository| {
            let (branch, head) = repository.head.unzip();
            proto::Repository {
                location: repository.location,
                branch: branch.unwrap_or_default(),
                head: head.map(Into::into),
                fetched: repository.fetched.map(Into::into),
                error: repository.error.unwrap_or_default(),
            }
        });
        let faults =
            status.faults.into_iter().map(|(selector, standing)| proto::ApplicationFault {
                selector: Some((&selector).into()),
                fault: Some(standing.fault.as_ref().into()),
                served_version: standing.served,
            });
        Ok(Response::new(proto::GetStatusResponse {
            repositories: repositories.collect(),
            faults: faults.collect(),
            spring_instances,
            registry_error: registry_error.unwrap_or_default(),
        }))
    }

    async fn refresh_spring(
        &self,
        request: Request<proto::RefreshSpringRequest>,
    ) -> Answer<proto::RefreshSpringResponse> {
        let proto::RefreshSpringRequest { service, instance, wait } = request.get_ref();
        let (caller, service) = (Caller::of(&request), service.to_lowercase());
        match &*service {
            "" => caller.require_all(Grant::Operate)?,
            service => caller.require(Grant::Operate, service)?,
        }
        let refresher = self.1.as_ref().ok_or_else(|| {
            Status::failed_precondition("the config server has no --registry to find instances in")
        })?;
        tracing::info!(user = caller.name(), address = %caller.address(), service, instance, "refreshing Spring instances on request");
        let wait = wait.and_then(|wait| wait.try_into().ok()).unwrap_or_default();
        let deadline = async { _ = timeout(wait, self.0.stopping.cancelled()).await };
        let [service, id] = [&service, instance].map(|it| Some(&**it).filter(|it| !it.is_empty()));
        let instances = refresher.refresh(service, id, deadline).await.map_err(|reason| {
            Status::unavailable(format!("the config server cannot follow the registry: {reason}"))
        })?;
        Ok(Response::new(proto::RefreshSpringResponse { instances }))
    }
}

impl Insight {
    async fn undecrypted(
        &self,
        caller: &Caller,
        selector: Selector,
    ) -> Result<Environment, Status> {
        Access::check_selector(caller, &selector)?;
        let (catalog, asked) = (&self.0.catalog, selector.clone());
        let stores = catalog.stores(&selector, Freshness::Latest).await?;
        let environment = catalog
            .offload(&stores, move |catalog, stores| history::undecrypted(catalog, stores, &asked))
            .await?;
        self.0.access.check_environment(caller, &selector, &environment)?;
        Ok(environment)
    }

    fn revision(
        &self,
        caller: &Caller,
        selector: &Selector,
        revision: Revision,
    ) -> Result<proto::Revision, Denied> {
        let commit = revision.commit.map(Into::into);
        Ok(match revision.effect {
            Effect::Broke(fault) => {
                proto::Revision { commit, changes: Vec::new(), fault: Some(fault.as_ref().into()) }
            }
            Effect::Changed { before, after } => {
                for environment in before.iter().chain([&after]) {
                    self.0.access.check_environment(caller, selector, environment)?;
                }
                proto::Revision {
                    commit,
                    changes: convert::changes(before.as_deref(), &after),
                    fault: None,
                }
            }
        })
    }
}
