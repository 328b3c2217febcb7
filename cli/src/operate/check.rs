//! Asks a program whether it is well: over HTTP, by gRPC's health service, or by opening a connection.

use muster_net::{Address, Dialer, Link, ServerUrl};
use muster_sdk::http::Method;
use tokio::{net::TcpStream, time::timeout};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use url::{Position, Url};

use super::{
    failure::{Exit, Failure},
    remote::Remote,
};

pub(super) struct Check {
    /// With only the credentials that the health URL itself has.
    server: ServerUrl,
    kind: Kind,
}

enum Kind {
    Http {
        path: String,
    },
    /// An empty name asks about the whole server.
    Grpc {
        service: String,
    },
    Tcp,
}

impl Check {
    pub(super) fn parse(text: &str) -> Result<Self, Failure> {
        let invalid = |reason: &str| {
            Exit::Usage.because(format!("the health URL: {reason}")).hint(
                "Write it like http://localhost:8080/health, grpc://localhost:8080 or tcp://localhost:8080.",
            )
        };
        let url = Url::parse(text).map_err(|error| invalid(&error.to_string()))?;
        let http = || Kind::Http { path: url[Position::BeforePath..Position::AfterQuery].into() };
        let grpc = || Kind::Grpc { service: url.path().trim_matches('/').into() };
        let (scheme, kind) = match url.scheme() {
            scheme @ ("http" | "https") => (scheme, http()),
            "grpc" => ("http", grpc()),
            "grpcs" => ("https", grpc()),
            "tcp" => ("http", Kind::Tcp),
            _ => {
                return Err(invalid(
                    "it must start with http://, https://, grpc://, grpcs:// or tcp://",
                ));
            }
        };
        if url.port_or_known_default().is_none() {
            return Err(invalid("it needs a port"));
        }
        let server = format!("{scheme}://{}", url.authority()).parse::<ServerUrl>();
        Ok(Self { server: server.map_err(|error| invalid(&error.to_string()))?, kind })
    }

    pub(super) fn address(&self) -> &Address {
        self.server.address()
    }

    /// One try, on a connection of its own, with the TLS settings and the time limit of `remote`.
    pub(super) async fn passes(&self, remote: &Remote) -> Result<(), String> {
        let late = format!("no answer in {:?}", remote.timeout);
        timeout(remote.timeout, self.ask(remote)).await.unwrap_or(Err(late))
    }

    async fn ask(&self, remote: &Remote) -> Result<(), String> {
        match &self.kind {
            Kind::Http { path } => {
                let response = remote.request(&self.server, Method::GET, path.clone()).send().await;
                let status = response.map_err(|error| error.kind().to_string())?.status();
                status.is_success().then_some(()).ok_or_else(|| format!("it answered {status}"))
            }
            Kind::Grpc { service } => {
                let link = Link::new(self.server.clone(), Dialer::new(remote.tls.clone()));
                let request = HealthCheckRequest { service: service.clone() };
                let reply = HealthClient::new(link).check(request).await;
                match reply
                    .map_err(|it| format!("{}: {}", it.code(), it.message()))?
                    .get_ref()
                    .status()
                {
                    ServingStatus::Serving => Ok(()),
                    other => Err(format!("it answered {}", other.as_str_name())),
                }
            }
            Kind::Tcp => {
                let connected = TcpStream::connect((self.address().host(), self.address().port()));
                connected.await.map(drop).map_err(|error| error.to_string())
            }
        }
    }
}
