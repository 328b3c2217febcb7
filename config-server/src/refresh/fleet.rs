//! Finds a service's instances, and calls each one's refresh endpoint.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, StatusCode, header, uri::PathAndQuery};
use muster_proto::registry::{
    GetServiceRequest, Instance, LeaseKind, ListServicesRequest, Listing,
    registry_client::RegistryClient,
};
use muster_sdk::net::{Address, Credentials, Dialer, HttpLink, Link, ServerUrl, Servers};
use muster_server_kit::Server;
use tokio::time::{sleep, timeout};

use crate::{
    metrics::Metrics,
    settings::{RefreshSettings, Settings},
};

const REGISTRY_TIMEOUT: Duration = Duration::from_secs(3);
/// The waits before the second and third call to an instance.
const RETRIES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];

pub(super) struct Fleet {
    registry: Servers,
    dialer: Dialer,
    credentials: Option<Credentials>,
    settings: RefreshSettings,
    metrics: Metrics,
}

impl Fleet {
    pub(super) fn new(
        server: &Server,
        settings: &Settings,
        metrics: &Metrics,
    ) -> anyhow::Result<Self> {
        let refresh = settings.own.refresh.clone();
        ensure!(refresh.at_once > 0, "at_once must be at least 1");
        ensure!(
            refresh.path.starts_with('/') && refresh.path.parse::<PathAndQuery>().is_ok(),
            "path must be like /actuator/refresh"
        );
        ensure!(
            refresh.user.is_some() == refresh.password.is_some(),
            "set both user and password, or neither"
        );
        let nodes = settings
            .server
            .registry
            .iter()
            .map(|node| node.clone().or_credentials(server.credentials()));
        let credentials = refresh.user.as_ref().zip(refresh.password.as_ref());
        Ok(Self {
            registry: Servers::new(nodes, server.dialer())
                .context("instances are found in the registry, so give --registry")?,
            dialer: server.dialer().clone(),
            credentials: credentials
                .map(|(user, password)| Credentials::basic(user, password.expose())),
            settings: refresh,
            metrics: metrics.clone(),
        })
    }

    /// The registered services, unless no node answers.
    pub(super) async fn services(&self) -> Option<HashSet<String>> {
        let listed = self
            .ask(|mut node| async move { node.list_services(ListServicesRequest {}).await })
            .await
            .ok()?;
        Some(listed.services.into_iter().map(|service| service.name).collect())
    }

    /// Refreshes a service's instances, a few at a time. Waits for the registry if it is down.
    pub(super) async fn refresh(&self, service: &str) {
        let listings = loop {
            let get = |mut node: RegistryClient<Link>| async move {
                node.get_service(GetServiceRequest { service: service.into(), polling: false })
                    .await
            };
            match self.ask(get).await {
                Ok(found) => break found.listings,
                Err(status) => {
                    tracing::warn!(
                        service,
                        error = status.message(),
                        "cannot list the instances to refresh"
                    );
                    if matches!(
                        status.code(),
                        tonic::Code::PermissionDenied | tonic::Code::InvalidArgument
                    ) {
                        return;
                    }
                    sleep(REGISTRY_TIMEOUT).await;
                }
            }
        };
        // An instance that holds a stream uses the SDK, and has a watch of its own.
        let polling = listings.into_iter().filter(|listing| listing.lease() != LeaseKind::Stream);
        let instances: Vec<_> = polling.filter_map(|listing: Listing| listing.instance).collect();
        stream::iter(instances)
            .for_each_concurrent(self.settings.at_once, |instance| self.refresh_one(instance))
            .await;
    }

    async fn ask<T, F>(&self, call: impl Fn(RegistryClient<Link>) -> F) -> Result<T, tonic::Status>
    where
        F: Future<Output = Result<tonic::Response<T>, tonic::Status>>,
    {
        let mut failure = tonic::Status::unavailable("the registry does not answer");
        for link in self.registry.links() {
            let node = RegistryClient::new(link).max_decoding_message_size(usize::MAX);
            match timeout(REGISTRY_TIMEOUT, call(node)).await {
                Ok(Ok(response)) => return Ok(response.into_inner()),
                Ok(Err(status)) => failure = status,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    async fn refresh_one(&self, instance: Instance) {
        let Instance { service, id, .. } = &instance;
        let mut retries = RETRIES.into_iter();
        let failure = loop {
            let outcome = timeout(self.settings.timeout, self.post(&instance)).await;
            let failure = match outcome.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(status) if status.is_success() => {
                    self.metrics.refreshes.inc();
                    return tracing::info!(service, id, "refreshed an instance");
                }
                // The endpoint is not exposed, or the credentials are wrong.
                Ok(status) if !status.is_server_error() => break format!("it answered {status}"),
                Ok(status) => format!("it answered {status}"),
                Err(error) => format!("{error:#}"),
            };
            let Some(wait) = retries.next() else { break failure };
            sleep(wait).await;
        };
        self.metrics.refresh_failures.inc();
        tracing::warn!(service, id, failure, "cannot refresh an instance");
    }

    async fn post(&self, instance: &Instance) -> anyhow::Result<StatusCode> {
        let address = management_address(instance).context("it has no valid port")?;
        // Spring Boot Admin's convention, for applications whose actuator is not at the usual path.
        let base =
            instance.metadata.get("management.context-path").map(|base| base.trim_matches('/'));
        let path = base.map_or_else(
            || self.settings.path.clone(),
            |base| format!("/{base}/refresh").replace("//", "/"),
        );
        let request = Request::post(path)
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::CONTENT_LENGTH, 0)
            .body(Bytes::new())?;
        let url = ServerUrl::from(address).or_credentials(self.credentials.as_ref());
        let response = HttpLink::new(url, self.dialer.clone()).send(request).await;
        Ok(response.map_err(anyhow::Error::from_boxed)?.status())
    }
}

/// Spring puts `management.port` in the metadata, whether or not it differs from the application's.
fn management_address(instance: &Instance) -> Option<Address> {
    let secure = instance.secure_port != 0;
    let own_port = if secure { instance.secure_port } else { instance.port };
    let port = instance
        .metadata
        .get("management.port")
        .and_then(|port| port.parse().ok())
        .filter(|&port| port != 0);
    let port = port.unwrap_or(own_port);
    Some(Address::new(
        &instance.host,
        port.try_into().ok()?,
        secure && (port == own_port || port != instance.port),
    ))
}
