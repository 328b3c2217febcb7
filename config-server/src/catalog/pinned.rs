//! Reads that are served an earlier commit than the head, because of a hold or a rollout.

use std::{ptr, sync::Arc, time::Instant};

use muster_proto::rollout::{Pin, Track};

use super::{Answer, Catalog};
use crate::{
    environment::Environment,
    error::ReadError,
    ledger::Plan,
    rollout::track,
    selector::Selector,
    source::{Freshness, Request, Snapshot, Source},
};

/// The last part says whether sources other than files are read too.
pub(super) type Key = (Selector, Vec<Pin>, bool);

type Outcome = Result<Arc<Environment>, ReadError>;

impl Catalog {
    /// Like [`answer`](Self::answer), but a head that refers to a secret which Vault refuses does not keep an earlier
    /// commit from being served.
    pub(crate) async fn head(
        self: &Arc<Self>,
        selector: &Selector,
        freshness: Freshness,
    ) -> Result<Arc<Answer>, ReadError> {
        match self.answer(selector, freshness).await {
            Err(error) if self.referred_to.is_some() && self.ledger.plan(selector).has_pins() => {
                let request = self.request(selector, freshness);
                let snapshots = Box::pin(self.snapshots(&request, None)).await?;
                Ok(Arc::new(Answer { outcome: Err(error), snapshots, references: None }))
            }
            answer => answer,
        }
    }

    /// What a reader is served in place of `head`, unless it is a canary.
    pub(crate) async fn served(&self, selector: &Selector, head: &Answer) -> Outcome {
        self.served_by(&self.plan(selector).await, selector, head).await
    }

    pub(crate) async fn plan(&self, selector: &Selector) -> Plan {
        if !self.ledger.opened.initialized() {
            Box::pin(self.ledger.opened.wait()).await;
        }
        self.ledger.plan(selector)
    }

    pub(crate) async fn served_by(
        &self,
        plan: &Plan,
        selector: &Selector,
        head: &Answer,
    ) -> Outcome {
        if let Some(reason) = &plan.unread
            && head.outcome.as_ref().is_ok_and(|found| found.policy().is_some())
        {
            return Err(ReadError::unavailable(format!(
                "{} has a rollout policy, and this server has never read which commit it is at: {reason}",
                selector.application()
            )));
        }
        if !plan.siblings.is_empty() {
            // It has no rollouts of its own, but must not run ahead of the profiles that have.
            let settled = plan.siblings.iter().flat_map(|track| &track.settled);
            match self.at(selector, plan.held().chain(settled), head).await {
                Ok(found) if found.policy().is_none() => {}
                Err(ReadError::Broken(_)) => {}
                outcome => return outcome,
            }
        }
        let settled = plan.track.iter().flat_map(|track| &track.settled);
        self.at(selector, plan.held().chain(settled), head).await
    }

    /// The commits that readers are served, or none if those are the heads.
    pub(crate) async fn pins_served(
        self: &Arc<Self>,
        selector: &Selector,
    ) -> Result<Vec<Pin>, ReadError> {
        let plan = self.plan(selector).await;
        if !plan.has_pins() {
            return Ok(Vec::new());
        }
        let head = self.head(selector, Freshness::Latest).await?;
        match (self.served_by(&plan, selector, &head).await, &head.outcome) {
            (Ok(served), Ok(head)) if Arc::ptr_eq(&served, head) => Ok(Vec::new()),
            (Err(ReadError::Broken(_)), _) => Ok(Vec::new()),
            (served, _) => Ok(served?.pins()),
        }
    }

    /// What a canary is served, unless a hold stands in the way or the commit cannot be read here.
    pub(crate) async fn on_trial(
        &self,
        plan: &Plan,
        selector: &Selector,
        head: &Answer,
    ) -> Option<Arc<Environment>> {
        let tried = &track::trial(plan.track.as_ref()?)?.to;
        let found = self.at(selector, plan.held().chain(tried), head).await.ok()?;
        track::same_commits(&found.pins(), tried).then_some(found)
    }

    /// The track's settled commits with those of a hold in their place, if one applies to it.
    pub(crate) fn held_commits(&self, plan: &Plan, track: &Track) -> Option<Vec<Pin>> {
        let held = |pin: &Pin| self.context.pin_for(plan.held(), &pin.repository, &pin.label);
        let is_held = track.settled.iter().any(|pin| held(pin).is_some());
        is_held.then(|| track.settled.iter().map(|pin| held(pin).unwrap_or(pin).clone()).collect())
    }

    /// What the repositories and folders alone give at `pins`, or with none at their heads.
    pub(crate) async fn files_at(&self, selector: &Selector, pins: &[Pin]) -> Outcome {
        self.pinned((selector.clone(), pins.to_vec(), false), None).await
    }

