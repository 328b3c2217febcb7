//! The watchers of each selector as a rollout sees them, and the read that gives a canary the commit on trial.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use muster_proto::rollout::{Report, Track};
use parking_lot::Mutex;

use super::settled_answer;
use crate::{
    catalog::Catalog,
    environment::Environment,
    error::ReadError,
    ledger::{selector_of, track_key},
    rollout::Seat,
    selector::Selector,
};

type Row = Arc<Mutex<BTreeMap<u64, Seat>>>;

/// By the key of their track, whether or not there is one.
#[derive(Debug, Default)]
pub(crate) struct Seats(Mutex<HashMap<Arc<str>, Row>>);

impl Seats {
    /// Lists a watcher until the entry is dropped.
    pub(crate) fn add(self: &Arc<Self>, selector: &Selector, seat: Seat) -> SeatEntry {
        let mut rows = self.0.lock();
        let entry = rows.entry(track_key(&selector.into()).into());
        let (key, row) = (Arc::clone(entry.key()), Arc::clone(entry.or_default()));
        let id = row.lock().last_key_value().map_or(0, |(last, _)| last + 1);
        row.lock().insert(id, seat);
        SeatEntry { seats: Arc::clone(self), key, row, id }
    }

    pub(crate) fn any(&self, track: &Track) -> bool {
        self.row(track).is_some()
    }

    pub(crate) fn report(&self, track: &Track) -> Report {
        Seat::report(self.row(track).unwrap_or_default().lock().values(), track)
    }

    fn row(&self, track: &Track) -> Option<Row> {
        self.0.lock().get(&*track_key(&selector_of(track))).cloned()
    }
}

#[derive(Debug)]
pub(crate) struct SeatEntry {
    seats: Arc<Seats>,
    key: Arc<str>,
    row: Row,
    id: u64,
}

impl SeatEntry {
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Seat) -> T) -> T {
        work(self.row.lock().entry(self.id).or_default())
    }

    /// Reads for this watcher. If it is given a commit on trial, the rollout's generation comes with that.
    pub(crate) async fn read(
        &self,
        catalog: &Arc<Catalog>,
        selector: &Selector,
    ) -> Result<(Arc<Environment>, Option<u32>), ReadError> {
        let head = settled_answer(catalog, selector).await?;
        let plan = catalog.plan(selector).await;
        if let Some(track) = plan.track.as_ref().filter(|it| self.with(|seat| seat.is_canary(it)))
            && let Some(found) = catalog.on_trial(&plan, selector, &head).await
        {
            return Ok((found, Some(track.generation)));
        }
        let found = catalog.served_by(&plan, selector, &head).await?;
        if plan.track.is_none() && catalog.ledger.has_read() && found.policy().is_some() {
            let pins = found.pins();
            // A commit id never moves, and in a work tree the policy may not be committed yet.
            if pins.iter().any(|pin| !pin.id().starts_with(&pin.label))
                && catalog.files_at(selector, &pins).await?.policy().is_some()
            {
                catalog.ledger.enrol(selector.into(), pins);
            }
        }
        Ok((found, None))
    }
}

impl Drop for SeatEntry {
    fn drop(&mut self) {
        let (mut rows, mut row) = (self.seats.0.lock(), self.row.lock());
        row.remove(&self.id);
        if row.is_empty() {
            rows.remove(&self.key);
        }
    }
}
