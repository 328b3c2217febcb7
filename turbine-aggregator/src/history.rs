//! The past of each command, link and service, for charts: the last minutes in fine steps, and the last day in coarse
//! ones. All share a fixed number of points, so memory is bounded.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, SystemTime},
};

use muster_proto::{
    ServiceName,
    turbine::{self as proto, Point, Side},
};

use crate::{
    reading::Share,
    step::{STEP, Step},
};

/// How far back the coarsest points go, and so how long anything is remembered.
pub(crate) const DAY: Duration = Duration::from_hours(24);
/// For each coarse tier, how many steps make one of its points, and how many points it keeps: 2 hours, and a day.
const COARSE: [(u32, usize); 2] = [(15, 240), (150, 288)];
const SPARKLINE_POINTS: usize = 60;
/// For all series together, 40 MB. With more series than fit, those of the largest services keep less.
const MAX_POINTS: usize = 2_500_000;

/// Some of a service's calls.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Command {
        cluster: Arc<str>,
        name: Arc<str>,
    },
    /// Those to this service.
    Link(ServiceName),
    Side(Side),
}

pub(crate) type BySubject<T> = HashMap<ServiceName, HashMap<Subject, T>>;

#[derive(Debug)]
pub(crate) struct History {
    series: BySubject<Series>,
    fine_length: usize,
    /// How many steps have been recorded, and when the last ended.
    steps: u64,
    end: SystemTime,
}

#[derive(Debug, Default)]
struct Series {
    fine: Points,
    coarse: [Tier; COARSE.len()],
}

#[derive(Debug, Default)]
struct Tier {
    points: Points,
    /// The sum of the steps that the next point has so far, and how many of them are not gaps.
    next: Step,
    steps: u32,
}

impl History {
    /// `span` is how far back the fine points go.
    pub(crate) fn new(span: Duration) -> Self {
        let fine_length = span.div_duration_f64(STEP) as usize;
        Self { series: HashMap::new(), fine_length, steps: 0, end: SystemTime::UNIX_EPOCH }
    }

    /// Adds a step to each of these series, and forgets all others. Call it once a [`STEP`].
    pub(crate) fn record(&mut self, steps: BySubject<Step>, now: SystemTime) {
        (self.steps, self.end) = (self.steps + 1, now);
        let mut earlier = std::mem::take(&mut self.series);
        let mut services = Vec::from_iter(steps);
        // Services get equal shares, and what the small ones leave goes to the large.
        services.sort_unstable_by_key(|(_, steps)| steps.len());
        let (count, mut left) = (services.len(), MAX_POINTS);
        for (served, (service, steps)) in services.into_iter().enumerate() {
            let (fine, coarse) = self.lengths(left / (count - served) / steps.len().max(1));
            left = left.saturating_sub((fine + coarse.iter().sum::<usize>()) * steps.len());
            let mut all = earlier.remove(&service).unwrap_or_default();
            all.retain(|subject, _| steps.contains_key(subject));
            for (subject, step) in steps {
                let series = all.entry(subject).or_default();
                series.fine.push(step.point(1), fine);
                for ((tier, length), (every, _)) in series.coarse.iter_mut().zip(coarse).zip(COARSE)
                {
                    tier.add(&step, self.steps.is_multiple_of(every.into()), length);
                }
            }
            self.series.insert(service, all);
        }
    }

    /// Divides a series' `share` of points among its tiers. The middle one is the first to go short.
    fn lengths(&self, share: usize) -> (usize, [usize; COARSE.len()]) {
        let [(_, hours), (_, day)] = COARSE;
        let day = day.min(share / 2);
        let fine = self.fine_length.min(share - day).max(1);
        (fine, [hours.min(share.saturating_sub(day + fine)), day])
    }

    /// The fine points, newest first.
    pub(crate) fn latest(&self, service: &str, subject: &Subject) -> impl Iterator<Item = Point> {
        let points = self.find(service, subject).into_iter().flat_map(|it| it.fine.0.iter().rev());
        points.map(Packed::unpack)
    }

    pub(crate) fn sparkline(&self, service: &str, subject: &Subject) -> Vec<f32> {
        let points = self.find(service, subject).map(|it| it.fine.last(SPARKLINE_POINTS));
        points.into_iter().flatten().map(|point| point.rate).collect()
    }

