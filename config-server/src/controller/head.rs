//! Compares a track with the newest commit, and begins a rollout or settles.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

use muster_properties::canonical_key;
use muster_proto::{
    config as proto,
    rollout::{Pin, RolloutState, Track},
};
use tokio::time::timeout;
use tonic::Status;

use super::Controller;
use crate::{
    environment::Environment,
    error::ReadError,
    ledger::Contact,
    rollout::{
        Policy,
        track::{self, Head, same_commits},
    },
    selector::Selector,
    source::Freshness,
};

const RETRY: Duration = Duration::from_secs(1);
/// A fetch that ended this long after some moment is taken to have begun after it.
const LONGEST_FETCH: Duration = Duration::from_secs(60);
const MAX_TEXT_BYTES: usize = 200;

impl Controller {
    /// Never returns.
    pub(super) async fn follow_head(&self, selector: &proto::Selector) {
        let (mut signal, mut seen) = (self.catalog.signal.subscribe(), None);
        loop {
            let mut patience = Duration::MAX;
            if let Some(track) = self.catalog.ledger.track(selector).filter(|it| it.guarded) {
                let commits = (track.generation, track.settled.clone());
                seen.take_if(|(known, _)| *known != commits);
                let (_, since) = seen.get_or_insert((commits, SystemTime::now()));
                if self.catalog.ledger.contact() == Contact::Current
                    && let Err(failure) = self.catch_up(&track, *since).await
                {
                    tracing::debug!(reason = failure.message(), "cannot follow the head");
                    // A fault in the files lasts until they change.
                    if failure.code() == tonic::Code::Unavailable {
                        patience = RETRY;
                    }
                }
            }
            _ = timeout(patience, signal.changed()).await;
        }
    }

    /// Has `track`, whose commits this server has known `since`, respond to a hold or else to the head.
    pub(super) async fn catch_up(&self, track: &Track, since: SystemTime) -> Result<(), Status> {
        let selector = Selector::try_from(track.selector.clone().unwrap_or_default())?;
        let follow = async || {
            let head = self.head(&selector, track).await?;
            Ok::<_, ReadError>(head.and_then(|head| track::follow(track, &head, SystemTime::now())))
        };
        let next = match self.catalog.held_commits(&self.catalog.ledger.plan(&selector), track) {
            Some(held) => track::hold(track, held, SystemTime::now()),
            None if follow().await?.is_none() => None,
            None => {
                // Another server may have set the track by a newer head. From here, that looks like a force push.
                self.fetch(&selector, since).await?;
                follow().await?
            }
        };
        let Some(mut next) = next else { return Ok(()) };
        if let Some(rollout) = next.rollout.as_mut().filter(|_| next.generation > track.generation)
        {
            for pin in rollout.from.iter_mut().chain(&mut rollout.to) {
                *pin = self.described(&selector, pin.clone()).await?;
            }
        }
        self.publish(track, next).await.map(drop)
    }

    /// Makes sure that the selector's repositories have been fetched after `since`.
    pub(super) async fn fetch(
        &self,
        selector: &Selector,
        since: SystemTime,
    ) -> Result<(), ReadError> {
        for store in self.catalog.stores(selector, Freshness::Polled).await? {
            let Some(mirror) = store.mirror() else { continue };
            if mirror.health().0.is_none_or(|fetched| fetched < since + LONGEST_FETCH) {
                mirror.fetch_now().await.map_err(|trouble| {
                    ReadError::unavailable(format!(
                        "cannot fetch {}: {trouble}",
                        store.layout.location
                    ))
                })?;
            }
        }
        Ok(())
    }

    /// `None` if there is plainly nothing to do.
    async fn head(&self, selector: &Selector, track: &Track) -> Result<Option<Head>, ReadError> {
        let pins = self.catalog.files_at(selector, &[]).await?.pins();
        let is_taken_back = track::state(track) == RolloutState::TakenBack;
        let open = track.rollout.as_ref().filter(|it| it.state().is_under_way() || is_taken_back);
        // A work tree's uncommitted edits are no part of it.
        let newest = self.catalog.files_at(selector, &pins).await?;
        if open.is_none() && same_commits(&pins, &track.settled) && newest.policy().is_some() {
            return Ok(None);
        }
        // A commit that was force-pushed away may be missing here. The head then counts as differing from it.
        let settled = self.catalog.files_at(selector, &track.settled).await.ok();
        let tried = match open {
            Some(rollout) => self.catalog.files_at(selector, &rollout.to).await.ok(),
            None => None,
        };
        let has_values_of = |it: &Option<Arc<Environment>>| {
            it.as_ref().is_some_and(|it| it.digest() == newest.digest())
        };
        let policy = newest.policy().cloned();
        Ok(Some(Head {
            settled_policy: match &settled {
                Some(settled) => settled.policy().cloned(),
                None => policy.clone().or(Some(Ok(Policy::default()))),
            },
            has_settled_values: has_values_of(&settled),
            has_tried_values: has_values_of(&tried),
            revises_tried: tried.as_ref().is_none_or(|tried| {
                !changed_keys(settled.as_deref(), tried)
                    .is_disjoint(&changed_keys(Some(tried), &newest))
            }),
            pins,
            policy,
        }))
    }

    /// Adds the commit's author and subject, if it can be read.
    pub(super) async fn described(&self, selector: &Selector, pin: Pin) -> Result<Pin, ReadError> {
        let stores = self.catalog.stores(selector, Freshness::Polled).await?;
        let id = pin.id().to_owned();
        let found = self.catalog.offload(&stores, move |stores| {
            let checkouts = stores.iter().filter_map(|store| store.check_out(Some(&id)).ok());
            Ok(checkouts.into_iter().find_map(|it| it.summary(it.commit?)))
        });
        let Some(mut commit) = found.await? else { return Ok(pin) };
        for text in [&mut commit.author, &mut commit.subject] {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        }
        Ok(Pin { commit: Some(commit), ..pin })
    }
}

fn changed_keys(before: Option<&Environment>, after: &Environment) -> HashSet<String> {
    after.changes_since(before).into_iter().map(|(key, ..)| canonical_key(key)).collect()
}
