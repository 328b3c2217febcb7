//! The `ConfigInsight` service, for the dashboard and the command line.

use std::sync::Arc;

use muster_proto::{
    ServiceName,
    config::{self as proto, config_insight_server::ConfigInsight},
    rollout::Pin,
};
use muster_server_kit::{Caller, Denied, Grant};
use tokio::time::timeout;
use tonic::{Request, Response, Status};

use super::convert;
use crate::{
    access::Access,
    environment::Environment,
    history::{self, Effect},
    refresh::Refresher,
    selector::Selector,
    service::Service,
    source::Freshness,
    status, unmatched,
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
        Access::check_selector(Caller::of(&request), &selector)?;
        let catalog = &self.0.catalog;
        let pins = catalog.pins_served(&selector).await?;
        let environment = self.undecrypted(Caller::of(&request), &selector, &pins).await?;
        let stores = catalog.stores(&selector, Freshness::Polled).await?;
        let repositories = catalog.offload(&stores, |stores| {
            Ok(stores.iter().map(|it| status::repository(it)).collect())
        });
        Ok(Response::new(proto::DescribeResponse {
            version: environment.version(),
            settings: convert::settings(&environment),
            faults: convert::faults(&environment),
            read_failure: self.read_failure(&selector).await.filter(|_| pins.is_empty()),
            repositories: [repositories.await?, status::other_sources(catalog)].concat(),
            unmatched_applications: unmatched::applications(&selector, &environment),
            unmatched_profiles: unmatched::profiles(&selector, &environment),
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
        let overrides = catalog.overrides.clone();
        let history = catalog.offload(&stores, move |stores| {
            let Some(store) = stores.iter().find(|store| !store.layout.is_folder) else {
                return Ok(history::History::default());
            };
            store.note_damage(history::history(store, overrides.as_ref(), &asked, limit))
        });
        let history::History { revisions, next } = history.await?;
        let revisions = revisions.into_iter().map(|it| self.revision(caller, &selector, it));
        let mut revisions: Vec<_> = revisions.collect::<Result<_, _>>()?;
        if let Some(failure) = self.read_failure(&selector).await {
            let brought_it = |revision: &&mut proto::Revision| {
                revision.commit.as_ref().is_some_and(|commit| commit.id == failure.commit)
            };
            if let Some(revision) = revisions.iter_mut().find(brought_it) {
                revision.fault.get_or_insert(failure);
            }
        }
        Ok(Response::new(proto::HistoryResponse {
            revisions,
            next_label: next.map(|commit| commit.to_string()).unwrap_or_default(),
        }))
    }

    async fn diff(&self, request: Request<proto::DiffRequest>) -> Answer<proto::DiffResponse> {
        let selector = convert::selector(request.get_ref().selector.clone())?;
        let from = self
            .undecrypted(Caller::of(&request), &selector.at(&request.get_ref().from_label)?, &[])
            .await?;
        let to = self.undecrypted(Caller::of(&request), &selector, &[]).await?;
        let mut faults = [convert::faults(&to), convert::faults(&from)].concat();
        faults.dedup();
        Ok(Response::new(proto::DiffResponse {
            from_version: from.version(),
            to_version: to.version(),
            changes: convert::changes(Some(&from), &to),
            faults,
            read_failure: self.read_failure(&selector).await,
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
        let watchers = self.0.watchers.list().into_iter().filter(|(selector, _)| {
            (application.is_empty() || selector.applications().any(|name| name == application))
                && Access::check_selector(caller, selector).is_ok()
        });
        let watchers = watchers.map(|(selector, watcher)| proto::Watcher {
            selector: Some((&selector).into()),
            fault: self.0.catalog.faults.of(&selector).map(|fault| fault.as_ref().into()),
            ..watcher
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
        let catalog = Arc::clone(&self.0.catalog);
        status::poll_remotes(&catalog);
        self.0.monitor.attend();
        let status =
            self.0.catalog.offload(&[], move |_| Ok(status::Status::of(&catalog, &caller)));
        let status = status.await?;
        let faults = status.faults.into_iter().map(|(selector, known)| proto::ApplicationFault {
            selector: Some((&selector).into()),
            fault: Some(known.fault.as_ref().into()),
            served_version: known.served,
        });
        Ok(Response::new(proto::GetStatusResponse {
            repositories: status.repositories,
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
        let (caller, service) = (Caller::of(&request), ServiceName::new(service));
        match &*service {
            "" => caller.require_all(Grant::Operate)?,
            service => caller.require(Grant::Operate, service)?,
        }
        let refresher = self.1.as_ref().ok_or_else(|| {
            Status::failed_precondition("the config server has no --registry to find instances in")
        })?;
        tracing::info!(user = caller.name(), address = %caller.address(), service = service.as_str(), instance, "refreshing Spring instances on request");
        let wait = wait.and_then(|wait| wait.try_into().ok()).unwrap_or_default();
        let deadline = async { _ = timeout(wait, self.0.stopping.cancelled()).await };
        let [service, id] =
            [service.as_str(), instance.as_str()].map(|it| Some(it).filter(|it| !it.is_empty()));
        let instances = refresher.refresh(service, id, deadline).await.map_err(|cause| {
            let reason = cause.message();
            Status::unavailable(format!("the config server cannot follow the registry: {reason}"))
        })?;
        Ok(Response::new(proto::RefreshSpringResponse { instances }))
    }
}

impl Insight {
    async fn undecrypted(
        &self,
        caller: &Caller,
        selector: &Selector,
        pins: &[Pin],
    ) -> Result<Environment, Status> {
        Access::check_selector(caller, selector)?;
        let environment = self.0.catalog.undecrypted(selector, pins).await?;
        self.0.access.check_environment(caller, selector, &environment)?;
        Ok(environment)
    }

    async fn read_failure(&self, selector: &Selector) -> Option<proto::Fault> {
        self.0.catalog.read_failure(selector).await.map(|fault| fault.as_ref().into())
    }

    fn revision(
        &self,
        caller: &Caller,
        selector: &Selector,
        (commit, effect): (Option<proto::Commit>, Effect),
    ) -> Result<proto::Revision, Denied> {
        let (changes, fault) = match effect {
            Effect::Broke(fault) => (Vec::new(), Some(fault.as_ref().into())),
            Effect::Changed { before, after } => {
                for environment in before.iter().chain([&after]) {
                    self.0.access.check_environment(caller, selector, environment)?;
                }
                (convert::changes(before.as_deref(), &after), None)
            }
        };
        Ok(proto::Revision { commit, changes, fault })
    }
}
