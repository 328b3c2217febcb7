//! How long a rollout and a hold take when every application in the repository has a policy and a watcher.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, stream};
use muster_harness::{Launch, eventually};
use muster_proto::{
    config::{
        Outcome, Subscribe, WatchRequest, config_client::ConfigClient, watch_request::Request,
        watch_response::Response,
    },
    rollout::{ListRequest, ReleaseRequest, SetHoldRequest, rollouts_client::RolloutsClient},
};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::transport::Channel;

use super::Remote;
use crate::{
    api::config,
    connection,
    plan::{Plan, millis_since},
    report::{Report, TENFOLD, Target, USUAL},
    repository::Shape,
    servers::Contender,
};

const POLICY: &str = "muster.rollout: { steps: [1, 25%, 100%], wait: 1s }";
/// The two waits of that policy.
const WAITS_MILLIS: f64 = 2_000.0;
const WATCHERS_PER_CONNECTION: usize = 100;
/// A watcher rejects values that have this key.
const POISON: &str = "poison";

/// How many times each version has been sent to a watcher of the application that is rolled out.
type Arrivals = watch::Sender<HashMap<String, usize>>;

pub(super) async fn measure(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let shapes = [Shape::tenfold(plan), Shape::usual(plan)];
    let title = format!(
        "Rollouts to {} instances, among {} watched applications, beside a tenth of each",
        instances(shapes[0]),
        shapes[0].applications
    );
    let report = reports.push_mut(Report::new(title, &[TENFOLD, USUAL]));
    let rows = [
        ("A rollout of three steps, beyond its waits, ms", Target::LINEAR),
        ("The server's CPU for it, ms", Target::LINEAR),
        ("A hold, from the command to the last instance, ms", Target::AtMost(1_000.0)),
        ("A rejected commit, from the push until its canary is back, ms", Target::AtMost(15_000.0)),
    ];
    let mut samples = rows.map(|_| [Vec::new(), Vec::new()]);
    for (size, shape) in shapes.into_iter().enumerate() {
        let fleet = Fleet::start(shape).await?;
        for round in 0..plan.rounds() {
            for (row, figure) in samples.iter_mut().zip(fleet.round(round).await?) {
                row[size].push(figure);
            }
        }
    }
    for ((label, target), samples) in rows.into_iter().zip(samples) {
        report.figure(label, samples).target(target);
    }
    Ok(())
}

fn instances(shape: Shape) -> usize {
    shape.applications / 2
}

struct Fleet {
    _watchers: JoinSet<Result<()>>,
    server: Contender,
    _registry: Contender,
    remote: Remote,
    client: RolloutsClient<Channel>,
    arrivals: Arrivals,
}

impl Fleet {
    async fn start(shape: Shape) -> Result<Self> {
        let (remote, registry) =
            (Remote::generate("app", shape).await?, Contender::registry().await?);
        let first = remote.repository.git.commit_files([("application-prod.yml", POLICY)])?;
        let launch = Launch::muster("muster-config")?;
        let launch =
            launch.args(["--git-uri", &remote.daemon.uri(), "--registry", &registry.url()]);
        let server = Contender::muster(launch).await?;
        let mut channel = connection::grpc(server.addr()).await?;
        let client = RolloutsClient::new(channel.clone()).max_decoding_message_size(usize::MAX);

        let (arrivals, mut watchers) = (Arrivals::default(), JoinSet::new());
        let indexes = std::iter::repeat_n(0, instances(shape)).chain(1..shape.applications);
        for (number, index) in indexes.enumerate() {
            if number % WATCHERS_PER_CONNECTION == 0 {
                channel = connection::grpc(server.addr()).await?;
            }
            let selector = Some(config::selector(remote.repository.application(index)));
            let instance = format!("watcher-{number}");
            let subscribe = Subscribe { selector, instance, ..Subscribe::default() };
            let arrivals = if index == 0 { arrivals.clone() } else { Arrivals::default() };
            watchers.spawn(follow(channel.clone(), subscribe, arrivals));
        }
        let fleet =
            Self { _watchers: watchers, server, _registry: registry, remote, client, arrivals };
        fleet.arrived(&first, instances(shape)).await?;
        eventually("every application to be guarded", async || {
            let listed = fleet.client.clone().list(ListRequest::default()).await?.into_inner();
            ensure!(listed.rollouts.len() == shape.applications, "{} are", listed.rollouts.len());
            Ok(())
        })
        .await?;
        Ok(fleet)
    }