    /// The selectors of `application` that have been read here lately.
    pub(crate) fn selectors_of(&self, application: &str) -> Vec<Selector> {
        let read = self.answers.iter().map(|(selector, _)| selector.without_token());
        read.filter(|selector| selector.application() == application).collect()
    }

    async fn at<'a>(
        &self,
        selector: &Selector,
        pins: impl Iterator<Item = &'a Pin> + Clone,
        head: &Answer,
    ) -> Outcome {
        let is_head = |found: &Arc<Environment>| {
            found.origins.iter().flatten().all(|origin| {
                let location =
                    origin.layout.as_ref().filter(|it| !it.is_folder).map(|it| &it.location);
                let pin =
                    location.and_then(|at| self.context.pin_for(pins.clone(), at, &origin.label));
                pin.is_none_or(|pin| origin.commit.as_deref() == Some(pin.id()))
            })
        };
        if pins.clone().next().is_none() || head.outcome.as_ref().is_ok_and(is_head) {
            return head.outcome.clone();
        }
        let key = (selector.clone(), pins.cloned().collect(), true);
        // Boxed, to keep the future of an ordinary read small.
        Box::pin(self.pinned(key, Some(head))).await
    }

    async fn pinned(&self, key: Key, head: Option<&Answer>) -> Outcome {
        if let Some(answer) = self.cached_at(&key, head).await? {
            return answer.outcome.clone();
        }
        let lock = self.lock(&key.0);
        let _turn = lock.lock().await;
        if let Some(answer) = self.cached_at(&key, head).await? {
            return answer.outcome.clone();
        }
        let snapshots = match self.load_at(&key, head).await {
            // Another server may have fetched it first.
            Err(ReadError::NotFound(_)) if !key.1.is_empty() => {
                self.stores(&key.0, Freshness::Forced).await?;
                self.load_at(&key, head).await.map_err(|error| match error {
                    ReadError::NotFound(message) => ReadError::unavailable(message),
                    error => error,
                })?
            }
            snapshots => snapshots?,
        };
        let answer = Arc::new(if head.is_some() {
            self.answer_from(snapshots, &self.request(&key.0, Freshness::Polled)).await?
        } else {
            let outcome = self.combine(&snapshots, self.decrypts).map(Arc::new);
            Answer { outcome, snapshots, references: None }
        });
        self.pinned_answers.insert(key, Arc::clone(&answer));
        answer.outcome.clone()
    }

    async fn cached_at(
        &self,
        key: &Key,
        head: Option<&Answer>,
    ) -> Result<Option<Arc<Answer>>, ReadError> {
        let Some(answer) = self.pinned_answers.get(key) else { return Ok(None) };
        for index in 0..self.sources.len() {
            if !self.is_current(key, index, &answer.snapshots[index], head).await? {
                return Ok(None);
            }
        }
        if let (Some(vault), Some(references)) = (&self.referred_to, &answer.references)
            && !vault.revalidate(&self.request(&key.0, Freshness::Polled), Some(references)).await?
        {
            return Ok(None);
        }
        Ok(Some(answer))
    }

    /// Other sources have no commits, so their snapshots are the head's.
    async fn load_at(
        &self,
        key: &Key,
        head: Option<&Answer>,
    ) -> Result<Vec<Arc<Snapshot>>, ReadError> {
        let (cached, mut snapshots) = (self.pinned_answers.peek(key), Vec::new());
        let request = Request { pins: &key.1, ..self.request(&key.0, Freshness::Polled) };
        for (index, source) in self.sources.iter().enumerate() {
            snapshots.push(match (cached.as_ref().map(|it| &it.snapshots[index]), head) {
                (Some(cached), _) if self.is_current(key, index, cached, head).await? => {
                    cached.clone()
                }
                _ if self.has_files(index) => Arc::new(source.load(&request).await?),
                (_, Some(head)) => head.snapshots[index].clone(),
                (_, None) => Arc::new(Snapshot::of(Ok(Vec::new()))),
            });
        }
        Ok(snapshots)
    }

    async fn is_current(
        &self,
        key: &Key,
        index: usize,
        cached: &Arc<Snapshot>,
        head: Option<&Answer>,
    ) -> Result<bool, ReadError> {
        if !self.has_files(index) {
            return Ok(head.is_none_or(|head| Arc::ptr_eq(cached, &head.snapshots[index])));
        }
        // As of now, so that a folder is never older here than in `head`.
        let request = Request { as_of: Instant::now(), ..self.request(&key.0, Freshness::Polled) };
        self.sources[index].revalidate(&request, Some(cached)).await
    }

    fn has_files(&self, index: usize) -> bool {
        let source = Arc::as_ptr(&self.sources[index]);
        self.file_sources.iter().any(|files| ptr::addr_eq(Arc::as_ptr(files), source))
    }
}
