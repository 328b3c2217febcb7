//! One server's connection.
//!
//! `WAIT` speaks only of the writes on its own connection, and blocks that connection. So commands
//! go out in batches, and one `WAIT` answers for a whole batch: a lagging replica delays each
//! caller once, and not once for every caller ahead of it.

use std::time::Duration;

use muster_net::task;
use redis::{Cmd, FromRedisValue, RedisError, Value, cmd};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    endpoint::{Endpoint, RESPONSE_TIMEOUT},
    replicas::{Replicas, Replication},
    session::Session,
    wakeups::Wakeups,
};
use crate::BackendError;

/// The most commands in a batch, and in the queue behind it. Further callers wait their turn.
const BATCH: usize = 1024;

pub(super) struct Request {
    pub(super) command: Cmd,
    /// Whether the reply must say if a replica has the command's writes.
    pub(super) replicated: bool,
    /// Whether it follows an `ASK` redirection.
    pub(super) asking: bool,
}

pub(super) struct Reply {
    pub(super) value: Result<Value, RedisError>,
    pub(super) replication: Replication,
}

struct Job {
    request: Request,
    reply: oneshot::Sender<Result<Reply, BackendError>>,
}

/// A server. It connects when it is first used, and again after each failure.
pub(super) struct Node {
    pub(super) endpoint: Endpoint,
    pub(super) wakeups: Wakeups,
    jobs: mpsc::Sender<Job>,
    _task: AbortOnDropHandle<()>,
}

impl Node {
    pub(super) fn new(endpoint: Endpoint, replica_wait: Duration) -> Self {
        let (jobs, queue) = mpsc::channel(BATCH);
        let worker = Worker {
            endpoint: endpoint.clone(),
            replicas: Replicas::new(replica_wait),
            queue,
            batch: Vec::new(),
        };
        let task = AbortOnDropHandle::new(task::spawn("talks to Redis", worker.run()));
        Self { wakeups: Wakeups::new(endpoint.clone()), endpoint, jobs, _task: task }
    }

    /// Requests reach the server in the order of their calls, if at all.
    pub(super) async fn send(&self, request: Request) -> Result<Reply, BackendError> {
        let (reply, replied) = oneshot::channel();
        _ = self.jobs.send(Job { request, reply }).await;
        replied.await.map_err(|_| {
            self.endpoint.permanent("its task ended early, by a panic or a shutdown")
        })?
    }

    pub(super) async fn query<T: FromRedisValue>(&self, command: Cmd) -> Result<T, BackendError> {
        let request = Request { command, replicated: false, asking: false };
        parse(&self.endpoint, self.send(request).await?.value)
    }
}

pub(super) fn parse<T: FromRedisValue>(
    endpoint: &Endpoint,
    value: Result<Value, RedisError>,
) -> Result<T, BackendError> {
    let value = value.map_err(|error| endpoint.failure(&error))?;
    T::from_redis_value(value).map_err(|error| endpoint.permanent(error))
}

struct Worker {
    endpoint: Endpoint,
    replicas: Replicas,
    queue: mpsc::Receiver<Job>,
    batch: Vec<Job>,
}

impl Worker {
    async fn run(mut self) {
        while self.next_batch().await {
            if let Err(failure) = self.serve().await {
                self.batch.drain(..).for_each(|job| _ = job.reply.send(Err(failure.clone())));
            }
        }
    }

    async fn next_batch(&mut self) -> bool {
        while self.batch.is_empty() {
            if self.queue.recv_many(&mut self.batch, BATCH).await == 0 {
                return false;
            }
            self.batch.retain(|job| !job.reply.is_closed());
        }
        true
    }

    /// Connects, and serves batches for as long as the connection is of use.
    async fn serve(&mut self) -> Result<(), BackendError> {
        let mut session = Session::open(&self.endpoint).await?;
        loop {
            let exchange =
                timeout(RESPONSE_TIMEOUT + self.replicas.wait, self.exchange(&mut session));
            let (values, replication) = exchange.await.map_err(|_| self.endpoint.silent())??;
            let mut values = values.into_iter();
            let mut demoted = false;
            for Job { request, reply } in self.batch.drain(..) {
                let value = values.nth(request.asking.into()).unwrap_or(Value::Nil).extract_error();
                demoted |=
                    value.as_ref().is_err_and(|error| error.to_string().contains("READONLY"));
                // A refused command wrote nothing, and its own error says the most.
                let replication = match request.replicated && value.is_ok() {
                    true => replication.clone(),
                    false => Ok(Replication::Done),
                };
                _ = reply.send(replication.map(|replication| Reply { value, replication }));
            }
            if demoted {
                // Its host name may by now lead to the new primary.
                return Ok(());
            }
            tokio::select! {
                biased;
                () = session.closed() => return Ok(()),
                more = self.next_batch() => if !more { return Ok(()) },
            }
        }
    }

    /// Sends the batch. Returns its replies, and how far its writes got.
    async fn exchange(
        &mut self,
        session: &mut Session,
    ) -> Result<(Vec<Value>, Result<Replication, BackendError>), BackendError> {
        let queue_batch = |session: &mut Session| {
            for Job { request, .. } in &self.batch {
                if request.asking {
                    session.queue(&cmd("ASKING"));
                }
                session.queue(&request.command);
            }
        };
        let exchanged = if self.batch.iter().any(|job| job.request.replicated)
            && !self.replicas.wait.is_zero()
        {
            self.replicas.confirm(session, queue_batch, &self.endpoint).await
        } else {
            queue_batch(session);
            session.exchange().await.map(|values| (values, Ok(Replication::Done)))
        };
        exchanged.map_err(|error| self.endpoint.failure(&error))
    }
}
