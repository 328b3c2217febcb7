//! Puts a held or settled commit in the place of a label's newest. Everything here blocks.

use muster_proto::rollout::Pin;

use super::{Checkout, Store, StoreContext, checkout::MAX_ANCESTORS};
use crate::{
    environment::Environment,
    error::ReadError,
    git::{CommitId, Handle},
    selector::Selector,
};

impl StoreContext {
    /// The first of `pins` that is for this label of the repository at `location`.
    pub(crate) fn pin_for<'a>(
        &self,
        pins: impl IntoIterator<Item = &'a Pin>,
        location: &str,
        label: &str,
    ) -> Option<&'a Pin> {
        // Servers may reach their one repository by different URIs.
        let fits = |pin: &&Pin| self.has_one_repository || pin.repository == location;
        pins.into_iter().filter(|pin| pin.label == label).find(fits)
    }
}

impl Store {
    /// The copy of a commit that the repository may have lost.
    pub(super) fn kept(&self, id: &str) -> Option<Handle> {
        self.context.kept.open(&self.layout.location, id)
    }

    /// Copies the commit of `pin`, unless its label still stands for it. Says whether the commit is at hand.
    pub(crate) fn keep(&self, pin: &Pin) -> anyhow::Result<bool> {
        let is_named = |it: Checkout<'_>| it.commit.is_some_and(|id| id.to_string() == pin.id());
        if self.kept(pin.id()).is_some() || self.check_out(Some(&pin.label)).is_ok_and(is_named) {
            return Ok(true);
        }
        let Some(repository) = self.repository() else { return Ok(false) };
        let Some(commit) = repository.commit_id(pin.id())? else { return Ok(false) };
        self.context.kept.add(&self.layout.location, &repository, commit).map(|()| true)
    }
}

impl Checkout<'_> {
    /// Moves to the commit of the pin that is for its label, if there is one.
    pub(crate) fn pinned(self, pins: &[Pin]) -> Result<Self, ReadError> {
        let Store { layout, context, .. } = self.store;
        let pin = context.pin_for(pins, &layout.location, &self.label);
        let Some(pin) = pin.filter(|_| !layout.is_folder) else { return Ok(self) };
        let Self { repository, commit, .. } =
            self.store.check_out(Some(pin.id())).map_err(|error| match error {
                ReadError::NotFound(_) => ReadError::NotFound(format!(
                    "commit {} is to be served, but this server does not have it",
                    pin.id()
                )),
                error => error,
            })?;
        Ok(Self { disk: None, repository, commit, ..self })
    }

    /// The newest earlier commit in which `selector` has other values, and how many commits back that is.
    pub(crate) fn previous(
        &self,
        selector: &Selector,
    ) -> Result<Option<(usize, CommitId)>, ReadError> {
        let mut present = None;
        for (depth, commit) in self.ancestry().take(MAX_ANCESTORS).enumerate() {
            let commit = commit?;
            if let Some((_, newest, footprint)) = &mut present
                && self.loads_alike(footprint, [*newest, commit])?
            {
                *newest = commit;
                continue;
            }
            let (layer, footprint) = match self.load(commit, selector) {
                Err(ReadError::Broken(_)) => continue,
                loaded => loaded?,
            };
            let digest = *Environment::new(None, vec![vec![layer]]).digest();
            if present
                .replace((digest, commit, footprint))
                .is_some_and(|(newer, ..)| newer != digest)
            {
                return Ok(Some((depth, commit)));
            }
        }
        Ok(None)
    }
}
