//! The current fault of each application that has been read, for the status page, the metrics and the log.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

use crate::{
    environment::Environment,
    error::{Fault, ReadError},
    selector::Selector,
};

/// A broken shared file breaks every name that anyone cares to ask for.
const MAX_LISTED: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KnownFault {
    pub(crate) fault: Arc<Fault>,
    /// The version that is served instead, unless reads fail.
    pub(crate) served: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Faults {
    by_selector: Mutex<BTreeMap<Selector, KnownFault>>,
    count: Gauge,
}

impl Faults {
    pub(crate) fn new(count: Gauge) -> Self {
        Self { by_selector: Mutex::default(), count }
    }

    /// Takes note of a load's outcome, and logs what is new in it.
    pub(crate) fn record(&self, selector: &Selector, outcome: Result<&Environment, &ReadError>) {
        let known = match outcome {
            Ok(environment) => {
                environment.faults().next().map(|fault| (fault, Some(environment.version())))
            }
            Err(ReadError::Broken(fault)) => Some((fault, None)),
            Err(ReadError::NotFound(_)) => None,
            Err(_) => return,
        };
        let known = known.map(|(fault, served)| KnownFault { fault: Arc::clone(fault), served });
        let mut listed = self.by_selector.lock();
        let before = listed.remove(selector);
        match &known {
            _ if known == before => {}
            Some(KnownFault { fault, served: Some(served) }) => {
                tracing::warn!(%selector, %fault, served, "serving the last good commit");
            }
            Some(KnownFault { fault, served: None }) => {
                tracing::error!(%selector, %fault, "cannot serve")
            }
            None => tracing::info!(%selector, "the fault is gone"),
        }
        if let Some(known) = known.filter(|_| listed.len() < MAX_LISTED) {
            listed.insert(selector.clone(), known);
        }
        self.count.set(listed.len() as i64);
    }

    pub(crate) fn of(&self, selector: &Selector) -> Option<Arc<Fault>> {
        self.by_selector.lock().get(selector).map(|known| Arc::clone(&known.fault))
    }

    pub(crate) fn list(&self) -> Vec<(Selector, KnownFault)> {
        self.by_selector.lock().clone().into_iter().collect()
    }
}
