//! Discovery from Kubernetes: lists a Service's EndpointSlices, and then watches them.

mod slices;

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures_util::{TryStreamExt, future::BoxFuture};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{
    Api, Client,
    api::{ListParams, WatchEvent, WatchParams},
};
use muster_net::ReconnectBackoff;
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep, timeout},
};
use tower::BoxError;

use self::slices::Slices;
use super::{
    Discovery, Problem, Roster,
    feeds::Feeds,
    target::{KubernetesTarget, fill},
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The server ends each watch after this many seconds, so one that lasts much longer has lost its connection.
const WATCH_SECONDS: u32 = 45;
/// A watch that ends sooner is no sign of health, and is not followed by the next at once.
const SETTLED_AFTER: Duration = Duration::from_secs(1);

/// The client that all of an application's watches share. It is made on first use, from the kubeconfig or else from the
/// pod's service account.
#[derive(Clone, Default)]
pub(super) struct Cluster(Arc<OnceCell<Client>>);

impl Cluster {
    async fn client(&self) -> Result<Client, BoxError> {
        let connect = async || {
            let mut config = kube::Config::infer().await?;
            // Its retries would hide the cause of a failure behind a timeout.
            config.default_retry = false;
            Ok::<_, BoxError>(Client::try_from(config)?)
        };
        self.0.get_or_try_init(connect).await.cloned()
    }
}

pub(super) struct Kubernetes {
    target: KubernetesTarget,
    cluster: Cluster,
    feeds: Feeds,
}

impl Kubernetes {
    pub(super) fn new(target: KubernetesTarget, cluster: Cluster) -> Self {
        Self { target, cluster, feeds: Feeds::default() }
    }

    fn target_of(&self, service: &str) -> Result<KubernetesTarget, Problem> {
        let namespace = self.target.namespace.as_ref().map(|it| fill(it, service)).transpose()?;
        let service = fill(&self.target.service, service)?;
        Ok(KubernetesTarget { service, namespace, ..self.target.clone() })
    }
}

impl Discovery for Kubernetes {
    fn roster(&self, service: &str) -> Roster {
        self.target_of(service).map_or_else(Roster::unknown, |target| {
            self.feeds.roster(service, |roster| {
                let (cluster, slices) = (self.cluster.clone(), Slices::new(target));
                let backoff = ReconnectBackoff::default();
                Follower { cluster, slices, roster, backoff, is_failing: false }.run()
            })
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.feeds.close()
    }
}

struct Follower {
    cluster: Cluster,
    slices: Slices,
    roster: Roster,
    backoff: ReconnectBackoff,
    is_failing: bool,
}

impl Follower {
    async fn run(mut self) {
        loop {
            let Err(error) = self.follow().await;
            let service = &self.slices.target.service;
            if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 410)
            {
                tracing::info!(service, "the watch of Kubernetes has expired; listing again");
            } else {
                let reason = reason(&error);
                if !std::mem::replace(&mut self.is_failing, true) {
                    let message = "cannot watch Kubernetes; keeping the last known instances";
                    tracing::warn!(service, reason, "{message}");
                }
                self.roster.report(Problem::Failed(format!("cannot watch Kubernetes: {reason}")));
            }
            sleep(self.backoff.next_wait()).await;
        }
    }

    /// Lists the slices, and watches them until that fails. The last instances stay until the next list is whole.
    async fn follow(&mut self) -> Result<Infallible, BoxError> {
        let (client, target) = (self.cluster.client().await?, &self.slices.target);
        let api: Api<EndpointSlice> = match &target.namespace {
            Some(namespace) => Api::namespaced(client, namespace),
            None => Api::default_namespaced(client),
        };
        let selector = format!("kubernetes.io/service-name={}", target.service);
        let listing = ListParams::default().labels(&selector);
        let list = timeout(REQUEST_TIMEOUT, api.list(&listing)).await??;
        let mut version = list.metadata.resource_version.unwrap_or_default();
        self.slices.reset(list.items);
        self.publish();

        let watching = WatchParams::default().labels(&selector).timeout(WATCH_SECONDS);
        let patience = Duration::from_secs(WATCH_SECONDS.into()) + REQUEST_TIMEOUT;
        loop {
            let began = Instant::now();
            let mut events = pin!(timeout(REQUEST_TIMEOUT, api.watch(&watching, &version)).await??);
            if std::mem::take(&mut self.is_failing) {
                tracing::info!(service = self.slices.target.service, "watching Kubernetes again");
            }
            while let Some(event) = timeout(patience, events.try_next()).await?? {
                let seen = match event {
                    WatchEvent::Added(slice) | WatchEvent::Modified(slice) => {
                        self.slices.put(slice)
                    }
                    WatchEvent::Deleted(slice) => self.slices.remove(slice),
                    WatchEvent::Bookmark(bookmark) => Some(bookmark.metadata.resource_version),
                    WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
                };
                version = seen.unwrap_or(version);
                self.publish();
            }
            if began.elapsed() < SETTLED_AFTER {
                sleep(self.backoff.next_wait()).await;
            } else {
                self.backoff = ReconnectBackoff::default();
            }
        }
    }

    fn publish(&mut self) {
        match self.slices.instances() {
            Ok(instances) => self.roster.replace_if_changed(instances),
            Err(reason) => self.roster.fail(Problem::Failed(reason)),
        }
    }
}

fn reason(error: &BoxError) -> String {
    match error.downcast_ref() {
        // It names the account, the verb and the resource that a Role must grant.
        Some(kube::Error::Api(status)) => status.message.clone(),
        _ if error.is::<tokio::time::error::Elapsed>() => "the API server does not answer".into(),
        // Each of its errors repeats its cause's message, but hyper's do not.
        _ => match muster_net::cause::causes(&**error).last().map(ToString::to_string) {
            Some(cause) if !error.to_string().contains(&cause) => format!("{error}: {cause}"),
            _ => error.to_string(),
        },
    }
}
