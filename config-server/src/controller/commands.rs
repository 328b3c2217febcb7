//! What operators ask about holds and rollouts, and do to them. The edge has checked their grants.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

use muster_proto::{
    config::{self as proto, Commit},
    rollout::{Action, Hold, Pin, Rollout, RolloutState as State, Track, ledger_content::Kind},
};
use tokio::time::timeout;
use tonic::Status;

use super::{Controller, news};
use crate::{
    error::ReadError,
    ledger::{self, Contact, selector_of, track_key},
    rollout::track,
    selector::Selector,
    source::Freshness,
    store::Store,
};

/// How many times a change is tried, when others get in first.
const ATTEMPTS: usize = 5;
/// How many of an application's combinations of profiles a hold looks at.
const MAX_SELECTORS: usize = 32;
/// How long a command waits for a registry that is being reached, as just after a start.
const CONTACT_WAIT: Duration = Duration::from_secs(2);
const MAX_HELD_LABELS: usize = 32;

impl Controller {
    /// Every track's latest rollout.
    pub(crate) fn rollouts(&self, wanted: impl Fn(&proto::Selector) -> bool) -> Vec<Rollout> {
        let mut tracks = self.catalog.ledger.tracks();
        tracks.retain(|it| {
            it.selector.as_ref().is_some_and(&wanted) && (it.guarded || it.rollout.is_some())
        });
        tracks.sort_by_cached_key(|track| track_key(&selector_of(track)));
        tracks.iter().map(|track| self.shown(track)).collect()
    }

    /// What to say of an application that has a policy and no track.
    pub(crate) async fn unwatched(&self, application: &Selector) -> Vec<Rollout> {
        let mut rollouts = Vec::new();
        for selector in self.in_use(application, |_| true) {
            if let Ok(found) = self.catalog.files_at(&selector, &[]).await
                && found.policy().is_some()
                && !found.pins().is_empty()
            {
                rollouts.push(Rollout {
                    selector: Some((&selector).into()),
                    state: State::NotPossible.into(),
                    to: found.pins(),
                    reason: track::NO_WATCHERS.into(),
                    ..Rollout::default()
                });
            }
        }
        rollouts
    }

    /// Has an application's tracks respond to all that was pushed before the call. Fails if that does not load.
    pub(crate) async fn follow_push(&self, application: &Selector) -> Result<(), Status> {
        let now = SystemTime::now();
        self.require_contact().await?;
        for selector in self.in_use(application, |_| true) {
            let track = || self.catalog.ledger.track(&(&selector).into()).filter(|it| it.guarded);
            // Someone may once have read a label that has gone since.
            let is_vital = track().is_some() || selector == *application;
            let read = async {
                self.fetch(&selector, now).await?;
                self.catalog.files_at(&selector, &[]).await
            };
            match read.await.map(|head| head.faults().next().cloned()) {
                Ok(Some(fault)) if is_vital => return Err(ReadError::Broken(fault).into()),
                Err(error) if is_vital && !matches!(error, ReadError::NotFound(_)) => {
                    return Err(error.into());
                }
                Err(_) => continue,
                Ok(_) => {}
            }
            let mut seen = None;
            while let Some(track) = track().filter(|track| seen.as_ref() != Some(track)) {
                self.catch_up(&track, now).await?;
                seen = Some(track);
            }
        }
        Ok(())
    }

    pub(crate) async fn control(
        &self,
        wanted: impl Fn(&Track) -> bool,
        action: Action,
        by: &str,
    ) -> Result<Vec<Rollout>, Status> {
        self.require_contact().await?;
        let (ledger, mut changed) = (&self.catalog.ledger, Vec::new());
        let tracks = ledger.tracks().into_iter().filter(|track| wanted(track));
        for selector in Vec::from_iter(tracks.map(|track| selector_of(&track))) {
            for attempt in 1.. {
                let Some(track) = ledger.track(&selector) else { break };
                let Some(next) = track::command(&track, action, by, SystemTime::now()) else {
                    break;
                };
                if self.publish(&track, next.clone()).await? {
                    changed.push(self.shown(&next));
                    break;
                } else if attempt == ATTEMPTS {
                    return Err(contended());
                }
            }
        }
        Ok(changed)
    }

