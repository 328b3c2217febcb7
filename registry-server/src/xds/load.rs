//! Takes clients' load reports (LRS), and passes them on to the aggregators, which put those calls on the map.
//!
//! All the clients of one service at this node are reported together, as one instance.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, future::ready, stream};
use muster_net::{Address, Credentials, Dialer, Link, ServerUrl};
use muster_proto::turbine::{
    CommandReport, Counts, Interval, ReportRequest, Reporter, turbine_client::TurbineClient,
};
use muster_server_kit::{Caller, Grant, Replies, Server};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc},
    time::{MissedTickBehavior, interval},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Status, Streaming};

use super::{
    messages::{ClusterStats, LoadStatsRequest, LoadStatsResponse, duration},
    service_of,
    snapshot::Snapshots,
    zone_of,
};
use crate::model::{ServiceName, parse_service};

const AGGREGATORS: &str = "muster-turbine";
/// The shortest that gRPC's C++ client allows.
const PERIOD: Duration = Duration::from_secs(1);
/// The periods in the aggregator's usual window.
const WINDOW: usize = 10;
const MAX_CALLERS: usize = 1000;
/// For each caller.
const MAX_CALLEES: usize = 100;

/// What one service's clients have reported, by callee. Each open stream holds it.
type Reported = Arc<Mutex<BTreeMap<ServiceName, Periods>>>;

/// The calls of the period under way, and of those before it, newest first.
#[derive(Default)]
struct Periods {
    current: Counts,
    past: VecDeque<Counts>,
}

pub(super) struct Loads {
    snapshots: Arc<Snapshots>,
    url: ServerUrl,
    credentials: Option<Credentials>,
    dialer: Dialer,
    callers: Mutex<BTreeMap<ServiceName, Reported>>,
    has_callers: Notify,
}

impl Loads {
    pub(super) fn new(server: &Server, snapshots: Arc<Snapshots>) -> Self {
        Self {
            snapshots,
            url: server.url().clone(),
            credentials: server.credentials().cloned(),
            dialer: server.dialer().clone(),
            callers: Mutex::default(),
            has_callers: Notify::new(),
        }
    }

    /// Reads one client's reports. The only response says how often to send them.
    pub(super) fn follow(
        self: Arc<Self>,
        caller: Caller,
        mut requests: Streaming<LoadStatsRequest>,
    ) -> Replies<LoadStatsResponse> {
        let reading = async move {
            let node = requests.message().await?.and_then(|first| first.node);
            let node = node.unwrap_or_default();
            let (reported, zone) = (self.reported_by(service_of(&caller, &node))?, zone_of(&node)?);
            let rest = requests.filter_map(move |request| {
                let add = |stats| self.add(&reported, &caller, &zone, stats);
                ready(request.map(|it| it.cluster_stats.into_iter().for_each(add)).err().map(Err))
            });
            let load_reporting_interval = duration(PERIOD);
            let response = LoadStatsResponse { load_reporting_interval, send_all_clusters: true };
            Ok::<_, Status>(stream::once(ready(Ok(response))).chain(rest))
        };
        futures_util::TryFutureExt::try_flatten_stream(reading).boxed()
    }

    fn reported_by(&self, service: ServiceName) -> Result<Reported, Status> {
        let mut callers = self.callers.lock();
        if callers.len() == MAX_CALLERS && !callers.contains_key(&service) {
            let refusal = format!("this node takes the load reports of {MAX_CALLERS} services");
            return Err(Status::resource_exhausted(refusal));
        }
        self.has_callers.notify_one();
        Ok(callers.entry(service).or_default().clone())
    }

    fn add(&self, reported: &Reported, caller: &Caller, zone: &Arc<str>, stats: ClusterStats) {
        let Ok(callee) = parse_service(&stats.cluster_name) else { return };
        if !caller.may(Grant::Discover, &callee) {
            return;
        }
        // The client's other stream holds the snapshot, so none is made for this.
        let is_expected =
            stats.upstream_locality_stats.iter().any(|it| it.total_error_requests > 0)
                && self
                    .snapshots
                    .current(caller, &callee, zone)
                    .is_ok_and(|it| it.policy.expects_errors);
        let mut reported = reported.lock();
        if reported.len() < MAX_CALLEES || reported.contains_key(&callee) {
            let counts = &mut reported.entry(callee).or_default().current;
            // So that no sum of them can overflow.
            let add = |count: &mut u64, more: u64| {
                *count = count.saturating_add(more).min(u32::MAX.into())
            };
            add(&mut counts.rejected, stats.total_dropped_requests);
            let errors = if is_expected { &mut counts.ignored } else { &mut counts.failure };
            for locality in stats.upstream_locality_stats {
                add(&mut counts.success, locality.total_successful_requests);
                add(errors, locality.total_error_requests);
            }
        }
    }

