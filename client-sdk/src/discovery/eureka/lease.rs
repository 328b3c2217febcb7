//! Keeps an instance listed in Eureka with heartbeats, and drains it by waiting out its callers' caches.

use std::time::{Duration, SystemTime};

use http::{Method, StatusCode};
use muster_net::{Link, Rotation};
use muster_proto::eureka::{self, Details, Format, InstanceInfo, Port, Writer, keys};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::{Instant, timeout};

use super::{call, unexpected};
use crate::{
    discovery::{Instance, Registration, RegistrationState, Status},
    polling,
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Eureka counts on a heartbeat this often from each instance, and stops evicting when it gets fewer.
const RENEWAL: Duration = Duration::from_secs(Details::DEFAULT_RENEWAL_SECONDS as u64);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// What is remembered of an instance from one Eureka server to the next.
#[derive(Default)]
pub(in crate::discovery) struct EurekaLease {
    /// The server that was last asked to list it, until a Muster registry does.
    server: Option<Link>,
    /// Its `lastDirtyTimestamp`. Eureka discards a registration whose own is older.
    changed_at: u64,
    /// When a server first took it out of traffic for the drain.
    drained_from: Option<Instant>,
}

impl EurekaLease {
    /// Registers, renews and follows changes, until the server fails or has become Muster's.
    pub(in crate::discovery) async fn keep(
        &mut self,
        link: &Link,
        registration: &mut Registration,
        rotation: &mut Rotation,
    ) -> Result<(), tonic::Status> {
        let (interval, caches) =
            (polling::INTERVAL.get().min(RENEWAL), polling::EUREKA_DRAIN.get());
        let mut listed: Option<Instance> = None;
        loop {
            let instance = registration.instance();
            if listed.as_ref() != Some(&instance) || !self.renew(link, registration).await? {
                self.register(link, registration.service(), &instance).await?;
            }
            let is_draining = instance.status == Status::Draining;
            if listed.replace(instance).is_none() {
                rotation.reached();
                registration.drain_takes(caches);
                let id = registration.instance().id;
                tracing::info!(registry = %link.url(), id, "registered with Eureka");
                registration.report(RegistrationState::Listed);
            }
            let mut wait = interval;
            if is_draining {
                let since = *self.drained_from.get_or_insert_with(Instant::now);
                let left = Some(caches.saturating_sub(since.elapsed())).filter(|it| !it.is_zero());
                let waiting =
                    left.map(|_| format!("the caches of Eureka's clients, for {caches:?}"));
                let (waiting_for, finished) = (Vec::from_iter(waiting), left.is_none());
                registration.report(RegistrationState::Draining { waiting_for, finished });
                wait = left.map_or(wait, |left| left.min(wait));
            }
            _ = timeout(wait, registration.changed()).await;
            if link.answers_grpc().await {
                return Ok(());
            }
        }
    }

    async fn register(
        &mut self,
        link: &Link,
        service: &str,
        instance: &Instance,
    ) -> Result<(), tonic::Status> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        self.changed_at = u64::try_from(now).unwrap_or_default().max(self.changed_at + 1);
        let mut writer = Writer::new(Format::Json);
        writer.instance_document(&describe(service, instance, self.changed_at));
        // Set first, since the request may arrive though the lease ends before its answer does.
        self.server = Some(link.clone());
        match call(link, Method::POST, &app_path(service), writer.finish(), TIMEOUT).await?.status()
        {
            StatusCode::NO_CONTENT => Ok(()),
            status => {
                self.server.take_if(|_| status.is_client_error());
                Err(unexpected(link, status))
            }
        }
    }

    /// `false` means that the server does not know the instance as it is now.
    async fn renew(&self, link: &Link, registration: &Registration) -> Result<bool, tonic::Status> {
        let (path, status) = (instance_path(registration), status_of(&registration.instance()));
        let path =
            format!("{path}?status={}&lastDirtyTimestamp={}", status.name(), self.changed_at);
        match call(link, Method::PUT, &path, String::new(), TIMEOUT).await?.status() {
            StatusCode::OK => Ok(true),
            StatusCode::NOT_FOUND => Ok(false),
            status => Err(unexpected(link, status)),
        }
    }

    /// Notes that a Muster registry lists the instance now.
    pub(in crate::discovery) fn hand_over(&mut self) {
        self.server = None;
    }

    pub(in crate::discovery) fn may_be_listed(&self) -> bool {
        self.server.is_some()
    }

    /// Removes the instance at its own server, or else at one of `others`. Returns whether one did.
    pub(in crate::discovery) async fn cancel(
        &self,
        registration: &Registration,
        others: Vec<Link>,
        limit: Duration,
    ) -> bool {
        let Some(own) = &self.server else { return false };
        let path = instance_path(registration);
        for link in [own].into_iter().chain(others.iter().filter(|it| it.url() != own.url())) {
            let answer = call(link, Method::DELETE, &path, String::new(), limit).await;
            if answer.is_ok_and(|answer| answer.status() == StatusCode::OK) {
                return true;
            }
        }
        false
    }
}

fn app_path(service: &str) -> String {
    format!("apps/{}", utf8_percent_encode(&service.to_uppercase(), ESCAPED))
}

fn instance_path(registration: &Registration) -> String {
    let id = registration.instance().id;
    format!("{}/{}", app_path(registration.service()), utf8_percent_encode(&id, ESCAPED))
}

/// Eureka ignores a client's own move between `UP` and `OUT_OF_SERVICE`, and refuses the heartbeats of an `UNKNOWN`
/// instance. `DOWN` takes an instance out of traffic, and lets it come back.
fn status_of(instance: &Instance) -> eureka::Status {
    match instance.status {
        Status::Up => eureka::Status::Up,
        Status::Starting => eureka::Status::Starting,
        _ => eureka::Status::Down,
    }
}

fn describe<'a>(service: &str, instance: &'a Instance, changed_at: u64) -> InstanceInfo<'a> {
    let Instance { address, metadata, .. } = instance;
    let pairs = || metadata.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let port = |secure, unused| {
        let enabled = address.is_secure() == secure;
        Port { number: if enabled { address.port() } else { unused }, enabled }
    };
    let mut described = InstanceInfo {
        id: instance.id.as_str().into(),
        host: address.host().into(),
        app: service.to_uppercase().into(),
        ip: address.host().into(),
        status: status_of(instance),
        port: port(false, 80),
        secure_port: port(true, 443),
        metadata: pairs().map(|(key, value)| (key.into(), value.into())).collect(),
        details: Details { last_dirty: Some(changed_at), ..Details::of_native(service, pairs()) },
        ..InstanceInfo::default()
    };
    described.adapt_native_metadata(&instance.zone, &instance.version);
    // Eureka would write an empty key into its XML as `<>`, which no reader of the whole list could then parse.
    described.metadata.remove("");
    if instance.weight != 1 {
        described.metadata.insert(keys::WEIGHT.into(), instance.weight.to_string().into());
    }
    described
}
