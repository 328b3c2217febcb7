//! The bottom of the stack. It sends each attempt on a connection from its instance's pool, keeps a service within its
//! share of the process's connections, and sends again when a server has closed an idle connection.

use std::{sync::Arc, time::Duration};

use futures_util::TryFutureExt;
use http::{Request, Response, header::UPGRADE};
use hyper::body::Incoming;
pub(super) use muster_net::client::expects_continue;
use muster_net::{
    Alpn, Dialer, Share, SharePermit,
    client::{self, PooledConnection, SendError, SendOptions, Timeouts},
};
use tokio::time::{Instant, sleep};

use super::{
    ErrorKind, Limit, Protocol,
    answer::Answer,
    body::Flight,
    layers::{Reply, Step},
    replay::Playback,
    state::Call,
};
use crate::balance::{Balancer, Candidate};

type Pool = client::Pool<Playback>;
type Connection = client::Connection<Playback>;
pub(super) type Lease = PooledConnection<Playback>;

/// How often a call that waits for a connection looks again.
const WAIT_STEP: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(super) struct Connections {
    pub(super) dialer: Dialer,
    pub(super) balancer: Balancer,
    /// The service's share of the process's HTTP/1.1 connections.
    pub(super) share: Share,
    /// A bulkhead bounds the calls, so those that have a deadline may wait for a connection.
    pub(super) may_wait: bool,
}

impl Step for Connections {
    async fn call(&self, call: &mut Call<'_>) -> Reply {
        let candidate = call.chosen().candidate().clone();
        let pool = pool_of(&candidate);
        let pool = pool.ok_or_else(|| ErrorKind::Unreachable("not a valid host name".into()))?;
        let alpn = match call.protocol {
            Protocol::Http if call.headers.contains_key(UPGRADE) => Alpn::Http1,
            Protocol::Http if !call.policy.http2 => Alpn::Either,
            _ => Alpn::Http2,
        };
        let mut may_reuse = true;
        loop {
            let idle =
                may_reuse.then(|| pool.reuse(alpn, call.now, call.policy.idle_timeout)).flatten();
            let (mut connection, reused) = match idle {
                Some(connection) => (connection, true),
                // Boxed, so that the calls that need no handshake carry no room for one.
                None => match Box::pin(self.connect(pool, alpn, call)).await {
                    Err(ErrorKind::TooManyConnections)
                        if self.may_wait && call.deadline.is_some() =>
                    {
                        Box::pin(sleep(WAIT_STEP)).await;
                        call.now = Instant::now();
                        continue;
                    }
                    connected => (connected?, false),
                },
            };
            call.sent = true;
            let sent = pool.send(&mut connection, request(call), options(call)).await;
            match (sent, connection) {
                (Ok(response), connection) => return Ok(respond(response, connection, call)),
                (Err(SendError::Broken(_)), Connection::Http1(_))
                    if reused && call.reconnects && call.body.rewind() =>
                {
                    may_reuse = false;
                }
                (Err(SendError::Broken(error)), _) => {
                    let own = call.body.take_error().map(ErrorKind::InvalidRequest);
                    return Err(own.unwrap_or(ErrorKind::Interrupted(error.into())));
                }
                (Err(SendError::Unsent(error)), connection) => {
                    call.sent = false;
                    match connection {
                        // Servers close idle connections as a matter of course.
                        Connection::Http1(_) if reused && call.body.rewind() => {}
                        Connection::Http1(_) if !reused => {
                            return Err(ErrorKind::Unreachable(error.into()));
                        }
                        _ => return Err(ErrorKind::Declined(error.into())),
                    }
                }
            }
        }
    }
}

impl Connections {
    /// Room for one more HTTP/1.1 connection. If the service has its share, an idle connection makes way.
    fn permit(&self) -> Result<Arc<SharePermit>, ErrorKind> {
        let of_idle = || self.balancer.find_map(|candidate| pool_of(candidate)?.close_idle());
        self.share.try_acquire().map(Arc::new).or_else(of_idle).ok_or(ErrorKind::TooManyConnections)
    }

    async fn connect(
        &self,
        pool: &Pool,
        alpn: Alpn,
        call: &mut Call<'_>,
    ) -> Result<Connection, ErrorKind> {
        let policy = call.policy;
        // HTTP/2 needs only one connection to each instance.
        let permit = (alpn != Alpn::Http2).then(|| self.permit()).transpose()?;
        let timeouts = Timeouts {
            connect: policy.connect_timeout,
            idle: policy.idle_timeout,
            keep_alive: policy.keep_alive,
        };
        let connect = pool.connect(&self.dialer, alpn, permit, timeouts);
        let connect = connect.map_err(|error| ErrorKind::of_dial(&error, policy.connect_timeout));
        let mut tried = call.tried.clone();
        tried.push(call.chosen().candidate().clone());
        let another = self.balancer.has_other(&tried);
        let connection = Limit::leave_time_for(another, call.deadline, connect).await?;
        call.chosen().connected();
        Ok(connection)
    }
}

/// An instance's connections close when it leaves the balancer.
fn pool_of(candidate: &Candidate) -> Option<&Pool> {
    candidate.attachment(|| Pool::new(&candidate.instance().address)).as_ref()
}

fn request(call: &Call<'_>) -> Request<Playback> {
    let mut request = Request::new(call.body.play());
    *request.method_mut() = call.method.clone();
    *request.uri_mut() = call.path.clone().into();
    *request.headers_mut() = call.headers.clone();
    request
}

fn options(call: &Call<'_>) -> SendOptions {
    SendOptions {
        is_grpc: call.protocol == Protocol::Grpc,
        is_idempotent: call.idempotent || call.reconnects,
        // A request that can be repeated is spared the system call.
        checks_for_close: !call.repeatable && !call.reconnects,
        attempt_timeout: call.policy.attempt_timeout,
    }
}

fn respond(
    response: Response<Incoming>,
    connection: Connection,
    call: &mut Call<'_>,
) -> Response<Box<Flight>> {
    let answer = Answer::of_head(call.protocol, &response);
    let mut response = response.map(|body| Flight::new(body, answer, call));
    if let Connection::Http1(lease) = connection {
        response.body_mut().holds.connection = Some(lease);
    }
    response
}

#[cfg(all(test, feature = "server"))]
mod tests {
    use axum::response::IntoResponse;
    use futures_util::{FutureExt, future::join_all};

    use super::*;
    use crate::{Muster, balance::Rule, call::ClientBuilder, discovery::Roster, http::HttpClient};
    use muster_net::{Address, Listener, MemoryNetwork, Shares};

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
