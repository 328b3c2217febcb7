//! The clients that a [`Muster`] starts. Each finds its service through the application's discovery, follows its
//! configuration, and shares its breakers and bulkheads.

use super::Muster;
use crate::{
    balance::Balancer,
    breaker::Breaker,
    bulkhead::Bulkhead,
    call::{Application, ClientBuilder},
    grpc::Channel,
    http::HttpClient,
    meter::Meter,
    metrics::CallMetrics,
    tcp::TcpClient,
};

impl Muster {
    /// Starts a gRPC channel to `service`, which follows the registry and this application's configuration.
    pub fn grpc(&self, service: &str) -> ClientBuilder<Channel> {
        self.client(service)
    }

    /// Starts an HTTP client of `service`, which follows the registry and this application's configuration.
    pub fn http(&self, service: &str) -> ClientBuilder<HttpClient> {
        self.client(service)
    }

    /// Starts a client that opens plain connections to `service`, following the registry and this application's
    /// configuration.
    pub fn tcp(&self, service: &str) -> ClientBuilder<TcpClient> {
        self.client(service)
    }

    fn client<C>(&self, service: &str) -> ClientBuilder<C> {
        let (discovery, name) = (self.0.discovery.clone(), service.to_owned());
        ClientBuilder::alone(service, self.discover(service))
            .balance(|balancer| balancer.found_by(move || discovery.roster(&name)))
            .config(self.config())
            .balance(|balancer| balancer.zone(self.zone()))
            .within(self.clone(), self.dialer().clone())
    }
}

impl Application for Muster {
    fn breaker(&self, name: &str) -> Breaker {
        Muster::breaker(self, name)
    }

    fn bulkhead(&self, name: &str) -> Bulkhead {
        Muster::bulkhead(self, name)
    }

    fn metrics(&self) -> CallMetrics {
        self.call_metrics()
    }

    fn meter(&self, service: &str) -> Meter {
        Muster::meter(self, &format!("lb://{service}"), Some(service))
    }

    fn report_on(&self, balancer: &Balancer) {
        self.reporter().add_balancer(balancer);
    }
}

#[cfg(all(test, feature = "server"))]
mod tests {
    use std::time::Duration;

    use axum::response::IntoResponse;
    use futures_util::{FutureExt, future::join_all};
    use muster_net::{Address, Dialer, Listener, MemoryNetwork, Shares};
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::{balance::Rule, call::ErrorKind, discovery::Roster};

    const SECOND: Duration = Duration::from_secs(1);

    /// A client of two instances that take a second to answer, with a share of two connections. A call with a key goes
    /// to the second instance.
    async fn crowded() -> ClientBuilder<HttpClient> {
        let network = MemoryNetwork::default();
        let addresses = [1, 2].map(|port| Address::new("stock", port, false));
        for address in addresses.clone() {
            let answer = |_, _| sleep(SECOND).map(IntoResponse::into_response);
            let listener = Listener::memory(network.listen(address));
            tokio::spawn(listener.serve(answer, std::future::pending()));
        }
        let roster = Roster::fixed(addresses);
        let muster = Muster::builder("orders").discovery(move |_: &str| roster.clone());
        let muster = muster.dialer(Dialer::in_memory(network)).without_config_server();
        let builder = muster.connect().await.unwrap().http("stock");
        builder
            .balance(|it| it.rule(Rule::custom(|_, key| usize::from(key.is_some()))))
            .set(|policy| policy.connections = Shares::new(4))
    }

    #[tokio::test(start_paused = true)]
    async fn calls_beyond_the_share_wait_their_turn_and_idle_connections_make_way() {
        let (client, began) = (crowded().await.client(), Instant::now());
        let responses = join_all((0..6).map(|_| client.get("/").send())).await;
        assert!(responses.iter().all(Result::is_ok));
        assert_eq!(began.elapsed().as_secs(), 3);
        let response = client.get("/").hash_key("second").send().await.unwrap();
        assert_eq!((response.instance().address.port(), began.elapsed().as_secs()), (2, 4));
    }

    #[tokio::test(start_paused = true)]
    async fn without_a_bulkhead_they_are_refused_and_no_instance_is_blamed() {
        let client = crowded().await.bulkhead(None).client();
        let responses = join_all((0..12).map(|_| client.get("/").send())).await;
        let errors: Vec<_> = responses.into_iter().filter_map(Result::err).collect();
        assert_eq!(errors.len(), 10);
        assert!(errors.iter().all(|error| matches!(error.kind(), ErrorKind::TooManyConnections)));
        assert!(client.balancer().skipped().is_empty());
    }
}
