//! One server's connection, and the proof that its replicas have a write.
//!
//! `WAIT` speaks only of the writes on its own connection, and blocks that connection. So commands
//! go out in batches, and one `WAIT` answers for a whole batch: a lagging replica delays each
//! caller once, and not once for every caller ahead of it.

use std::{sync::LazyLock, time::Duration};

use muster_net::task;
use redis::{Cmd, FromRedisValue, RedisError, Value, cmd};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    endpoint::{Endpoint, RESPONSE_TIMEOUT},
    session::Session,
    wakeups::Wakeups,
};
use crate::BackendError;

/// The most commands in a batch, and in the queue behind it. Further callers wait their turn.
const BATCH: usize = 1024;

static INFO: LazyLock<Cmd> = LazyLock::new(|| cmd("INFO").arg("replication").take());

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Replication {
    /// A replica has the write, or there are none, or nobody asked.
    Done,
    /// There are replicas, and none acknowledged it in time.
    Lagging,
    /// The last replica has just left, perhaps to become the primary.
    NoReplicaLeft,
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
            replica_wait,
            has_replicas: false,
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
    replica_wait: Duration,
    /// As last seen. It only decides whether the `WAIT` goes with the batch, or follows it.
    has_replicas: bool,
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
                timeout(RESPONSE_TIMEOUT + self.replica_wait, self.exchange(&mut session));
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
        for Job { request, .. } in &self.batch {
            if request.asking {
                session.queue(&cmd("ASKING"));
            }
            session.queue(&request.command);
        }
        let broken = |error| self.endpoint.failure(&error);
        let wanted = self.batch.iter().any(|job| job.request.replicated);
        if !wanted || self.replica_wait.is_zero() {
            return Ok((session.exchange().await.map_err(broken)?, Ok(Replication::Done)));
        }

        // Replicas come and go, so they are counted with every batch.
        session.queue(&INFO);
        let wait = || cmd("WAIT").arg(1).arg(self.replica_wait.as_millis() as u64).take();
        if self.has_replicas {
            session.queue(&wait());
        }
        let mut values = session.exchange().await.map_err(broken)?;
        let waited = if self.has_replicas { values.pop() } else { None };
        let info = values.pop().unwrap_or(Value::Nil).extract_error();
        let info = parse::<String>(&self.endpoint, info);
        // A replica that is still receiving its first copy cannot acknowledge anything.
        let has_replicas = info.as_ref().is_ok_and(|info| info.contains(",state=online"));
        let acknowledged = match waited {
            None if has_replicas => {
                session.queue(&wait());
                session.exchange().await.map_err(broken)?.pop()
            }
            sent_with_the_batch => sent_with_the_batch,
        };
        self.has_replicas = has_replicas;
        let replication = info.and_then(|_| match acknowledged.map(Value::extract_error) {
            None | Some(Ok(Value::Int(1..))) => Ok(Replication::Done),
            Some(Ok(_)) if has_replicas => Ok(Replication::Lagging),
            Some(Ok(_)) => Ok(Replication::NoReplicaLeft),
            Some(Err(error)) => Err(self.endpoint.transient(error)),
        });
        Ok((values, replication))
    }
}
