//! Has the stores keep the commits that the ledger names, and raises a problem for one that must be served and is missing.

use std::{collections::HashMap, sync::Arc};

use muster_proto::{
    journal::{Problem, Severity},
    rollout::{Pin, RolloutState},
};

use super::{Controller, news::services};
use crate::{ledger::selector_of, rollout::track, source::Freshness, store::Store};

impl Controller {
    /// Never returns.
    pub(super) async fn keep_commits(&self) {
        let (ledger, mut signal) = (&self.catalog.ledger, self.catalog.signal.subscribe());
        let mut had_any = true;
        while signal.changed().await.is_ok() {
            // Each with an application that is served it, if one is.
            let mut wanted = HashMap::<Pin, Option<String>>::new();
            for track in ledger.tracks().iter().filter(|track| track.guarded) {
                let is_open =
                    track::trial(track).is_some() || track::state(track) == RolloutState::TakenBack;
                for tried in track.rollout.iter().filter(|_| is_open).flat_map(|it| &it.to) {
                    wanted.entry(tried.clone()).or_default();
                }
                let application = selector_of(track).application;
                wanted.extend(
                    track.settled.iter().map(|pin| (pin.clone(), Some(application.clone()))),
                );
            }
            for hold in ledger.holds() {
                wanted.extend(
                    hold.pins.iter().map(|pin| (pin.clone(), Some(hold.application.clone()))),
                );
            }
            if !ledger.has_read() || (wanted.is_empty() && !had_any) {
                continue;
            }
            had_any = !wanted.is_empty();
            let mut missing = self.keep(wanted.keys().cloned().collect()).await;
            missing.retain(|(_, pin)| wanted[pin].is_some());
            if !missing.is_empty() {
                // Another server may have fetched it first.
                for (store, _) in &missing {
                    _ = store.refresh(Freshness::Forced).await;
                }
                missing = self.keep(wanted.keys().cloned().collect()).await;
            }
            let problems = missing.iter().filter_map(|(_, pin)| {
                let application = wanted[pin].as_ref()?;
                let cause = format!(
                    "{application} is to be served commit {pin}, which a config server does not have, so that server \
                     refuses its reads. Push the commit to any branch, or hold the application at another."
                );
                let problem = Problem::new(Severity::Critical, "commit_missing", application, cause);
                Some(problem.in_service(services(application).last()?).with("commit", pin.id()))
            });
            self.journal.raise("kept commits", problems.collect());
        }
    }

    /// Keeps these commits and no others, and returns those that are missing.
    async fn keep(&self, pins: Vec<Pin>) -> Vec<(Arc<Store>, Pin)> {
        let (context, mut stores) = (Arc::clone(&self.catalog.context), self.catalog.open_stores());
        stores.retain(|store| !store.layout.is_folder);
        let keeping = self.catalog.offload(&stores, move |stores| {
            context.kept.retain(&pins.iter().map(Pin::id).collect());
            let mut missing = Vec::new();
            for pin in &pins {
                let fitting = stores.iter().filter(|store| {
                    context.pin_for([pin], &store.layout.location, &pin.label).is_some()
                        && store.repository().is_some()
                });
                let has_it = |store: &Arc<Store>| {
                    let warn = |error: &_| tracing::warn!("cannot keep commit {pin}: {error:#}");
                    store.keep(pin).inspect_err(warn).unwrap_or(true)
                };
                if !fitting.clone().any(has_it) {
                    missing.extend(fitting.take(1).map(|store| (Arc::clone(store), pin.clone())));
                }
            }
            Ok(missing)
        });
        keeping.await.unwrap_or_default()
    }
}
