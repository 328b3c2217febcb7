//! What outlives a table of routes: clients with their connections, rate limiters with their counts, and the SDK.
//!
//! Reading a table has no side effects, since it may be rejected. It only describes what it needs, in [`Cached`] values.

use std::{
    any::Any,
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
    sync::{Arc, OnceLock, Weak},
};

use muster_net::{ClientTls, ServerUrl, Servers, Shares, open_file_limit};
use muster_sdk::{
    Muster, MusterBuilder,
    config::{Config, ConfigFile, ConfigServer},
    meter::Meter,
};
use muster_server_kit::{OwnSettings, Server};
use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio_util::sync::CancellationToken;

use crate::{GatewaySettings, Settings, services::Services};

/// What a gateway keeps while its routes are reloaded.
#[expect(missing_debug_implementations, reason = "it would print every client")]
pub struct Resources {
    pub(crate) muster: Muster,
    pub(crate) served: Meter,
    pub(crate) tls: ClientTls,
    pub(crate) services: Services,
    /// The keys and values of the [`Cached`], by the hash of the key.
    cache: Mutex<HashMap<u64, Vec<Weak<dyn Any + Send + Sync>>>>,
    /// As many slots as the listener has connections, for the requests that wait for a backend's answer.
    pub(crate) waiting: Shares,
    /// Turns a limiter's keys into numbers, so that a long header takes no room.
    pub(crate) hasher: RandomState,
    pub(crate) requests: Family<[(&'static str, String); 2], Counter>,
    /// Requests that a rate limit counted in this process, because its Redis was away.
    pub(crate) counted_without_redis: Counter,
    /// Ends the WebSockets, which their connections' tasks no longer own.
    pub(crate) closed: CancellationToken,
}

impl Resources {
    pub(crate) async fn new(settings: &Settings, server: &mut Server) -> anyhow::Result<Self> {
        let Settings { server: common, own } = settings;
        let name = common.name.as_deref().unwrap_or(GatewaySettings::NAME);
        let (dialer, credentials) = (server.dialer().clone(), server.credentials().cloned());
        let with_credentials = |urls: &[ServerUrl]| -> Vec<_> {
            urls.iter().map(|url| url.clone().or_credentials(credentials.as_ref())).collect()
        };

        // The server registers through a handle of its own. Others must know this one by the same id.
        let id = server.muster().map(|listed| listed.instance_id_at(server.url().address()));

        let mut config = Config::builder();
        if let Some(spring) = &common.spring {
            config = config.source(spring.source(dialer.clone()));
        }
        if let Some(file) = &own.routes {
            config = config.source(ConfigFile::new(file).profiles(&own.profiles));
        }
        if let Some(servers) = Servers::new(with_credentials(&own.config_server), &dialer) {
            let source = ConfigServer::new(name, servers).profiles(&own.profiles);
            config = config.source(id.iter().fold(source, ConfigServer::instance_id));
        }
        let config = config.environment().load().await?;

        let is_assumed = common.registry.iter().all(ServerUrl::is_assumed);
        let prefers_discovery = is_assumed && !own.discovery.is_empty();
        let nodes =
            with_credentials(if prefers_discovery { &own.discovery } else { &common.registry });
        let registry = Servers::new(nodes.clone(), &dialer);
        let muster = Muster::builder(name).config(config).dialer(dialer);
        let muster = id.iter().fold(muster, MusterBuilder::instance_id);
        let muster = match registry {
            Some(_) => muster.registry_urls(nodes),
            None => muster.without_discovery(),
        };
        let (services, following) = Services::new(name, registry, server.health().clone());
        server.spawn(following);
        let counted_without_redis = Counter::default();
        server.metrics().register(
            "muster_gateway_counted_without_redis",
            "Requests that a rate limit counted in this process, because its Redis was away",
            counted_without_redis.clone(),
        );
        let muster = muster.connect().await?;
        Ok(Self {
            served: muster.served(),
            muster,
            tls: common.client_tls.load()?,
            services,
            cache: Mutex::default(),
            waiting: Shares::new(common.limits.max_connections.min(open_file_limit() / 2)),
            hasher: RandomState::new(),
            requests: Family::default(),
            counted_without_redis,
            closed: CancellationToken::new(),
        })
    }

    /// The SDK's handle, for calling services, with the gateway's registry and configuration.
    pub fn muster(&self) -> &Muster {
        &self.muster
    }

    /// Forgets what no table uses any more.
    pub(crate) fn tidy(&self) {
        self.cache.lock().retain(|_, entries| {
            entries.retain(|entry| entry.strong_count() > 0);
            !entries.is_empty()
        });
    }

    pub(crate) async fn close(&self) {
        self.closed.cancel();
        self.muster.close().await;
    }
}

/// A value that is made on first use. All with an equal key and the same types share one, in one table of routes or in
/// the next, so a reload keeps it. It is dropped when no table has its key.
#[derive(Debug)]
pub struct Cached<K, V> {
    pub(crate) key: K,
    entry: OnceLock<Arc<(K, V)>>,
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static, V: Send + Sync + 'static> Cached<K, V> {
    /// Makes nothing yet.
    pub fn new(key: K) -> Self {
        Self { key, entry: OnceLock::new() }
    }

    /// The value. `make` runs under a lock, so it must not get another `Cached`.
    pub fn get(&self, resources: &Resources, make: impl FnOnce(&K) -> V) -> &V {
        let (_, value) = &**self.entry.get_or_init(|| {
            let mut cache = resources.cache.lock();
            let entries = cache.entry(resources.hasher.hash_one(&self.key)).or_default();
            let alive = entries.iter().filter_map(Weak::upgrade);
            let found =
                alive.filter_map(|it| it.downcast::<(K, V)>().ok()).find(|it| it.0 == self.key);
            found.unwrap_or_else(|| {
                let made = Arc::new((self.key.clone(), make(&self.key)));
                entries.push(Arc::<(K, V)>::downgrade(&made));
                made
            })
        });
        value
    }
}
