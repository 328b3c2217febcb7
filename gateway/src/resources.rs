//! What outlives a table: clients with their connections, rate limiters with their counts, and the SDK's handle.
//!
//! Reading a table has no side effects, since it may be rejected. It only describes what it needs, in [`Slot`]s, and
//! equal descriptions get one thing, whether they are in one table or in the next.

use std::{
    collections::HashMap,
    hash::{Hash, RandomState},
    sync::{Arc, OnceLock, Weak},
};

use muster_net::{ClientTls, ServerUrl, Servers, Shares, open_file_limit};
use muster_sdk::{
    Muster,
    config::{Config, ConfigFile, ConfigServer},
    rate_limit::RateLimiter,
};
use muster_server_kit::{OwnSettings, Server};
use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio_util::sync::CancellationToken;

use crate::{
    GatewaySettings, Settings, client::Client, filter::Allowance, proxy::ClientPlan,
    services::Services,
};

pub(crate) struct Resources {
    pub(crate) muster: Muster,
    pub(crate) tls: ClientTls,
    pub(crate) services: Services,
    pub(crate) clients: Shelf<ClientPlan, Client>,
    /// As many slots as the listener has connections, for the requests that wait for a backend's answer.
    pub(crate) waiting: Shares,
    pub(crate) limiters: Shelf<Allowance, RateLimiter<u64>>,
    /// Turns a limiter's keys into numbers, so that a long header takes no room.
    pub(crate) hasher: RandomState,
    pub(crate) requests: Family<[(&'static str, String); 2], Counter>,
    /// Ends the WebSockets, which their connections' tasks no longer own.
    pub(crate) closed: CancellationToken,
}

impl Resources {
    pub(crate) async fn new(settings: &Settings, server: &mut Server) -> anyhow::Result<Self> {
        let Settings { server: common, own } = settings;
        let name = common.name.as_deref().unwrap_or(GatewaySettings::NAME);
        let dialer = server.dialer().clone();
        let signed = |urls: &[ServerUrl]| -> Vec<_> {
            urls.iter().map(|url| url.clone().or_credentials(server.credentials())).collect()
        };

        let mut config = Config::builder();
        if let Some(spring) = &common.spring {
            config = config.source(spring.source(dialer.clone()));
        }
        if let Some(file) = &own.routes {
            config = config.source(ConfigFile::new(file).profiles(&own.profiles));
        }
        if let Some(servers) = Servers::new(signed(&own.config_server), &dialer) {
            config = config.source(ConfigServer::new(name, servers).profiles(&own.profiles));
        }
        let config = config.environment().load().await?;

        let is_assumed = common.registry.iter().all(ServerUrl::is_assumed);
        let prefers_discovery = is_assumed && !own.discovery.is_empty();
        let nodes = signed(if prefers_discovery { &own.discovery } else { &common.registry });
        let registry = Servers::new(nodes.clone(), &dialer);
        let muster = Muster::builder(name).config(config).dialer(dialer);
        let muster = match registry {
            Some(_) => muster.registry_urls(nodes),
            None => muster.without_discovery(),
        };
        let (services, following) = Services::new(name, registry, server.health().clone());
        server.spawn(following);
        Ok(Self {
            muster: muster.connect().await?,
            tls: common.client_tls.load()?,
            services,
            clients: Shelf(Mutex::default()),
            waiting: Shares::new(common.limits.max_connections.min(open_file_limit() / 2)),
            limiters: Shelf(Mutex::default()),
            hasher: RandomState::new(),
            requests: Family::default(),
            closed: CancellationToken::new(),
        })
    }

    /// Forgets what no table uses any more.
    pub(crate) fn tidy(&self) {
        self.clients.tidy();
        self.limiters.tidy();
    }

    pub(crate) async fn close(&self) {
        self.closed.cancel();
        self.muster.close().await;
    }
}

/// One thing for each description, for as long as a [`Slot`] holds it.
pub(crate) struct Shelf<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K: Clone + Eq + Hash, V> Shelf<K, V> {
    pub(crate) fn share(&self, key: &K, make: impl FnOnce(&K) -> V) -> Arc<V> {
        let mut shelf = self.0.lock();
        shelf.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let made = Arc::new(make(key));
            shelf.insert(key.clone(), Arc::downgrade(&made));
            made
        })
    }

    fn tidy(&self) {
        self.0.lock().retain(|_, value| value.strong_count() > 0);
    }
}

/// A description, and once it has been asked for, the thing described.
pub(crate) struct Slot<K, V> {
    pub(crate) key: K,
    value: OnceLock<Arc<V>>,
}

impl<K: Clone + Eq + Hash, V> Slot<K, V> {
    pub(crate) fn new(key: K) -> Self {
        Self { key, value: OnceLock::new() }
    }

    pub(crate) fn get(&self, shelf: &Shelf<K, V>, make: impl FnOnce(&K) -> V) -> &V {
        self.value.get_or_init(|| shelf.share(&self.key, make))
    }
}