    /// Takes a sample for each row.
    async fn round(&self, round: usize) -> Result<[f64; 4]> {
        let repository = &self.remote.repository;
        let (application, all) = (repository.application(0), instances(repository.shape));
        let (mut client, file) = (self.client.clone(), format!("{application}.yml"));
        let commit = |text: String| repository.git.commit_files([(&file, text)]);
        let fetch = ListRequest { application: application.clone(), fetch: true };

        let before = repository.git.git(&["rev-parse", "HEAD"])?;
        let good = commit(format!("round: {round}"))?;
        let (began, cpu) = (self.begin().await, self.server.cpu_time()?);
        client.list(fetch.clone()).await?;
        self.arrived(&good, all).await?;
        let (rollout, cpu) = (millis_since(began) - WAITS_MILLIS, self.server.cpu_time()? - cpu);

        let (began, selector) = (self.begin().await, Some(config::selector(application.clone())));
        client.set_hold(SetHoldRequest { selector, commit: before.clone() }).await?;
        self.arrived(&before, all).await?;
        let hold = millis_since(began);
        client.release(ReleaseRequest { application, label: String::new() }).await?;
        self.arrived(&good, all).await?;

        commit(format!("{POISON}: {round}"))?;
        let began = self.begin().await;
        client.list(fetch).await?;
        self.arrived(&good, 1).await?;
        let taken_back = millis_since(began);
        // The next round's hold goes to this commit.
        commit(format!("round: {round}"))?;
        Ok([rollout, cpu.as_secs_f64() * 1e3, hold, taken_back])
    }

    /// Lets the last change die down, and forgets what it brought.
    async fn begin(&self) -> Instant {
        sleep(Duration::from_millis(300)).await;
        self.arrivals.send_modify(HashMap::clear);
        Instant::now()
    }

    async fn arrived(&self, version: &str, count: usize) -> Result<()> {
        let mut arrivals = self.arrivals.subscribe();
        let all = arrivals.wait_for(|it| it.get(version).is_some_and(|sent| *sent >= count));
        let outcome = timeout(Duration::from_secs(60), all).await;
        outcome.with_context(|| format!("{version} did not reach {count} watchers"))??;
        Ok(())
    }
}

/// Watches, and answers as an application does.
async fn follow(channel: Channel, subscribe: Subscribe, arrivals: Arrivals) -> Result<()> {
    let (answers, mut outgoing) = mpsc::unbounded_channel();
    answers.send(Request::Subscribe(subscribe))?;
    let requests = stream::poll_fn(move |context| outgoing.poll_recv(context));
    let requests = requests.map(|request| WatchRequest { request: Some(request) });
    let mut responses = ConfigClient::new(channel).watch(requests).await?.into_inner();
    while let Some(Response::Environment(sent)) =
        responses.message().await?.and_then(|it| it.response)
    {
        let mut properties = sent.sources.iter().flat_map(|source| &source.properties);
        let rejection = properties.any(|it| it.key == POISON).then(|| "it is poison".into());
        arrivals.send_modify(|all| *all.entry(sent.version.clone()).or_default() += 1);
        answers.send(Request::Outcome(Outcome {
            version: sent.version,
            rejection,
            ..Outcome::default()
        }))?;
    }
    bail!("the watch ended")
}
