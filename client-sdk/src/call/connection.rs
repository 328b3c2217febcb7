//! The bottom of the stack. It sends each attempt on a connection from its instance's pool, keeps a service within its
//! share of the process's connections, and sends again when a server has closed an idle connection.

use std::{sync::Arc, time::Duration};

use futures_util::TryFutureExt;
use http::{Response, header::UPGRADE};
use hyper::body::Incoming;
use muster_net::{
    Alpn, Share, SharePermit,
    client::{self, SendError, SendOptions, Timeouts},
};
use tokio::time::{Instant, sleep};

use super::{
    Caller, ErrorKind, Head, History, Playback, Protocol, RequestBody, ResponseBody,
    identity::ServiceDialer, leave_time_for, liveness::Liveness, plan::Plan, stack::Reply,
    status::CallStatus,
};
use crate::{
    balance::{Balancer, Candidate, Choice},
    context::Deadline,
};

type Pool = client::Pool<Playback>;
type Connection = client::Connection<Playback>;

/// How often a call that waits for a connection looks again.
const WAIT_STEP: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(super) struct Connections {
    pub(super) dialer: ServiceDialer,
    pub(super) balancer: Balancer,
    /// The service's share of the process's HTTP/1.1 connections.
    pub(super) share: Share,
    /// A bulkhead bounds the calls, so those that have a deadline may wait for a connection.
    pub(super) may_wait: bool,
}

/// What a client keeps for one instance. Its connections close when the instance leaves the balancer.
pub(super) struct Endpoint {
    /// `None` if the host cannot be written in a request.
    pool: Option<Pool>,
    pub(super) liveness: Liveness,
}

/// One attempt, as its connection sees it.
pub(super) struct Exchange<'a> {
    pub(super) plan: &'a Plan,
    pub(super) caller: &'a Caller,
    pub(super) tried: &'a [Candidate],
    pub(super) candidate: &'a Candidate,
    pub(super) choice: &'a mut Choice,
    pub(super) deadline: Option<Deadline>,
    pub(super) now: Instant,
    /// Whether another attempt could follow this one even after it was sent.
    pub(super) repeatable: bool,
    /// Whether the instance may have received the request. It is right even if the attempt is cancelled.
    pub(super) sent: bool,
    /// Whether the attempt is waiting for the user's layers, and not for the instance.
    pub(super) in_layers: bool,
}

impl Connections {
    pub(super) async fn send(
        &self,
        exchange: &mut Exchange<'_>,
        head: &Head,
        body: &RequestBody,
    ) -> Reply {
        let (plan, repeatable, sent_before) = (exchange.plan, exchange.repeatable, exchange.sent);
        let pool = self.pool_of(exchange.candidate);
        let pool = pool.ok_or_else(|| ErrorKind::Unreachable("not a valid host name".into()))?;
        let alpn = match plan.protocol {
            Protocol::Http if head.headers.contains_key(UPGRADE) => Alpn::Http1,
            Protocol::Http if !plan.policy.http2 => Alpn::Either,
            _ => Alpn::Http2,
        };
        let options = || SendOptions {
            is_grpc: plan.protocol == Protocol::Grpc,
            is_idempotent: plan.idempotent || plan.reconnects,
            // A request that can be repeated is spared the system call.
            checks_for_close: !repeatable && !plan.reconnects,
            attempt_timeout: plan.policy.attempt_timeout,
        };
        let mut may_reuse = true;
        loop {
            let idle = may_reuse
                .then(|| pool.reuse(alpn, exchange.now, plan.policy.idle_timeout))
                .flatten();
            let (mut connection, reused) = match idle {
                Some(connection) => (connection, true),
                // Boxed, so that the calls that need no handshake carry no room for one.
                None => match Box::pin(self.connect(pool, alpn, exchange)).await {
                    Err(ErrorKind::TooManyConnections)
                        if self.may_wait && exchange.deadline.is_some() =>
                    {
                        Box::pin(sleep(WAIT_STEP)).await;
                        exchange.now = Instant::now();
                        continue;
                    }
                    connected => (connected?, false),
                },
            };
            exchange.sent = true;
            let sent = pool.send(&mut connection, head.request(body.play()), options()).await;
            match (sent, connection) {
                (Ok(response), connection) => {
                    return Ok(self.respond(response, connection, exchange));
                }
                (Err(SendError::Broken(_)), Connection::Http1(_))
                    if reused && plan.reconnects && body.rewind() =>
                {
                    may_reuse = false;
                }
                (Err(SendError::Broken(error)), _) => {
                    let own = body.take_error().map(ErrorKind::InvalidRequest);
                    return Err(own.unwrap_or(ErrorKind::Interrupted(error.into())));
                }
                (Err(SendError::Unsent(error)), connection) => {
                    exchange.sent = sent_before;
                    match connection {
                        // Servers close idle connections as a matter of course.
                        Connection::Http1(_) if reused && body.rewind() => {}
                        Connection::Http1(_) if !reused => {
                            return Err(ErrorKind::Unreachable(error.into()));
                        }
                        _ => return Err(ErrorKind::Declined(error.into())),
                    }
                }
            }
        }
    }

    fn respond(
        &self,
        response: Response<Incoming>,
        connection: Connection,
        exchange: &Exchange<'_>,
    ) -> Response<ResponseBody> {
        let status = CallStatus::of_head(exchange.plan.protocol, &response);
        let (instance, caller) = (exchange.choice.instance().clone(), exchange.caller.clone());
        let history = History::new(self.balancer.service());
        let mut response =
            response.map(|it| ResponseBody::new(it, status, instance, history, caller));
        if let Connection::Http1(pooled) = connection {
            response.body_mut().0.guards.connection = Some(pooled);
        }
        response
    }

    /// Room for one more HTTP/1.1 connection. If the service has its share, an idle connection makes way.
    fn permit(&self) -> Result<Arc<SharePermit>, ErrorKind> {
        let of_idle = || self.balancer.find_map(|candidate| self.pool_of(candidate)?.close_idle());
        self.share.try_acquire().map(Arc::new).or_else(of_idle).ok_or(ErrorKind::TooManyConnections)
    }

    async fn connect(
        &self,
        pool: &Pool,
        alpn: Alpn,
        exchange: &mut Exchange<'_>,
    ) -> Result<Connection, ErrorKind> {
        let policy = &*exchange.plan.policy;
        // HTTP/2 needs only one connection to each instance.
        let permit = (alpn != Alpn::Http2).then(|| self.permit()).transpose()?;
        let timeouts = Timeouts {
            connect: policy.connect_timeout,
            idle: policy.idle_timeout,
            keep_alive: policy.keep_alive,
        };
        let dialer = self.dialer.get();
        let connect = pool.connect(&dialer, alpn, permit, timeouts);
        let connect = connect.map_err(|error| ErrorKind::of_dial(&error, policy.connect_timeout));
        let mut tried = exchange.tried.to_vec();
        tried.push(exchange.candidate.clone());
        let another = self.balancer.has_other(&tried);
        let connection = leave_time_for(another, exchange.deadline, connect).await?;
        exchange.choice.connected();
        Ok(connection)
    }

    fn pool_of<'a>(&self, candidate: &'a Candidate) -> Option<&'a Pool> {
        let endpoint = candidate.attachment(|| Endpoint {
            pool: Pool::new(&candidate.instance().address),
            liveness: Liveness::new(self.dialer.get()),
        });
        endpoint.pool.as_ref()
    }
}