    pub(crate) async fn hold(
        &self,
        selector: &Selector,
        commit: &str,
        by: &str,
    ) -> Result<Hold, Status> {
        self.require_contact().await?;
        // An operator in a hurry should not wait for a remote, unless the commit can only be there.
        let (pin, selectors) = match self.find(selector, commit).await {
            Err(ReadError::NotFound(_)) => {
                self.fetch(selector, SystemTime::now()).await?;
                self.find(selector, commit).await?
            }
            found => found?,
        };
        for selector in &selectors {
            let found = self.catalog.files_at(selector, std::slice::from_ref(&pin)).await?;
            if let Some(fault) =
                found.faults().find(|_| found.pins().iter().all(|it| it.id() != pin.id()))
            {
                return Err(ReadError::Broken(Arc::clone(fault)).into());
            }
        }
        let pin = self.described(selector, pin).await?;
        let context = &self.catalog.context;
        let (hold, earlier) = self
            .change_hold(selector.application(), by, |pins| {
                pins.retain(|it| context.pin_for([it], &pin.repository, &pin.label).is_none());
                pins.push(pin.clone());
            })
            .await?;
        if hold.pins != earlier {
            self.tell(news::of_hold(&hold, &[pin], false));
        }
        Ok(hold)
    }

    /// An empty `label` releases all.
    pub(crate) async fn release(
        &self,
        application: &str,
        label: &str,
        by: &str,
    ) -> Result<(), Status> {
        self.require_contact().await?;
        // So that the rollout which follows begins from the held commit.
        for track in self.catalog.ledger.tracks().iter().filter(|track| track.guarded) {
            if selector_of(track).application == application {
                _ = self.catch_up(track, SystemTime::now()).await;
            }
        }
        let release =
            |pins: &mut Vec<Pin>| pins.retain(|pin| !label.is_empty() && pin.label != label);
        let (hold, mut released) = self.change_hold(application, by, release).await?;
        released.retain(|pin| !hold.pins.contains(pin));
        if released.is_empty() {
            return Err(Status::not_found(format!("{application} has no such hold")));
        }
        self.tell(news::of_hold(&hold, &released, true));
        Ok(())
    }

    /// Returns the hold, and the pins that it had before.
    async fn change_hold(
        &self,
        application: &str,
        by: &str,
        change: impl Fn(&mut Vec<Pin>),
    ) -> Result<(Hold, Vec<Pin>), Status> {
        for _ in 0..ATTEMPTS {
            let earlier =
                Arc::unwrap_or_clone(self.catalog.ledger.hold(application).unwrap_or_default());
            // The time is its rank, so it must rise even if this server's clock is behind.
            let since =
                SystemTime::now().max(ledger::time(earlier.since) + Duration::from_micros(1));
            let (application, by, since) = (application.into(), by.into(), Some(since.into()));
            let mut hold = Hold { application, pins: earlier.pins.clone(), by, since };
            change(&mut hold.pins);
            if hold.pins == earlier.pins {
                return Ok((earlier, hold.pins));
            } else if hold.pins.len() > MAX_HELD_LABELS {
                return Err(Status::resource_exhausted(format!(
                    "at most {MAX_HELD_LABELS} labels may be held"
                )));
            } else if self.put(Kind::Hold(hold.clone())).await? {
                return Ok((hold, earlier.pins));
            }
        }
        Err(contended())
    }

    /// The pin for a hold at `commit`, and the selectors in use that it applies to.
    async fn find(
        &self,
        selector: &Selector,
        commit: &str,
    ) -> Result<(Pin, Vec<Selector>), ReadError> {
        let mut stores = self.catalog.stores(selector, Freshness::Polled).await?;
        stores.retain(|store| !store.layout.is_folder);
        let (asked, named) = (selector.clone(), commit.to_owned());
        let found = self.catalog.offload(&stores, move |stores| {
            let named = Some(&*named).filter(|it| !it.is_empty());
            let found = stores.iter().find_map(|store| {
                let commit = store.check_out(named.or(asked.label())).ok()?.commit?;
                Some((Arc::clone(store), commit))
            });
            let missing = || {
                format!(
                    "{} has no commit {:?}",
                    asked.application(),
                    named.or(asked.label()).unwrap_or("HEAD")
                )
            };
            let (store, commit) = found.ok_or_else(|| ReadError::NotFound(missing()))?;
            let label = store.check_out(asked.label())?.label;
            let is_default = store.check_out(None).is_ok_and(|default| default.label == label);
            Ok((store, label, is_default, commit))
        });
        let (store, label, is_default, found) = found.await?;
        let selectors = self.in_use(selector, |it| it.label().map_or(is_default, |it| it == label));
        let id = match commit {
            "" => self.previous(store.clone(), &label, &selectors).await?,
            _ => found.to_string(),
        };
        let commit = Some(Commit { id, ..Commit::default() });
        Ok((Pin { repository: store.layout.location.clone(), label, commit }, selectors))
    }

