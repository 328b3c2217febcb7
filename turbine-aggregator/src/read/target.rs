//! Where and how to read one instance: its address, paths and credentials, from its registration and the settings.

use std::collections::BTreeMap;

use muster_net::Credentials;
use muster_proto::{SERVER_MARK, ServiceName, registry::Listing};
use muster_server_kit::instance::Management;

use crate::{StaticSource, TurbineSettings, sources::Key};

const STREAM_PATH: &str = "/actuator/hystrix.stream";
const METRICS_PATH: &str = "/actuator/prometheus";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Target {
    pub(super) key: Key,
    pub(super) cluster: String,
    pub(super) management: Management,
    pub(super) stream_path: String,
    pub(super) metrics_path: String,
    /// Only those that the settings give for it. The aggregator's own are never sent to an application.
    pub(super) credentials: Option<Credentials>,
    /// It comes from the settings, so it is meant to have something to read.
    pub(super) given: bool,
}

/// An application's host and port, and the folder of its endpoints, since one port can serve several applications.
pub(super) type Location = (String, u16, String);

impl Target {
    pub(super) fn registered(
        settings: &TurbineSettings,
        service: &ServiceName,
        listing: &Listing,
    ) -> Option<Self> {
        let instance = listing.instance.as_ref()?;
        if !settings.reads(service) || instance.metadata.contains_key(SERVER_MARK) {
            return None;
        }
        let management = Management::of(listing, settings.by_rule(service, |rule| rule.tls))?;
        let key = Key { service: service.clone(), id: instance.id.as_str().into() };
        Some(Self::new(settings, key, management, &instance.metadata))
    }

    pub(super) fn given(
        settings: &TurbineSettings,
        StaticSource { service, url }: &StaticSource,
    ) -> Self {
        let key = Key { service: ServiceName::new(service.trim()), id: url.to_string().into() };
        let management = Management::given(url.address().clone());
        let mut target = Self::new(settings, key, management, &BTreeMap::new());
        if !url.path().is_empty() {
            (target.stream_path, target.metrics_path) = (url.path().into(), url.path().into());
        }
        Self {
            credentials: url.credentials().cloned().or(target.credentials),
            given: true,
            ..target
        }
    }

    fn new(
        settings: &TurbineSettings,
        key: Key,
        management: Management,
        metadata: &BTreeMap<String, String>,
    ) -> Self {
        let service = &key.service;
        let stream_path = settings.by_rule(service, |rule| rule.stream_path.as_deref());
        let metrics_path = settings.by_rule(service, |rule| rule.metrics_path.as_deref());
        Self {
            cluster: settings.cluster_of(service, metadata),
            stream_path: stream_path.unwrap_or(STREAM_PATH).to_owned(),
            metrics_path: metrics_path.unwrap_or(METRICS_PATH).to_owned(),
            credentials: settings.by_rule(service, |rule| rule.credentials().ok()?),
            given: false,
            management,
            key,
        }
    }

    pub(super) fn location(&self) -> Location {
        self.location_at(self.management.address().host())
    }

    /// Its location, if its host went by another name.
    pub(super) fn location_at(&self, host: &str) -> Location {
        let host = match host.to_lowercase() {
            host if host == "localhost" => "127.0.0.1".to_owned(),
            host => host,
        };
        let folder = self.stream_path.rsplit_once('/').map_or("", |(folder, _)| folder);
        (host, self.management.address().port(), folder.trim_end_matches("/actuator").to_owned())
    }

    pub(super) fn url(&self, path: &str) -> String {
        let path = path.split_once('?').map_or(path, |(path, _)| path);
        let address = self.management.address();
        format!("{}://{address}{path}", address.scheme())
    }
}
