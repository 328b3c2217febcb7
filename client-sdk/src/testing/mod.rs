//! A fleet in memory, for testing services with no servers.
//!
//! Calls go through the real stack, and real HTTP, over pipes. So a test can pause the clock.
//!
//! ```
//! use axum::{Router, routing::get};
//! use muster_sdk::testing::Fleet;
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
//! let fleet = Fleet::new();
//! fleet.set_config("orders", "limits.max-items: 5").await?;
//! let stock = fleet.http("stock", Router::new().route("/count", get(async || "7")));
//!
//! let muster = fleet.join("orders").await?;
//! assert_eq!(muster.config().get("limits.max-items")?, Some(5));
//! let client = muster.http("stock").client();
//! assert_eq!(client.get("/count").send().await?.text().await?, "7");
//!
//! stock.stop().await;
//! assert!(client.get("/count").send().await.is_err());
//! # Ok(()) }
//! ```

mod bus;
mod directory;

use std::{collections::HashMap, sync::Arc};

use axum::Router;
use muster_net::{Address, Dialer, Listener, MemoryNetwork};
use parking_lot::Mutex;
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use self::directory::Directory;
use crate::{
    ConnectError, Muster, MusterBuilder,
    config::{ConfigError, MemorySource},
    discovery::{Instance, Update},
    events::ConfigChanged,
    server::{GrpcService, Port, Server},
};

/// A registry with its events, a configuration server and a network, all in memory. Dropping its last clone stops its services.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    environment: Arc<Environment>,
    services: Arc<Mutex<JoinSet<()>>>,
}

#[derive(Debug, Default)]
struct Environment {
    network: MemoryNetwork,
    directory: Arc<Directory>,
    configs: Mutex<HashMap<String, MemorySource>>,
    last_port: Mutex<u16>,
}

impl Fleet {
    /// An empty fleet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces an application's configuration with this YAML. It returns once the application has applied it, or with
    /// the reason why it was rejected.
    pub async fn set_config(&self, application: &str, yaml: &str) -> Result<(), ConfigError> {
        self.environment.config_source(application).set(yaml).await?;
        let change = ConfigChanged {
            application: application.to_owned(),
            profiles: vec!["default".into()],
            label: None,
            version: String::new(),
        };
        self.environment.directory.inboxes.announce(change.into_event());
        Ok(())
    }

    /// Connects the application called `name` to this fleet.
    pub async fn join(&self, name: &str) -> Result<Muster, ConnectError> {
        self.join_as(Muster::builder(name)).await
    }

    /// Like [`join`](Self::join), for an application with a zone, a version or other settings.
    pub async fn join_as(&self, application: MusterBuilder) -> Result<Muster, ConnectError> {
        self.environment.join(application).await
    }

    /// What [`Muster::server`] gives, on this fleet's network. Run it to test a service through its own API.
    pub fn server(&self, muster: &Muster) -> Server {
        let (listener, address) = self.environment.listen();
        Server::new(muster.clone(), Port::Memory(listener, address))
    }

    /// Starts one instance of a gRPC service. It can be called at once.
    pub fn grpc(&self, name: &str, service: impl GrpcService) -> Running {
        self.start(name, |server| server.grpc(service))
    }

    /// Starts one instance of an HTTP service. It can be called at once.
    pub fn http(&self, name: &str, routes: Router) -> Running {
        self.start(name, |server| server.http(routes))
    }

    fn start(
        &self,
        name: &str,
        add_routes: impl FnOnce(Server) -> Server + Send + 'static,
    ) -> Running {
        let (listener, address) = self.environment.listen();
        let instance = Instance::at(address.clone());
        let application = Muster::builder(name).instance_id(&instance.id);
        // Listed now and not by the task, since the next line of the test may call it.
        let listing = Update { listed: vec![instance], ..Update::default() };
        drop(self.environment.directory.service(name).apply(listing));

        let (environment, stop, stopped) =
            (self.environment.clone(), CancellationToken::new(), CancellationToken::new());
        let (signal, on_exit) = (stop.clone().cancelled_owned(), stopped.clone().drop_guard());
        let served_at = address.clone();
        let task = self.services.lock().spawn(async move {
            let _on_exit = on_exit;
            let muster = environment
                .join(application)
                .await
                .expect("the service's configuration should load");
            let server = add_routes(Server::new(muster, Port::Memory(listener, served_at)));
            server.run(signal).await.expect("the service should start");
        });
        Running { address, stop, stopped, task }
    }
}

impl Environment {
    fn config_source(&self, application: &str) -> MemorySource {
        self.configs.lock().entry(application.to_owned()).or_default().clone()
    }

    async fn join(&self, application: MusterBuilder) -> Result<Muster, ConnectError> {
        let source = self.config_source(&application.name);
        application
            .discovery_and_bus(self.directory.clone(), Some(self.directory.clone()))
            .dialer(Dialer::in_memory(self.network.clone()))
            .without_config_server()
            .config_source(source)
            .connect()
            .await
    }

    fn listen(&self) -> (Listener, Address) {
        let mut last_port = self.last_port.lock();
        *last_port += 1;
        let address = Address::new("localhost", *last_port, false);
        (Listener::memory(self.network.listen(address.clone())), address)
    }
}

/// An instance that a [`Fleet`] runs. Dropping this leaves it running.
#[derive(Debug)]
pub struct Running {
    address: Address,
    stop: CancellationToken,
    stopped: CancellationToken,
    task: AbortHandle,
}

impl Running {
    /// Its address, which is also its id.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Drains it and stops it, as SIGTERM would.
    pub async fn stop(self) {
        self.stop.cancel();
        self.stopped.cancelled().await;
    }

    /// Breaks its connections and the calls on them, as a crash would.
    pub async fn kill(self) {
        self.task.abort();
        self.stopped.cancelled().await;
    }
}