    /// The points of the last `span`, from the finest tier that is meant to reach so far back.
    pub(crate) fn of(
        &self,
        service: &str,
        subject: &Subject,
        span: Option<Duration>,
    ) -> Option<proto::History> {
        let (series, fine_span) = (self.find(service, subject)?, STEP * self.fine_length as u32);
        let span = span.unwrap_or(fine_span);
        let count = |step: Duration| span.div_duration_f64(step).ceil() as usize;
        if span <= fine_span {
            return Some(self.with_points(series.fine.last(count(STEP)).collect()));
        }
        let reaches = |(every, length): &(u32, usize)| STEP * *every * *length as u32 >= span;
        let index = COARSE.iter().position(reaches).unwrap_or(COARSE.len() - 1);
        let (tier, every) = (&series.coarse[index], COARSE[index].0);
        let (step, begun) = (STEP * every, (self.steps % u64::from(every)) as u32);
        // Without the point that is under way, a day's chart would not show what is wrong now.
        let under_way = (begun > 0).then(|| tier.next.point(tier.steps));
        Some(proto::History {
            end: Some((self.end + STEP * ((every - begun) % every)).into()),
            step: step.try_into().ok(),
            points: tier.points.last(count(step)).chain(under_way).collect(),
        })
    }

    pub(crate) fn with_points(&self, points: Vec<Point>) -> proto::History {
        proto::History { end: Some(self.end.into()), step: STEP.try_into().ok(), points }
    }

    fn find(&self, service: &str, subject: &Subject) -> Option<&Series> {
        self.series.get(service)?.get(subject)
    }
}

impl Tier {
    fn add(&mut self, step: &Step, ends_a_point: bool, length: usize) {
        if step.instances > 0 && length > 0 {
            self.next.add_rates(step, Share::All, 1.0);
            self.next.open = self.next.open.max(step.open);
            self.next.instances = self.next.instances.max(step.instances);
            self.steps += 1;
        }
        if ends_a_point {
            let point = std::mem::take(&mut self.next).point(std::mem::take(&mut self.steps));
            self.points.push(point, length);
        } else {
            self.points.resize(length);
        }
    }
}

/// Oldest first. It begins full of gaps, so an aggregator takes no more memory after a day than after a minute.
#[derive(Debug, Default)]
struct Points(VecDeque<Packed>);

impl Points {
    fn resize(&mut self, length: usize) {
        if self.0.len() != length {
            let kept = self.0.iter().skip(self.0.len().saturating_sub(length)).copied();
            let gaps = std::iter::repeat_n(Packed::default(), length - kept.len());
            self.0 = gaps.chain(kept).collect();
        }
    }

    fn push(&mut self, point: Point, length: usize) {
        self.resize(length);
        if self.0.pop_front().is_some() {
            self.0.push_back(Packed::pack(point));
        }
    }

    /// The newest `count`, less any gap at their start.
    fn last(&self, count: usize) -> impl Iterator<Item = Point> {
        let newest = self.0.range(self.0.len().saturating_sub(count)..);
        newest.skip_while(|point| point.instances == 0).map(Packed::unpack)
    }
}

/// A point in 16 bytes. Times and the error percentage are kept as logarithms, which is exact to 0.02 %.
#[derive(Clone, Copy, Debug, Default)]
struct Packed {
    rate: f32,
    logarithms: [u16; 4],
    open: u16,
    instances: u16,
}

impl Packed {
    /// So that the longest time, in microseconds, just fits.
    const SCALE: f32 = 2_900.0;

    fn pack(point: Point) -> Self {
        let Point { rate, error_percent, mean_ms, p50_ms, p99_ms, open, instances } = point;
        let logarithm = |value: f32| ((value * 1e3).ln_1p() * Self::SCALE).round() as u16;
        let [open, instances] = [open, instances].map(|it| it.try_into().unwrap_or(u16::MAX));
        Self {
            rate,
            logarithms: [error_percent, mean_ms, p50_ms, p99_ms].map(logarithm),
            open,
            instances,
        }
    }

    fn unpack(&self) -> Point {
        let [error_percent, mean_ms, p50_ms, p99_ms] =
            self.logarithms.map(|it| (f32::from(it) / Self::SCALE).exp_m1() / 1e3);
        let (open, instances) = (self.open.into(), self.instances.into());
        let error_percent = error_percent.min(100.0);
        Point { rate: self.rate, error_percent, mean_ms, p50_ms, p99_ms, open, instances }
    }
}

