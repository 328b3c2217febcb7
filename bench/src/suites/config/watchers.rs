//! How soon a pushed commit reaches many watchers, each on a connection of its own.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, future::try_join_all, stream};
use muster_harness::Server;
use muster_proto::config::{
    Subscribe, WatchRequest, WatchResponse, config_client::ConfigClient, watch_request::Request,
    watch_response::Response,
};
use tonic::Streaming;

use crate::{
    api::config,
    connection,
    plan::{Plan, millis_since},
    report::{Report, Target},
    repository::Repository,
};

/// The watchers are the instances of this many applications, which all share the changed file.
const APPLICATIONS: usize = 10;

pub(super) async fn measure(
    plan: Plan,
    server: &Server,
    repository: &Repository,
    report: &mut Report,
) -> Result<()> {
    let count = plan.pick(1_000, 100);
    let mut watches = Vec::new();
    for index in 0..count {
        watches.push(watch(server, repository.application(index % APPLICATIONS), index).await?);
    }

    let (mut whole, mut fan_out) = (Vec::new(), Vec::new());
    for change in 0..plan.pick(15, 3) {
        let commit =
            repository.git.commit_files([("application-prod.yml", format!("change: {change}"))])?;
        let asked = Instant::now();
        let arrivals = try_join_all(watches.iter_mut().map(async |watch| {
            ensure!(next_version(watch).await? == commit, "a watcher got another commit");
            Ok(millis_since(asked))
        }));
        let read = config::path(repository, 0);
        let (_, arrivals) = tokio::try_join!(server.get_text(&read), arrivals)?;
        let last = arrivals.iter().copied().fold(0.0, f64::max);
        whole.push(last);
        fan_out.push(last - arrivals.iter().copied().fold(last, f64::min));
    }
    report
        .figure(&format!("A change, from the first of {count} watchers to the last, ms"), [fan_out])
        .target(Target::AtMost(25.0));
    report.figure("The same from the read that fetches it, fetch included, ms", [whole]);
    Ok(())
}

/// Opens a watch and takes its first environment.
pub(crate) async fn watch(
    server: &Server,
    application: String,
    index: usize,
) -> Result<Streaming<WatchResponse>> {
    let selector = config::selector(application);
    let instance = format!("watcher-{index}");
    let subscribe = Subscribe { selector: Some(selector), instance, ..Subscribe::default() };
    let requests = stream::iter([WatchRequest { request: Some(Request::Subscribe(subscribe)) }]);
    let mut client = ConfigClient::new(connection::grpc(server.addr()).await?);
    let mut watch = client.watch(requests.chain(stream::pending())).await?.into_inner();
    next_version(&mut watch).await?;
    Ok(watch)
}

async fn next_version(watch: &mut Streaming<WatchResponse>) -> Result<String> {
    match watch.message().await?.context("the watch ended")?.response {
        Some(Response::Environment(environment)) => Ok(environment.version),
        other => bail!("a watcher got {other:?}"),
    }
}
