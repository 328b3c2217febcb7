//! The config server as a source: the start, with its cache and retries, and then the stream of new versions.

mod displaced;
mod spring;
mod watch;
mod wire;

use std::{path::PathBuf, sync::Arc, time::Duration};

use muster_net::{Link, NotGrpc, ReconnectBackoff, Rotation, Servers};
use muster_proto::config::{self as proto, watch_response::Response};
use tokio::{
    sync::watch::Receiver,
    time::{Instant, sleep},
};
use tonic::{Code, Status};

pub(in crate::config) use self::displaced::Displaced;
use self::{spring::Poll, watch::Watch, wire::snapshot};
use super::{Snapshot, Source};
use crate::{
    cache::CacheFile,
    config::{BoxError, ConfigError},
    polling,
};

/// Long enough for a server that is started at the same time.
const DEFAULT_WAIT: Duration = Duration::from_secs(5);

/// An application's configuration on Muster's config server, followed over a stream. A server that has no streams is
/// polled as a real Spring Cloud Config, until it has.
///
/// The server is told whether each version was applied or rejected. While no server answers, the last values stay and
/// the servers are tried in turn.
///
/// The start fails if no server answers within 5 seconds, since an application that ran on its defaults might use the
/// wrong database. [`MusterBuilder`](crate::MusterBuilder) adds this source by itself, and has more choices.
#[derive(Debug)]
pub struct ConfigServer {
    servers: Servers,
    rotation: Rotation,
    /// Its version and digest are those of the values last applied.
    subscription: proto::Subscribe,
    /// Later names for `subscription.instance`.
    renames: Option<Receiver<String>>,
    start: StartOptions,
    started: bool,
    /// At most one of these two is present.
    watch: Option<Watch>,
    poll: Option<Poll>,
    /// Received, and neither applied nor rejected yet.
    offered: Option<proto::Environment>,
    /// What the cache holds, if `offered` has other values.
    displaced: Option<Arc<Displaced>>,
    /// What was last logged about having no server, so that an outage is not logged at every try.
    lost: Option<Code>,
}

/// What a start does while no server answers.
#[derive(Debug, Default)]
pub(crate) struct StartOptions {
    /// The folder in which the values last applied are kept, to start from.
    pub(crate) cache: Option<PathBuf>,
    pub(crate) optional: bool,
    pub(crate) wait: Option<Duration>,
}

impl ConfigServer {
    /// The configuration of `application`, from whichever of `servers` answers.
    pub fn new(application: impl Into<String>, servers: Servers) -> Self {
        let selector = proto::Selector { application: application.into(), ..Default::default() };
        let instance = format!("{}:{}", gethostname::gethostname().display(), std::process::id());
        Self {
            rotation: servers.rotation(),
            servers,
            subscription: proto::Subscribe {
                selector: Some(selector),
                instance,
                ..Default::default()
            },
            renames: None,
            start: StartOptions::default(),
            started: false,
            watch: None,
            poll: None,
            offered: None,
            displaced: None,
            lost: None,
        }
    }

    /// The active profiles; the last wins. The default is `default`.
    #[must_use]
    pub fn profiles(mut self, profiles: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.selector().profiles = profiles.into_iter().map(Into::into).collect();
        self
    }

    /// The id by which the server knows this process. Give the one that the registry lists. The default is `host:pid`.
    #[must_use]
    pub fn instance_id(mut self, id: impl Into<String>) -> Self {
        self.subscription.instance = id.into();
        self
    }

    /// Tells the server that this process is `instance`, and later each id that `renames` receives.
    pub(crate) fn instance(mut self, instance: &str, renames: Receiver<String>) -> Self {
        (self.subscription.instance, self.renames) = (instance.to_owned(), Some(renames));
        self
    }

    pub(crate) fn options(mut self, label: String, start: StartOptions) -> Self {
        self.selector().label = label;
        Self { start, ..self }
    }

    fn selector(&mut self) -> &mut proto::Selector {
        self.subscription.selector.get_or_insert_default()
    }

    fn open_cache(&self) -> Option<CacheFile> {
        let proto::Selector { application, profiles, label } =
            self.subscription.selector.as_ref()?;
        let key = ["config", application, &profiles.join(","), label];
        Some(CacheFile::new(self.start.cache.as_deref()?, &key, &self.servers))
    }

    async fn start(&mut self) -> Result<Snapshot, BoxError> {
        let (begun, mut backoff) = (Instant::now(), ReconnectBackoff::default());
        loop {
            let Err(status) = self.fetch().await else { return Ok(self.offered_values().await) };
            let error = status.message();
            // A fault in the repository leaves running instances on their last values, so a restarted one gets them too.
            if (!is_refusal(&status) || status.code() == Code::FailedPrecondition)
                && let Some(cached) = cached(self.open_cache()).await
            {
                tracing::warn!(
                    error,
                    version = cached.version,
                    "starting from the cached configuration"
                );
                (self.subscription.version, self.subscription.digest) =
                    (cached.version.clone(), cached.digest.clone());
                self.lost = Some(status.code());
                return Ok(snapshot(&cached));
            }
            if is_refusal(&status) {
                return Err(error.into());
            }
            if self.start.optional {
                tracing::warn!(error, "starting without the config server");
                self.lost = Some(status.code());
                return Ok(Snapshot::default());
            }
            if begun.elapsed() >= self.start.wait.unwrap_or(DEFAULT_WAIT) {
                let advice =
                    "check its URL (MUSTER_CONFIG_URL), or make it optional, or go without it";
                return Err(format!("{error}; {advice}").into());
            }
            sleep(backoff.next_wait()).await;
        }
    }

