//! The proof that one of a server's replicas has a write, if it has any.
//!
//! `WAIT` gives the same answer for a replica that lags as for none at all, and `INFO` tells them apart. A user who may
//! not run `INFO`, as under `-@dangerous`, has only the earlier answers of `WAIT` to go by.

use std::{sync::LazyLock, time::Duration};

use redis::{Cmd, FromRedisValue, RedisError, Value, cmd};
use tokio::time::Instant;

use super::{endpoint::Endpoint, session::Session};
use crate::BackendError;

static INFO: LazyLock<Cmd> = LazyLock::new(|| cmd("INFO").arg("replication").take());

/// Redis's default `repl-timeout`, after which the primary itself drops a replica that confirms nothing.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Replication {
    /// A replica has the write, or there are none, or nobody asked.
    Done,
    /// There are replicas, and none acknowledged it in time.
    Lagging,
    /// The last replica has just left, perhaps to become the primary.
    NoReplicaLeft,
}

/// What is known of one server's replicas.
pub(super) struct Replicas {
    pub(super) wait: Duration,
    /// As last seen. It decides whether the `WAIT` goes with the batch, or follows it.
    exist: bool,
    info_is_refused: bool,
    /// Without `INFO`: since when the replicas that had confirmed writes have confirmed none.
    lagging_since: Option<Instant>,
}

impl Replicas {
    pub(super) fn new(wait: Duration) -> Self {
        Self { wait, exist: false, info_is_refused: false, lagging_since: None }
    }

    /// Sends the commands that `queue_batch` adds. Returns their replies, and how far their writes got.
    pub(super) async fn confirm(
        &mut self,
        session: &mut Session,
        queue_batch: impl FnOnce(&mut Session),
        endpoint: &Endpoint,
    ) -> Result<(Vec<Value>, Result<Replication, BackendError>), RedisError> {
        let wait = cmd("WAIT").arg(1).arg(self.wait.as_millis() as u64).take();
        let asks_info = !self.info_is_refused;
        // Replicas come and go, so they are counted with every batch. This `WAIT` does not block, and counts those that
        // have the earlier batches.
        if !asks_info {
            session.queue(cmd("WAIT").arg(0).arg(0));
        }
        queue_batch(session);
        if asks_info {
            session.queue(&INFO);
        }
        if self.exist {
            session.queue(&wait);
        }
        let mut values = session.exchange().await?;
        let mut acknowledged = if self.exist { values.pop() } else { None };
        let count = values.remove(if asks_info { values.len() - 1 } else { 0 }).extract_error();
        let may_exist = match count {
            // A replica that is still receiving its first copy cannot acknowledge anything.
            Ok(info) if asks_info => String::from_redis_value(info)?.contains(",state=online"),
            Ok(count) => matches!(count, Value::Int(1..)),
            Err(error) if is_refusal(&error) => {
                self.info_is_refused = true;
                true
            }
            Err(error) => return Ok((values, Err(endpoint.failure(&error)))),
        };
        if may_exist && acknowledged.is_none() {
            session.queue(&wait);
            acknowledged = session.exchange().await?.pop();
        }
        let is_confirmed = match acknowledged.map(Value::extract_error).transpose() {
            Ok(count) => count.map(|count| matches!(count, Value::Int(1..))),
            Err(error) if is_refusal(&error) => return Ok((values, Err(cannot_wait(endpoint)))),
            Err(error) => return Ok((values, Err(endpoint.transient(error)))),
        };
        let replication = if self.info_is_refused {
            self.infer(is_confirmed == Some(true), may_exist && !asks_info, Instant::now())
        } else {
            self.exist = may_exist;
            match is_confirmed {
                None | Some(true) => Replication::Done,
                Some(false) if may_exist => Replication::Lagging,
                Some(false) => Replication::NoReplicaLeft,
            }
        };
        Ok((values, Ok(replication)))
    }

    /// Without `INFO`, a replica that has shown itself is taken to lag until the primary would have dropped it.
    fn infer(&mut self, is_confirmed: bool, was_counted: bool, now: Instant) -> Replication {
        if is_confirmed || was_counted {
            (self.exist, self.lagging_since) = (true, None);
        }
        if is_confirmed || !self.exist {
            Replication::Done
        } else if now - *self.lagging_since.get_or_insert(now) < REPLICA_TIMEOUT {
            Replication::Lagging
        } else {
            (self.exist, self.lagging_since) = (false, None);
            Replication::NoReplicaLeft
        }
    }
}

/// Whether an ACL denies the command, or the server has it renamed or disabled.
fn is_refusal(error: &RedisError) -> bool {
    let words = ["unknown command", "disabled", "not allowed"];
    let detail = error.detail().unwrap_or_default().to_lowercase();
    error.code() == Some("NOPERM") || words.iter().any(|it| detail.contains(it))
}

fn cannot_wait(endpoint: &Endpoint) -> BackendError {
    endpoint.permanent(
        "it refuses WAIT, which shows that a replica has the lock. Allow that command, or add \
         `replica_wait_ms=0` to the URL, with which a failover can give one lock to two holders",
    )
}

#[cfg(test)]
mod tests {
    use super::{Replication::*, *};

    #[test]
    fn without_info_a_silent_replica_counts_until_the_primary_would_drop_it() {
        let (mut replicas, start) = (Replicas::new(Duration::from_secs(1)), Instant::now());
        let mut at = |seconds, confirmed| {
            replicas.infer(confirmed, false, start + Duration::from_secs(seconds))
        };
        assert_eq!([at(0, false), at(1, true)], [Done, Done]);
        assert_eq!([at(100, false), at(159, false)], [Lagging, Lagging]);
        assert_eq!([at(160, false), at(161, false)], [NoReplicaLeft, Done]);
    }
}
