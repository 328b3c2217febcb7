//! The last minutes of each command, for charts. All commands share a fixed number of points, so memory is bounded.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, SystemTime},
};

use muster_proto::{
    ServiceName,
    turbine::{self as proto, Point},
};

use crate::{
    merge::Merged,
    reading::{MAX_COMMANDS, error_percent},
    snapshot::{Cluster, Snapshot},
};

pub(crate) const STEP: Duration = Duration::from_secs(2);
const SPARKLINE_POINTS: usize = 60;
/// For all commands together, 28 MB. With more commands than fit, those of the largest services keep less.
const MAX_POINTS: usize = 1_000_000;
/// A command's history outlasts the restart of its only instance.
const KEPT_WHILE_ABSENT: usize = 60;
/// The most histories that a service keeps of absent commands, or one whose names keep changing would pile them up.
const MAX_ABSENT: usize = 2 * MAX_COMMANDS;

/// Service, cluster and command.
type Key = (ServiceName, Arc<str>, Arc<str>);

#[derive(Debug)]
pub(crate) struct History {
    series: HashMap<Key, Series>,
    length: usize,
    end: SystemTime,
}

#[derive(Debug, Default)]
struct Series {
    points: VecDeque<Point>,
    steps_absent: usize,
}

impl History {
    pub(crate) fn new(span: Duration) -> Self {
        let length = span.div_duration_f64(STEP) as usize;
        Self { series: HashMap::new(), length, end: SystemTime::UNIX_EPOCH }
    }

    /// Adds a point to every series. Call it once a [`STEP`].
    pub(crate) fn record(&mut self, snapshot: &Snapshot, now: SystemTime) {
        self.end = now;
        let mut present = HashMap::new();
        for cluster in snapshot.clusters() {
            for command in &cluster.commands {
                let key = key(cluster, &command.name);
                self.series.entry(key.clone()).or_default();
                present.insert(key, &command.merged);
            }
        }
        let (lengths, mut absent) = (self.lengths(), HashMap::<_, usize>::new());
        self.series.retain(|key, Series { points, steps_absent }| {
            let merged = present.get(key).copied();
            *steps_absent = if merged.is_some() { 0 } else { *steps_absent + 1 };
            let length = lengths[&key.0];
            points.drain(..points.len().saturating_sub(length - 1));
            points.push_back(merged.map(point).unwrap_or_default());
            points.shrink_to(length);
            merged.is_some() || {
                let absent = absent.entry(key.0.clone()).or_default();
                *absent += 1;
                *steps_absent <= KEPT_WHILE_ABSENT && *absent <= MAX_ABSENT
            }
        });
    }

    /// How many points each command of a service may keep. Services get equal shares, and what the small ones leave
    /// goes to the large.
    fn lengths(&self) -> HashMap<ServiceName, usize> {
        let mut commands = HashMap::<_, usize>::new();
        self.series.keys().for_each(|(service, ..)| *commands.entry(service).or_default() += 1);
        let mut commands = Vec::from_iter(commands);
        commands.sort_unstable_by_key(|(_, count)| *count);
        let (services, mut left) = (commands.len(), MAX_POINTS);
        let lengths = commands.into_iter().enumerate().map(|(served, (service, count))| {
            let length = self.length.min(left / (services - served) / count).max(1);
            left = left.saturating_sub(length * count);
            (service.clone(), length)
        });
        lengths.collect()
    }

    pub(crate) fn sparkline(&self, cluster: &Cluster, command: &Arc<str>) -> Vec<f32> {
        let Some(Series { points, .. }) = self.series.get(&key(cluster, command)) else {
            return Vec::new();
        };
        points.range(points.len().saturating_sub(SPARKLINE_POINTS)..).map(|it| it.rate).collect()
    }

    pub(crate) fn of(&self, service: &str, cluster: &str, command: &str) -> Option<proto::History> {
        let series = self.series.get(&(service.into(), cluster.into(), command.into()))?;
        Some(self.with_points(series.points.iter().copied().collect()))
    }

    pub(crate) fn with_points(&self, points: Vec<Point>) -> proto::History {
        proto::History { end: Some(self.end.into()), step: STEP.try_into().ok(), points }
    }
}

fn key(cluster: &Cluster, command: &Arc<str>) -> Key {
    (cluster.service.clone(), cluster.name.clone(), command.clone())
}

fn point(merged: &Merged) -> Point {
    Point {
        rate: merged.rate as f32,
        error_percent: error_percent(&merged.counts) as f32,
        mean_ms: merged.mean_ms() as f32,
        p50_ms: merged.percentile_ms(50.0),
        p99_ms: merged.percentile_ms(99.0),
        open: merged.open(),
        instances: merged.readings,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::Command;

    fn snapshot(commands: usize, rate: f64) -> Snapshot {
        snapshot_of("shop", commands, rate)
    }

    fn snapshot_of(service: &str, commands: usize, rate: f64) -> Snapshot {
        let command = |number: usize| Command {
            name: number.to_string().into(),
            callee: None,
            merged: Merged { rate, ..Merged::default() },
            stale: 0,
            event: Default::default(),
        };
        let cluster = Cluster {
            service: service.into(),
            name: service.into(),
            summary: Default::default(),
            commands: (0..commands).map(command).collect(),
            pools: Default::default(),
        };
        Snapshot { services: [(service.into(), [cluster].into())].into(), ..Snapshot::default() }
    }

    fn rates(history: &History) -> Option<Vec<f32>> {
        Some(history.of("shop", "shop", "0")?.points.iter().map(|point| point.rate).collect())
    }

    #[test]
    fn keeps_the_newest_points_and_forgets_a_command_that_has_gone() {
        let mut history = History::new(3 * STEP);
        (1..=5).for_each(|rate| history.record(&snapshot(1, rate.into()), SystemTime::now()));
        assert_eq!(rates(&history).unwrap(), [3.0, 4.0, 5.0]);
        history.record(&Snapshot::default(), SystemTime::now());
        assert_eq!(rates(&history).unwrap(), [4.0, 5.0, 0.0]);
        (0..KEPT_WHILE_ABSENT)
            .for_each(|_| history.record(&Snapshot::default(), SystemTime::now()));
        assert_eq!(rates(&history), None);
    }

    #[test]
    fn a_service_with_very_many_commands_costs_no_other_its_history() {
        let mut history = History::new(300 * STEP);
        (0..300).for_each(|_| history.record(&snapshot(1, 1.0), SystemTime::now()));
        let mut crowded = snapshot(1, 1.0);
        crowded.services.extend(snapshot_of("noisy", 10_000, 1.0).services);
        history.record(&crowded, SystemTime::now());
        assert_eq!(rates(&history).unwrap().len(), 300);
        history.record(&snapshot(1, 1.0), SystemTime::now());
        assert_eq!(history.series.len(), 1 + MAX_ABSENT);
    }

    #[test]
    fn more_commands_each_keep_less() {
        let mut history = History::new(300 * STEP);
        (0..300).for_each(|_| history.record(&snapshot(1, 1.0), SystemTime::now()));
        for (commands, points) in [(3_333, 300), (3_334, 299)] {
            history.record(&snapshot(commands, 1.0), SystemTime::now());
            assert_eq!(rates(&history).unwrap().len(), points);
        }
        history.record(&snapshot(10_000, 1.0), SystemTime::now());
        let room: usize = history.series.values().map(|series| series.points.capacity()).sum();
        assert!(room <= MAX_POINTS);
        assert_eq!(rates(&history).unwrap().len(), MAX_POINTS / 10_000);
    }
}