    /// The commit that a hold goes to when none is named. Asking twice gives the same one.
    async fn previous(
        &self,
        store: Arc<Store>,
        label: &str,
        selectors: &[Selector],
    ) -> Result<String, ReadError> {
        let plans = Vec::from_iter(selectors.iter().map(|it| self.catalog.ledger.plan(it)));
        let tracks = plans.iter().filter_map(|plan| plan.track.as_deref());
        let is_open =
            |it: &&Track| track::trial(it).is_some() || track::state(it) == State::TakenBack;
        let left = tracks.filter(is_open).flat_map(|track| &track.settled);
        let pins = plans.iter().flat_map(|plan| plan.held()).chain(left);
        if let Some(pin) = self.catalog.context.pin_for(pins, &store.layout.location, label) {
            return Ok(pin.id().to_owned());
        }
        let (label, selectors) = (label.to_owned(), selectors.to_vec());
        let newest = self.catalog.offload(std::slice::from_ref(&store), move |stores| {
            let checkout = stores[0].check_out(Some(&label))?;
            let found =
                selectors.iter().filter_map(|selector| checkout.previous(selector).transpose());
            Ok(found.collect::<Result<Vec<_>, _>>()?.into_iter().min())
        });
        let missing =
            || ReadError::NotFound("no earlier commit has other values, so name one".into());
        Ok(newest.await?.ok_or_else(missing)?.1.to_string())
    }

    /// `given`, and those selectors of its application that have a track or have been read here and are `wanted`.
    fn in_use(&self, given: &Selector, wanted: impl Fn(&Selector) -> bool) -> Vec<Selector> {
        let tracked = self.catalog.ledger.tracks().into_iter().map(|track| selector_of(&track));
        let tracked = tracked.filter(|selector| selector.application == given.application());
        let read = self.catalog.selectors_of(given.application());
        let all =
            tracked.chain(read.iter().map(Into::into)).filter_map(|it| Selector::try_from(it).ok());
        let mut seen = BTreeSet::new();
        let all = [given.clone()].into_iter().chain(all.filter(wanted));
        all.filter(|selector| seen.insert(selector.clone())).take(MAX_SELECTORS).collect()
    }

    fn shown(&self, track: &Track) -> Rollout {
        let mut rollout = track.rollout.clone().unwrap_or_else(|| Rollout {
            selector: track.selector.clone(),
            state: State::Done.into(),
            to: track.settled.clone(),
            reason: "no commit has changed its values since instances began to watch".into(),
            ..Rollout::default()
        });
        let progress = self.progress.lock().get(&track_key(&selector_of(track))).cloned();
        if let Some(progress) = progress
            .filter(|it| it.generation == track.generation && rollout.state().is_under_way())
        {
            rollout.instances = progress.instances as u32;
            rollout.reason = progress.waiting_for;
            rollout.wait_left = progress.wait_left.and_then(|left| left.try_into().ok());
            rollout.notes.extend(progress.note);
        }
        if rollout.state() == State::Paused {
            (rollout.reason, rollout.wait_left) = (format!("{} paused it", rollout.by), None);
        }
        rollout
    }

    async fn require_contact(&self) -> Result<(), Status> {
        let ledger = &self.catalog.ledger;
        let mut changes = ledger.changed.subscribe();
        let reaching = async {
            while matches!(ledger.contact(), Contact::Lost(_)) {
                _ = changes.changed().await;
            }
        };
        _ = timeout(CONTACT_WAIT, reaching).await;
        (ledger.contact() == Contact::Current).then_some(()).ok_or_else(|| self.out_of_contact())
    }
}

fn contended() -> Status {
    Status::aborted("others keep changing it at the same time, so try again")
}