#[cfg(test)]
mod tests {
    use muster_proto::turbine::Counts;

    use super::*;
    use crate::reading::{Shape, Timing};

    const TEN_MINUTES: Duration = Duration::from_mins(10);

    fn link(number: usize) -> Subject {
        Subject::Link(ServiceName::new(&number.to_string()))
    }

    fn step(success: u64, failure: u64, millis: u32) -> Step {
        let (mut step, calls) = (Step::default(), (success + failure) as u32);
        step.instances = 1;
        step.add_counts(&Counts { success, failure, ..Counts::default() }, STEP);
        let shape = Shape::Histogram([(millis * 1000, calls)].into());
        let timing = Timing { calls: calls.into(), mean_ms: millis.into(), shape, window: STEP };
        step.add_timing(&timing, STEP);
        step
    }

    fn links(service: &str, count: usize, step: &Step) -> BySubject<Step> {
        [(service.into(), (0..count).map(|at| (link(at), step.clone())).collect())].into()
    }

    fn record(history: &mut History, steps: usize, step: &Step) {
        (0..steps).for_each(|_| history.record(links("shop", 1, step), history.end + STEP));
    }

    fn rounded(point: &Point) -> [u32; 5] {
        let Point { rate, error_percent, mean_ms, p50_ms, p99_ms, .. } = *point;
        [rate, error_percent, mean_ms, p50_ms, p99_ms].map(|it| it.round() as u32)
    }

    #[test]
    fn a_day_is_kept_in_coarse_points_whose_percentiles_are_those_of_all_their_calls() {
        let mut history = History::new(TEN_MINUTES);
        record(&mut history, 25 * 1_800, &step(40, 0, 20));
        record(&mut history, 135, &step(40, 0, 20));
        record(&mut history, 15, &step(0, 40, 600));
        record(&mut history, 3, &step(80, 0, 20));

        let of = |span| history.of("shop", &link(0), span).unwrap();
        let (fine, hours, day) = (of(None), of(Some(TEN_MINUTES * 12)), of(Some(DAY)));
        assert_eq!([&fine, &hours, &day].map(|it| it.points.len()), [300, 241, 289]);
        assert_eq!([&fine, &hours, &day].map(|it| it.step.unwrap().seconds), [2, 30, 300]);
        assert_eq!(rounded(&hours.points[239]), [20, 100, 600, 598, 598]);
        assert_eq!(rounded(&day.points[287]), [20, 10, 78, 20, 598]);
        assert_eq!(rounded(&day.points[288]), [40, 0, 20, 20, 20], "the point that is under way");
        assert_eq!(day.end.unwrap().seconds - fine.end.unwrap().seconds, 294);
    }

    #[test]
    fn a_time_without_instances_is_a_gap_and_lowers_no_rate() {
        let mut history = History::new(TEN_MINUTES);
        record(&mut history, 5, &step(40, 0, 20));
        record(&mut history, 25, &Step::default());
        let points = history.of("shop", &link(0), Some(TEN_MINUTES * 2)).unwrap().points;
        let points: Vec<_> = points.iter().map(|it| (it.rate, it.instances)).collect();
        assert_eq!(points, [(20.0, 1), (0.0, 0)]);
        history.record(BySubject::default(), SystemTime::now());
        assert_eq!(history.of("shop", &link(0), None), None);
    }

    #[test]
    fn a_service_with_very_many_series_stays_in_the_bound_and_costs_no_other_its_history() {
        let (mut history, step) = (History::new(TEN_MINUTES), step(1, 0, 1));
        record(&mut history, 300, &step);
        let mut crowded = links("shop", 1, &step);
        crowded.extend(links("noisy", 10_000, &step));
        history.record(crowded, SystemTime::now());
        assert_eq!(history.of("shop", &link(0), None).unwrap().points.len(), 300);
        let room = history.series.values().flat_map(HashMap::values).map(|series| {
            let coarse = series.coarse.iter().map(|tier| tier.points.0.capacity());
            series.fine.0.capacity() + coarse.sum::<usize>()
        });
        assert!(room.sum::<usize>() <= MAX_POINTS);
        assert_eq!(history.lengths(MAX_POINTS / 3_000), (300, [240, 288]));
    }
}
