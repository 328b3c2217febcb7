//! Where and how to read one instance.

use std::{collections::BTreeMap, sync::Arc};

use muster_proto::registry::Instance;
use muster_sdk::net::{Address, Credentials};

use crate::{StaticSource, TurbineSettings, sources::Key};

const STREAM_PATH: &str = "/actuator/hystrix.stream";
const METRICS_PATH: &str = "/actuator/prometheus";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Target {
    pub(super) key: Key,
    pub(super) cluster: String,
    pub(super) address: Address,
    pub(super) stream_path: String,
    pub(super) metrics_path: String,
    /// Only ever those that the settings give for it. The server's own stay with the server.
    pub(super) credentials: Option<Credentials>,
    /// It comes from the settings, so it is meant to have something to read.
    pub(super) given: bool,
}

/// An application's host and port, and the folder of its endpoints, since one port can serve several applications.
pub(super) type Place = (String, u16, String);

impl Target {
    pub(super) fn registered(
        settings: &TurbineSettings,
        service: &Arc<str>,
        instance: &Instance,
    ) -> Option<Self> {
        if !settings.reads(service) {
            return None;
        }
        let tls = settings.ruled(service, |rule| rule.tls).unwrap_or(instance.secure_port != 0);
        let ports = match tls {
            true => [instance.secure_port, instance.port],
            false => [instance.port, instance.secure_port],
        };
        let management = instance.metadata.get("management.port").and_then(|it| it.parse().ok());
        // Spring gives its plain port as `management.port` when there is no port for management alone.
        let management = management.filter(|port| *port != instance.port);
        let usable = |port: u32| u16::try_from(port).ok().filter(|port| *port != 0);
        let port = management.into_iter().chain(ports).find_map(usable)?;
        let key = Key { service: service.clone(), id: instance.id.as_str().into() };
        Some(Self::new(settings, key, Address::new(&instance.host, port, tls), &instance.metadata))
    }

    pub(super) fn given(
        settings: &TurbineSettings,
        StaticSource { service, url }: &StaticSource,
    ) -> Self {
        let key = Key { service: service.trim().to_lowercase().into(), id: url.to_string().into() };
        let mut target = Self::new(settings, key, url.address().clone(), &BTreeMap::new());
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
        address: Address,
        metadata: &BTreeMap<String, String>,
    ) -> Self {
        let service = &key.service;
        let stream_path = settings.ruled(service, |rule| rule.stream_path.as_deref());
        let metrics_path = settings.ruled(service, |rule| rule.metrics_path.as_deref());
        Self {
            cluster: settings.cluster_of(service, metadata),
            stream_path: stream_path.unwrap_or(STREAM_PATH).to_owned(),
            metrics_path: metrics_path.unwrap_or(METRICS_PATH).to_owned(),
            credentials: settings.ruled(service, |rule| rule.credentials().ok()?),
            given: false,
            address,
            key,
        }
    }

    pub(super) fn place(&self) -> Place {
        let host = match self.address.host().to_lowercase() {
            host if host == "localhost" => "127.0.0.1".to_owned(),
            host => host,
        };
        let folder = self.stream_path.rsplit_once('/').map_or("", |(folder, _)| folder);
        (host, self.address.port(), folder.trim_end_matches("/actuator").to_owned())
    }

    pub(super) fn url(&self, path: &str) -> String {
        let path = path.split_once('?').map_or(path, |(path, _)| path);
        format!("{}://{}{path}", self.address.scheme(), self.address)
    }
}
