//! Keeps the config servers' records of holds and rollouts, as `muster.rollout.v1.Ledger`.
//!
//! It reads only their keys and ranks, so config servers of a later version need no newer registry.

use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, stream};
use muster_proto::rollout::{
    LedgerRecord, LedgerRecords, WatchLedgerRequest,
    ledger_server::{self, LedgerServer},
};
use muster_server_kit::{Caller, Grant, Replies, Server, until_stopping};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use crate::{
    disk::DiskError,
    model::Rejection,
    records::{self, Record, Records, Table},
    rpc::Reply,
};

const CONFIG_SERVERS: &str = "muster-config";
/// Lets a watcher tell a quiet node from a lost one.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// So many of the largest records fit in a message of gRPC's usual 4 MiB.
const BATCH: usize = 24;
/// A record that expires sooner is not worth a wait for the disk.
const FLEETING: Duration = Duration::from_secs(600);

impl Record for LedgerRecord {
    const KIND: &str = "rollouts";
    const CAPACITY: usize = 25_000;

    fn merged(self, other: Self) -> Self {
        records::later(self, other, |record| record.rank)
    }

    fn expires_at(&self) -> Option<u64> {
        Some(u64::try_from(self.expires?.seconds).unwrap_or(0).saturating_mul(1000))
    }

    /// So that there is always room for a hold.
    fn gives_way(&self) -> bool {
        self.expires.is_some()
    }
}

pub(crate) fn mount(server: &mut Server, records: &Records) -> Result<(), DiskError> {
    let (table, records, stopping) = (records.table()?, records.clone(), server.stopping());
    let service = LedgerServer::new(Ledger { table, records, stopping });
    server.grpc(service.max_decoding_message_size(2 * LedgerRecord::MAX_BYTES));
    Ok(())
}

struct Ledger {
    table: Table<LedgerRecord>,
    records: Records,
    stopping: CancellationToken,
}

impl Ledger {
    /// A node that has yet to hear from its peers might say that there is no hold.
    fn admit<T>(&self, request: &Request<T>) -> Result<(), Status> {
        Caller::of(request).require(Grant::Register, CONFIG_SERVERS)?;
        if self.records.is_caught_up() { Ok(()) } else { Err(Rejection::Starting.into()) }
    }
}

#[tonic::async_trait]
impl ledger_server::Ledger for Ledger {
    async fn put(&self, request: Request<LedgerRecord>) -> Reply<LedgerRecord> {
        self.admit(&request)?;
        let record = request.into_inner();
        let outranks = |known: Option<&LedgerRecord>| {
            known.is_none_or(|known| known.rank < record.rank).then(|| record.clone())
        };
        let standing = self.table.update(&record.key, outranks)?.unwrap_or_default();
        let expires = record.expires.and_then(|at| SystemTime::try_from(at).ok());
        if expires.is_none_or(|at| at > SystemTime::now() + FLEETING) {
            self.table.saved().await?;
        }
        Ok(Response::new(standing))
    }

    type WatchStream = Replies<LedgerRecords>;

    async fn watch(&self, request: Request<WatchLedgerRequest>) -> Reply<Self::WatchStream> {
        self.admit(&request)?;
        let start = (self.table.clone(), self.table.changes(), None);
        let rounds = stream::unfold(start, async |(table, mut changes, version)| {
            if version.is_some() {
                _ = timeout(HEARTBEAT, changes.changed()).await;
            }
            let mut version = version.unwrap_or(0);
            let changed = table.newer_than(&mut version);
            let batch =
                |records: &[_]| LedgerRecords { records: records.to_vec(), caught_up: false };
            let mut batches: Vec<_> = changed.chunks(BATCH).map(batch).collect();
            batches.push(LedgerRecords { records: Vec::new(), caught_up: true });
            Some((stream::iter(batches).map(Ok), (table, changes, Some(version))))
        });
        Ok(until_stopping(rounds.flatten(), &self.stopping))
    }
}
