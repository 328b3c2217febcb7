//! The histograms of one method or route, and the limit on how many a process has.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use prometheus_client::{
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType,
    registry::Unit,
};

use super::Ending;
use crate::route::{ByRoute, Route};

/// OpenTelemetry's default limit on an instrument's sets of attributes.
const MAX_HISTOGRAMS: usize = 2000;
/// Upper bounds in microseconds: those that OpenTelemetry advises, and two below them for quick services.
const BOUNDS: [u64; 16] = [
    1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 75_000, 100_000, 250_000, 500_000, 750_000,
    1_000_000, 2_500_000, 5_000_000, 7_500_000, 10_000_000,
];

pub(super) type Labels = Vec<(&'static str, String)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Client,
    #[cfg_attr(not(feature = "server"), allow(dead_code, reason = "only a server has this side"))]
    Server,
}

/// Why a call made an attempt after its first.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Resend {
    Retry,
    Failover,
    Hedge,
}

#[derive(Clone, Copy, Debug, Default)]
struct Histogram {
    counts: [u64; BOUNDS.len() + 1],
    sum: Duration,
}

impl Histogram {
    fn record(&mut self, took: Duration) {
        let micros = took.as_micros() as u64;
        self.counts[BOUNDS.iter().take_while(|bound| **bound < micros).count()] += 1;
        self.sum += took;
    }
}

/// What all the recorders of one side share: the limit, and the histograms of the calls that are past it.
#[derive(Debug, Default)]
pub(super) struct Limit {
    used: AtomicUsize,
    /// For HTTP, and for gRPC.
    overflow: Mutex<[Histogram; 2]>,
}

/// Measures the calls of one method or route.
#[derive(Debug)]
pub(crate) struct Recorder {
    is_grpc: bool,
    labels: Labels,
    by_ending: Mutex<Vec<(Ending, Histogram)>>,
    resends: [AtomicU64; 3],
    limit: Arc<Limit>,
}

impl Recorder {
    pub(crate) fn record(&self, ending: Ending, took: Duration) {
        let ending = if self.is_grpc { ending.for_grpc() } else { ending };
        let mut by_ending = self.by_ending.lock();
        if let Some((_, histogram)) = by_ending.iter_mut().find(|(known, _)| *known == ending) {
            return histogram.record(took);
        }
        let one_more = |used| (used < MAX_HISTOGRAMS).then_some(used + 1);
        if self.limit.used.fetch_update(Relaxed, Relaxed, one_more).is_ok() {
            by_ending.push_mut((ending, Histogram::default())).1.record(took);
        } else {
            self.limit.overflow.lock()[usize::from(self.is_grpc)].record(took);
        }
    }

    pub(crate) fn count(&self, resend: Resend) {
        self.resends[resend as usize].fetch_add(1, Relaxed);
    }

    /// Nothing for a route that has no histogram, so that the limit covers these series too.
    pub(super) fn resends(&self) -> impl Iterator<Item = (Labels, u64)> {
        let is_shown = !self.by_ending.lock().is_empty();
        let kinds = ["retry", "failover", "hedge"].into_iter().zip(&self.resends);
        kinds.filter(move |_| is_shown).map(|(kind, count)| {
            ([&self.labels[..], &[("kind", kind.into())]].concat(), count.load(Relaxed))
        })
    }
}

/// The recorders of one server, or of the calls to one service.
#[derive(Debug)]
pub(super) struct Recorders {
    side: Side,
    /// The callee's name, or the server's scheme.
    subject: String,
    pub(super) by_route: ByRoute<Arc<Recorder>>,
    limit: Arc<Limit>,
}

impl Recorders {
    pub(super) fn new(side: Side, subject: &str, limit: &Arc<Limit>) -> Self {
        Self { side, subject: subject.into(), by_route: ByRoute::default(), limit: limit.clone() }
    }

    pub(super) fn of(&self, route: Route<'_>) -> Arc<Recorder> {
        let of = |route| self.by_route.get_or_add(route, || self.new_recorder(route));
        of(route).or_else(|| of(route.other())).expect("there is room for the other routes")
    }

    fn new_recorder(&self, Route { path, method }: Route<'_>) -> Arc<Recorder> {
        let subject = self.subject.as_str();
        let labels = match (self.side, method) {
            (Side::Client, None) => {
                vec![("rpc_system_name", "grpc"), ("server_address", subject), ("rpc_method", path)]
            }
            (Side::Server, None) => vec![("rpc_system_name", "grpc"), ("rpc_method", path)],
            (Side::Client, Some(method)) => vec![
                ("server_address", subject),
                ("http_request_method", method),
                ("url_template", path),
            ],
            (Side::Server, Some(method)) => {
                vec![("url_scheme", subject), ("http_request_method", method), ("http_route", path)]
            }
        };
        let known = labels.into_iter().filter(|(_, value)| !value.is_empty());
        Arc::new(Recorder {
            is_grpc: method.is_none(),
            labels: known.map(|(name, value)| (name, value.into())).collect(),
            by_ending: Mutex::default(),
            resends: Default::default(),
            limit: self.limit.clone(),
        })
    }
}

/// Writes one side's two families of durations.
pub(super) fn encode_durations(
    encoder: &mut DescriptorEncoder<'_>,
    side: Side,
    recorders: &[Arc<Recorder>],
    limit: &Limit,
) -> fmt::Result {
    let names = match side {
        Side::Client => ["http_client_request_duration", "rpc_client_call_duration"],
        Side::Server => ["http_server_request_duration", "rpc_server_call_duration"],
    };
    for (is_grpc, name) in [false, true].into_iter().zip(names) {
        let mut series = Vec::new();
        for recorder in recorders.iter().filter(|recorder| recorder.is_grpc == is_grpc) {
            for (ending, histogram) in recorder.by_ending.lock().iter() {
                let mut labels = recorder.labels.clone();
                ending.add_labels(is_grpc, side, &mut labels);
                series.push((labels, *histogram));
            }
        }
        let overflow = limit.overflow.lock()[usize::from(is_grpc)];
        if overflow.counts.iter().any(|count| *count > 0) {
            series.push((vec![("otel_metric_overflow", "true".into())], overflow));
        }
        if series.is_empty() {
            continue;
        }
        let (help, unit) =
            ("How long calls took, to the end of the response", Some(&Unit::Seconds));
        let mut family = encoder.encode_descriptor(name, help, unit, MetricType::Histogram)?;
        for (labels, Histogram { counts, sum }) in &series {
            let bounds = BOUNDS.iter().map(|micros| *micros as f64 / 1e6).chain([f64::INFINITY]);
            let buckets: Vec<_> = bounds.zip(*counts).collect();
            let (sum, count) = (sum.as_secs_f64(), counts.iter().sum());
            family
                .encode_family(labels)?
                .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
        }
    }
    Ok(())
}