    /// Runs no timer while no client reports.
    pub(super) async fn keep_forwarding(self: Arc<Self>) {
        loop {
            self.has_callers.notified().await;
            let (mut ticks, mut aggregators) = (interval(PERIOD), HashMap::new());
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            while !self.callers.lock().is_empty() {
                ticks.tick().await;
                let (reports, urls) = (self.end_period(), self.aggregators());
                aggregators.retain(|key, _| urls.contains_key(key));
                for (key, url) in urls {
                    let link = || Link::new(url, self.dialer.clone());
                    let aggregator =
                        aggregators.entry(key).or_insert_with(|| Aggregator::at(link()));
                    aggregator.send(&reports, &self.url);
                }
            }
        }
    }

    fn end_period(&self) -> BTreeMap<ServiceName, Vec<CommandReport>> {
        let mut callers = self.callers.lock();
        let is_busy = |periods: &Periods| {
            periods
                .past
                .iter()
                .chain([&periods.current])
                .any(|counts| counts.calls() + counts.ignored > 0)
        };
        callers.retain(|_, it| Arc::strong_count(it) > 1 || it.lock().values().any(is_busy));
        let reports = callers.iter().map(|(service, reported)| {
            let mut reported = reported.lock();
            // The report before this one said that such a callee's window is empty.
            reported.retain(|_, periods| is_busy(periods));
            (service.clone(), reported.iter_mut().map(|(callee, it)| it.end(callee)).collect())
        });
        reports.collect()
    }

    fn aggregators(&self) -> HashMap<(Address, bool), ServerUrl> {
        self.snapshots.api.inspect(|view| {
            let listings =
                view.service(&AGGREGATORS.into()).into_iter().flat_map(|it| it.listings());
            HashMap::from_iter(listings.filter(|listing| listing.takes_calls()).map(|listing| {
                let (record, is_secure) = (&listing.record, listing.record.secure_port != 0);
                let address = Address::new(record.host(), record.preferred_port(), is_secure);
                let is_vouched = listing.vouched && record.is_native();
                let url = ServerUrl::from(address.clone());
                let url = url.listed_by(&self.url, is_vouched, self.credentials.as_ref());
                ((address, is_vouched), url)
            }))
        })
    }
}

impl Periods {
    fn end(&mut self, callee: &ServiceName) -> CommandReport {
        let last = std::mem::take(&mut self.current);
        self.past.push_front(last);
        self.past.truncate(WINDOW);
        let sum = |count: fn(&Counts) -> u64| self.past.iter().map(count).sum();
        let (success, failure) = (sum(|it| it.success), sum(|it| it.failure));
        let length_ms = PERIOD.as_millis() as u32;
        CommandReport {
            name: format!("xds {callee}"),
            callee: callee.to_string(),
            counts: Some(Counts {
                success,
                failure,
                rejected: sum(|it| it.rejected),
                ignored: sum(|it| it.ignored),
                ..Counts::default()
            }),
            window_ms: length_ms * self.past.len() as u32,
            interval: Some(Interval { length_ms, counts: Some(last), latency: None }),
            ..CommandReport::default()
        }
    }
}

/// The streams to one aggregator, by the service that each reports for.
struct Aggregator {
    link: Link,
    streams: BTreeMap<ServiceName, (mpsc::Sender<ReportRequest>, AbortOnDropHandle<()>)>,
}

impl Aggregator {
    fn at(link: Link) -> Self {
        Self { link, streams: BTreeMap::new() }
    }

    /// A stream that has ended is opened again. One that is behind by a whole window loses this report.
    fn send(&mut self, reports: &BTreeMap<ServiceName, Vec<CommandReport>>, node: &ServerUrl) {
        self.streams
            .retain(|service, (_, task)| reports.contains_key(service) && !task.is_finished());
        for (service, commands) in reports {
            let mut request =
                ReportRequest { commands: commands.clone(), ..ReportRequest::default() };
            let (sender, _) = self.streams.entry(service.clone()).or_insert_with(|| {
                let instance_id = format!("xDS clients of {}", node.address());
                let service = service.to_string();
                request.reporter = Some(Reporter { service, instance_id, ..Reporter::default() });
                let (sender, requests) = mpsc::channel(WINDOW);
                (sender, AbortOnDropHandle::new(tokio::spawn(report(self.link.clone(), requests))))
            });
            _ = sender.try_send(request);
        }
    }
}

async fn report(link: Link, requests: mpsc::Receiver<ReportRequest>) {
    /// A refusal lasts until someone changes a setting.
    const AFTER_REFUSAL: Duration = Duration::from_secs(30);
    let reporting = async {
        let mut client = TurbineClient::new(link.clone());
        let mut responses = client.report(ReceiverStream::new(requests)).await?.into_inner();
        while responses.message().await?.is_some() {}
        Ok::<_, Status>(())
    };
    if let Err(failure) = reporting.await
        && matches!(failure.code(), Code::Unauthenticated | Code::PermissionDenied)
    {
        let (aggregator, reason) = (link.url(), failure.message());
        tracing::warn!(%aggregator, reason, "the aggregator refuses xDS clients' load reports");
        tokio::time::sleep(AFTER_REFUSAL).await;
    }
}