    /// Asks each server in turn for the values as they are now, and follows the first that gives them.
    async fn fetch(&mut self) -> Result<(), Status> {
        let subscription =
            proto::Subscribe { digest: Default::default(), ..self.subscription.clone() };
        let mut links = self.servers.links();
        let polled = self.poll.as_ref().map(|poll| poll.link().url());
        let current = self.watch.as_ref().map(Watch::url).or(polled);
        links.sort_by_key(|link| current != Some(link.url()));
        let mut failures = Vec::new();
        for link in links {
            match self.subscribe(link, subscription.clone()).await {
                Ok(()) => return Ok(()),
                Err(status) => failures.push(status),
            }
        }
        let code = failures
            .iter()
            .find(|status| is_refusal(status))
            .map_or(Code::Unavailable, Status::code);
        Err(Status::new(code, failures.iter().map(Status::message).collect::<Vec<_>>().join("; ")))
    }

    async fn subscribe(
        &mut self,
        link: Link,
        subscription: proto::Subscribe,
    ) -> Result<(), Status> {
        let first = match Watch::open(link.clone(), subscription.clone()).await {
            Ok((watch, first)) => {
                (self.watch, self.poll) = (Some(watch), None);
                first
            }
            Err(status) if NotGrpc::caused(&status) => {
                let (poll, first) = Poll::open(link.clone(), subscription).await?;
                self.watch = None;
                if self.poll.replace(poll).is_none() {
                    tracing::info!(server = %link.url(), "the config server has no streams; polling it as Spring Cloud Config");
                }
                first
            }
            Err(status) => {
                if status.code() == Code::DeadlineExceeded {
                    self.servers.abandon(&link);
                }
                return Err(status);
            }
        };
        if self.lost.take().is_some() {
            tracing::info!(server = %link.url(), "reached a config server");
        }
        self.receive(first);
        Ok(())
    }

    fn receive(&mut self, response: Response) {
        match response {
            Response::Environment(environment) => self.offered = Some(environment),
            Response::Unchanged(unchanged) => self.subscription.version = unchanged.version,
            Response::Failure(failure) => {
                tracing::warn!(error = failure.message, "keeping the last good configuration")
            }
        }
    }

    /// Handles one response or rename, or tries once to open a stream.
    async fn follow(&mut self) -> Result<(), Status> {
        if let Some(watch) = &mut self.watch {
            let renamed = async {
                let renames = self.renames.as_mut()?;
                renames.changed().await.ok()?;
                Some(renames.borrow_and_update().clone())
            };
            tokio::select! {
                response = watch.next() => {
                    let response = response.inspect_err(|_| self.watch = None)?;
                    self.receive(response);
                }
                Some(instance) = renamed => {
                    watch.rename(instance.clone());
                    self.subscription.instance = instance;
                }
            }
        } else if let Some(poll) = &mut self.poll {
            let link = poll.link().clone();
            match poll.next().await.inspect_err(|_| self.poll = None)? {
                Some(response) => self.receive(response),
                None => {
                    tracing::info!(server = %link.url(), "the config server has streams now");
                    self.poll = None;
                    self.rotation.prefer(link);
                }
            }
        } else {
            let link = self.rotation.next().await;
            self.subscribe(link, self.subscription.clone()).await.inspect_err(|status| {
                // Spring's server fetches from git for each try.
                if NotGrpc::caused(status) {
                    self.rotation.slow_down(polling::INTERVAL.get());
                }
            })?;
            self.rotation.reached();
        }
        Ok(())
    }

    async fn offered_values(&mut self) -> Snapshot {
        let cached = cached(self.open_cache()).await;
        let Some(offered) = &self.offered else { return Snapshot::default() };
        let differing = cached.filter(|cached| cached.digest != offered.digest);
        let displaced = self.open_cache().zip(differing);
        self.displaced = displaced.map(|(cache, cached)| Arc::new(Displaced::new(cache, cached)));
        Snapshot { displaced: self.displaced.clone(), ..snapshot(offered) }
    }
}

async fn cached(cache: Option<CacheFile>) -> Option<proto::Environment> {
    cache?.read().await
}

impl Source for ConfigServer {
    fn name(&self) -> String {
        "the config server".to_owned()
    }

    async fn load(&mut self) -> Result<Snapshot, BoxError> {
        if !std::mem::replace(&mut self.started, true) {
            return self.start().await;
        }
        if self.offered.is_none() {
            self.fetch().await.map_err(|status| status.message().to_owned())?;
        }
        Ok(self.offered_values().await)
    }

    async fn changed(&mut self) {
        while self.offered.is_none() {
            if let Err(status) = self.follow().await
                && self.lost.replace(status.code()) != Some(status.code())
            {
                tracing::warn!(
                    error = status.message(),
                    "lost the config server; keeping the last values"
                );
            }
        }
    }

    async fn settled(&mut self, rejection: Option<&ConfigError>) {
        let Some(environment) = self.offered.take() else { return };
        let displaced = self.displaced.take();
        if let Some(watch) = &self.watch {
            watch.answer(environment.version.clone(), rejection.map(ToString::to_string));
        }
        if rejection.is_none() {
            (self.subscription.version, self.subscription.digest) =
                (environment.version.clone(), environment.digest.clone());
            if let Some(displaced) = displaced {
                displaced.overwrite(environment).await;
            } else if let Some(cache) = self.open_cache() {
                cache.write(environment).await;
            }
        }
    }
}

/// Whether a server has understood the request and said no, so that waiting would not help.
fn is_refusal(status: &Status) -> bool {
    use Code::*;
    matches!(
        status.code(),
        InvalidArgument
            | NotFound
            | PermissionDenied
            | Unauthenticated
            | FailedPrecondition
            | Unimplemented
    )
}
