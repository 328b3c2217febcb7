//! Chooses each service's discovery by the application's configuration.

use std::{collections::HashMap, sync::Arc};

use futures_util::future::join_all;
use muster_proto::ServiceName;
use parking_lot::Mutex;
use serde::de::IgnoredAny;

use super::{Discovery, Problem, Roster, Target};
use crate::config::{Config, ConfigError, Live};

/// The application's own discovery, and those that `muster.client.NAME.discovery` names.
pub(crate) struct Mixed {
    pub(crate) own: Arc<dyn Discovery>,
    config: Config,
    /// Whether any key is under `muster.client`. Few applications have one, and a search would be most of a lookup's cost.
    has_client_keys: Live<bool>,
    others: Mutex<HashMap<Target, Arc<dyn Discovery>>>,
    #[cfg(feature = "kubernetes")]
    cluster: super::kubernetes::Cluster,
}

impl Mixed {
    pub(crate) fn new(own: Arc<dyn Discovery>, config: Config) -> Self {
        Self {
            own,
            has_client_keys: config.derive_or(true, |keys| {
                Ok(matches!(keys.get::<IgnoredAny>("muster.client"), Ok(Some(_))))
            }),
            config,
            others: Mutex::default(),
            #[cfg(feature = "kubernetes")]
            cluster: Default::default(),
        }
    }

    /// The roster that the configuration chooses now.
    pub(crate) fn roster(&self, service: &str) -> Roster {
        let name = ServiceName::new(service);
        match self.target(service) {
            Ok(Target::Registry) => self.own.roster(&name),
            Ok(target) => {
                let mut others = self.others.lock();
                others.entry(target).or_insert_with_key(|target| self.start(target)).roster(&name)
            }
            // The registry may list another service of the same name, so it is no default to fall back on.
            Err(error) => Roster::unknown(Problem::Failed(error.to_string())),
        }
    }

    fn target(&self, service: &str) -> Result<Target, ConfigError> {
        if *self.has_client_keys.get() {
            // Spring's users put a key that holds dots in brackets.
            let bracketed = service.contains('.').then(|| format!("[{service}]"));
            for section in bracketed.as_deref().into_iter().chain([service, "default"]) {
                if let Some(target) =
                    self.config.get(&format!("muster.client.{section}.discovery"))?
                {
                    return Ok(target);
                }
            }
        }
        Ok(Target::Registry)
    }

    fn start(&self, target: &Target) -> Arc<dyn Discovery> {
        match target {
            #[cfg(feature = "dns")]
            Target::Dns(target) => Arc::new(super::dns::Dns::new(target.clone())),
            #[cfg(feature = "kubernetes")]
            Target::Kubernetes(target) => {
                Arc::new(super::kubernetes::Kubernetes::new(target.clone(), self.cluster.clone()))
            }
            // A target whose feature is off is refused when it is read.
            _ => self.own.clone(),
        }
    }

    pub(crate) async fn close(&self) {
        let others: Vec<_> = self.others.lock().values().cloned().collect();
        join_all(others.iter().chain([&self.own]).map(|discovery| discovery.close())).await;
    }
}
