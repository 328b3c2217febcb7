//! Finds the config server in a registry, as `spring.cloud.config.discovery.*` asks. It uses the Eureka API, since
//! neither server may have been replaced yet.

use std::collections::{BTreeMap, HashSet};

use muster_net::{Address, Credentials, Dialer, Link, ServerUrl};
use muster_proto::registry::{GetServiceRequest, registry_client::RegistryClient};
use serde::Deserialize;
use tokio::time::timeout;

use super::request::{RequestError, TIMEOUT, get_json, segment};

/// Each instance that hangs costs a timeout.
const MAX_INSTANCES: usize = 5;

/// Where to look for the config server, and what to show it.
pub(super) struct Discovery {
    pub(super) registries: Vec<ServerUrl>,
    pub(super) service: String,
    pub(super) credentials: Option<Credentials>,
}

/// A config server to ask.
pub(super) struct Found {
    pub(super) url: ServerUrl,
    /// There are credentials for it, and it is not shown them.
    pub(super) withheld: bool,
}

#[derive(Deserialize)]
struct Answer {
    application: Application,
}

#[derive(Deserialize)]
struct Application {
    instance: Vec<Instance>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Instance {
    host_name: String,
    status: String,
    port: Port,
    secure_port: Option<Port>,
    #[serde(default)]
    metadata: BTreeMap<String, serde_json::Value>,
}

#[derive(Deserialize)]
struct Port {
    #[serde(rename = "$")]
    number: u16,
    #[serde(rename = "@enabled")]
    enabled: String,
}

impl Discovery {
    /// The URL at which `registry` lists the service.
    fn path(&self, registry: &ServerUrl) -> String {
        let base = if registry.path().is_empty() { "/eureka" } else { "" };
        format!("{base}/apps/{}", segment(&self.service.to_uppercase()))
    }

    /// The instances that are up, by the first registry that has any. Otherwise, each URL and why it failed.
    pub(super) async fn find(
        &self,
        dialer: &Dialer,
    ) -> Result<Vec<Found>, Vec<(String, RequestError)>> {
        let mut failures = Vec::new();
        for registry in &self.registries {
            match self.ask(registry, dialer).await {
                Ok(found) => return Ok(found),
                Err(error) => failures.push((format!("{registry}{}", self.path(registry)), error)),
            }
        }
        Err(failures)
    }

    async fn ask(&self, registry: &ServerUrl, dialer: &Dialer) -> Result<Vec<Found>, RequestError> {
        let answer: Answer = get_json(registry, &self.path(registry), dialer).await?;
        let trusted = match self.credentials {
            Some(_) => self.trusted(registry, dialer).await.unwrap_or_default(),
            None => HashSet::new(),
        };
        let up = answer.application.instance.iter().filter(|instance| instance.status == "UP");
        let found = up.filter_map(Instance::url).map(|url| {
            let address = url.address();
            let is_trusted =
                trusted.contains(&(address.host().to_lowercase(), address.port().into()));
            let url = url.listed_by(registry, is_trusted, self.credentials.as_ref());
            Found { withheld: self.credentials.is_some() && url.credentials().is_none(), url }
        });
        let mut found: Vec<_> = found.collect();
        found.sort_by_key(|it| it.withheld);
        found.truncate(MAX_INSTANCES);
        if found.is_empty() { Err(RequestError::NoInstance) } else { Ok(found) }
    }

    /// The hosts and ports that no caller without credentials can have put there. Only Muster's registry can say.
    async fn trusted(
        &self,
        registry: &ServerUrl,
        dialer: &Dialer,
    ) -> Option<HashSet<(String, u32)>> {
        let mut client = RegistryClient::new(Link::new(registry.clone(), dialer.clone()));
        let request = GetServiceRequest { service: self.service.clone(), ..Default::default() };
        let listings =
            timeout(TIMEOUT, client.get_service(request)).await.ok()?.ok()?.into_inner().listings;
        let instances = listings
            .into_iter()
            .filter(|it| it.restricted || it.vouched)
            .filter_map(|it| it.instance);
        Some(
            instances
                .flat_map(|it| [it.port, it.secure_port].map(|port| (it.host.to_lowercase(), port)))
                .collect(),
        )
    }
}

impl Instance {
    /// With the credentials that the instance itself publishes, which it is no risk to send back to it.
    fn url(&self) -> Option<ServerUrl> {
        let secure_port = self.secure_port.as_ref().filter(|port| port.enabled == "true");
        let port = secure_port.unwrap_or(&self.port).number;
        let address = Address::new(&self.host_name, port, secure_port.is_some());
        let metadata = |key: &str| self.metadata.get(key)?.as_str();
        let path = metadata("configPath").unwrap_or_default().trim_start_matches('/');
        let url: ServerUrl = format!("{}://{address}/{path}", address.scheme()).parse().ok()?;
        let published = metadata("password")
            .map(|it| Credentials::basic(metadata("user").unwrap_or("user"), it));
        (*url.address() == address).then(|| url.or_credentials(published.as_ref()))
    }
}
