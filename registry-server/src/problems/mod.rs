//! Problems: what is wrong, since when, and what changed just before.
//!
//! Every server, this one included, reports the problems that it sees (`raised`). The cluster's speaker adds those that
//! the view shows (`services`), and keeps one record for each key (`life`). Every node serves the list from those records.

mod grpc;
mod life;
mod metrics;
mod node;
mod overview;
mod raised;
mod services;
mod speaker;

use std::sync::Arc;

use muster_proto::cluster::{ExpectedService, RaisedProblems, TrackedProblem};
use muster_server_kit::Server;
use tokio::sync::SetOnce;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::life::Policy;
use crate::{
    cluster::Cluster,
    journal::Log,
    records::{Records, Table},
    registry::Registry,
    sharing::Sharing,
};

/// This node's part in the cluster's one list of problems.
struct Problems {
    registry: Registry,
    records: Records,
    log: Arc<Log>,
    raised: Table<RaisedProblems>,
    expected: Table<ExpectedService>,
    tracked: Table<TrackedProblem>,
    /// Set once this node has heard its peers and has had its first round.
    ready: SetOnce<()>,
}

/// Returns the problems' records, from which alerts are sent.
pub(crate) fn mount(
    server: &mut Server,
    registry: &Registry,
    cluster: &Arc<Cluster>,
    records: &Records,
    log: &Arc<Log>,
    sharing: &Arc<Sharing>,
    policy: Policy,
) -> anyhow::Result<Table<TrackedProblem>> {
    let problems = Arc::new(Problems {
        registry: registry.clone(),
        records: records.clone(),
        log: log.clone(),
        raised: records.table()?,
        expected: records.table()?,
        tracked: records.table()?,
        ready: SetOnce::new(),
    });
    grpc::mount(server, &problems);
    let own = problems.clone();
    server.report_to(move |report| own.clone().take_report(report));
    server.metrics().register_collector(Box::new(metrics::Metrics(problems.clone())));
    let url = server.url().to_string();
    server.spawn(node::watch(problems.clone(), cluster.clone(), url, server.journal()));
    // The server's own tasks are cut short when it stops, and this one has a last round to finish.
    let rounds = speaker::run(problems.clone(), sharing.clone(), policy, server.stopping());
    let rounds = AbortOnDropHandle::new(muster_sdk::task::spawn("tracks problems", rounds));
    server.on_stop(async { _ = rounds.await });
    Ok(problems.tracked.clone())
}
