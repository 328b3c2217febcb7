//! Reports on a rollout's watchers and judges it, twice a second for as long as it is under way.

use std::time::{Duration, Instant, SystemTime};

use muster_proto::{
    config as proto,
    rollout::{Report, Rollout, RolloutState, ledger_content::Kind},
};
use tokio::time::{MissedTickBehavior, interval};

use super::{Controller, observer::Observer};
use crate::{
    ledger::{Contact, track_key},
    rollout::{Facts, Judge, track},
};

const TICK: Duration = Duration::from_millis(500);
/// How often a report that has not changed is sent again.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// What this server's judge makes of a rollout at present.
#[derive(Clone, Debug)]
pub(super) struct Progress {
    pub(super) generation: u32,
    pub(super) waiting_for: String,
    /// Since when no step's wait has been running.
    pub(super) held_up_since: Option<Instant>,
    pub(super) wait_left: Option<Duration>,
    pub(super) instances: usize,
    pub(super) note: Option<String>,
}

impl Controller {
    /// Never returns.
    pub(super) async fn run_trials(&self, selector: &proto::Selector) {
        let (ledger, key) = (&self.catalog.ledger, track_key(selector));
        // Unlike the ledger's own signal, this one comes once for many changes.
        let mut changes = self.catalog.signal.subscribe();
        loop {
            if let Some(track) = ledger.track(selector)
                && let Some(rollout) = track::trial(&track)
            {
                let observer = Observer::new(self, rollout);
                tokio::select! {
                    () = self.judge(selector, track.generation, &observer) => {}
                    () = observer.follow_registry() => {}
                }
            } else {
                self.reports.lock().remove(&key);
                self.progress.lock().remove(&key);
                _ = changes.changed().await;
            }
        }
    }

    async fn judge(&self, selector: &proto::Selector, generation: u32, observer: &Observer<'_>) {
        let (ledger, key) = (&self.catalog.ledger, track_key(selector));
        let (mut judge, mut ticks, mut sent) = (Judge::default(), interval(TICK), None);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let totals = observer.totals().await;
            let Some(track) = ledger.track(selector).filter(|it| it.generation == generation)
            else {
                return;
            };
            let Some(rollout) = track::trial(&track) else { return };
            let (report, now) =
                (Report { server: self.id, ..self.seats.report(&track) }, Instant::now());
            let health = observer.health(rollout, now);
            let verdict = {
                let mut reports = self.reports.lock();
                let reports = reports.entry(key.clone()).or_default();
                reports.insert(report.clone(), now);
                let facts = Facts {
                    reports: reports.fresh(generation, now).collect(),
                    is_connected: ledger.contact() == Contact::Current && health.is_some(),
                    health: &health.unwrap_or_default(),
                    totals: totals.as_deref(),
                };
                judge.judge(&track, &facts, now)
            };
            self.note_progress(&key, generation, &judge, rollout);
            if let Some(verdict) = verdict {
                let next = track::apply(&track, verdict, SystemTime::now());
                if let Err(failure) = self.publish(&track, next).await {
                    judge.waiting_for = failure.message().to_owned();
                    self.note_progress(&key, generation, &judge, rollout);
                }
            }
            let is_known =
                sent.as_ref().is_some_and(|(it, at)| *it == report && now - *at < HEARTBEAT);
            if !is_known && self.put(Kind::Report(report.clone())).await.is_ok() {
                sent = Some((report, now));
            }
        }
    }

    fn note_progress(&self, key: &str, generation: u32, judge: &Judge, rollout: &Rollout) {
        let mut all = self.progress.lock();
        let earlier = all.get(key).filter(|it| it.generation == generation);
        let since = earlier.and_then(|it| it.held_up_since).unwrap_or_else(Instant::now);
        let is_rolling = rollout.state() == RolloutState::Rolling;
        let progress = Progress {
            generation,
            waiting_for: judge.waiting_for.clone(),
            held_up_since: (is_rolling && judge.wait_left.is_none() && judge.instances > 0)
                .then_some(since),
            wait_left: judge.wait_left,
            instances: judge.instances,
            note: judge.note(rollout).filter(|_| judge.wait_left.is_some()),
        };
        all.insert(key.to_owned(), progress);
    }
}
