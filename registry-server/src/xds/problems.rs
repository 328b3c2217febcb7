//! The problems that xDS clients have. Each lasts for as long as any stream holds it.

use std::{collections::BTreeMap, sync::Arc};

use muster_proto::journal::Problem;
use muster_server_kit::Journal;
use parking_lot::Mutex;

/// Clients choose the subjects, so they must not be able to crowd out the node's other problems.
const MAX_PROBLEMS: usize = 100;

#[derive(Clone)]
pub(super) struct Problems(Arc<Shared>);

struct Shared {
    journal: Journal,
    /// Each problem by its key, with how many hold it.
    held: Mutex<BTreeMap<String, (Problem, usize)>>,
}

/// Keeps a problem raised.
pub(super) struct Raised {
    problems: Problems,
    key: String,
}

impl Problems {
    pub(super) fn new(journal: Journal) -> Self {
        Self(Arc::new(Shared { journal, held: Mutex::default() }))
    }

    /// `None` if there are too many already.
    pub(super) fn raise(&self, problem: Problem) -> Option<Raised> {
        let (mut held, problem) = (self.0.held.lock(), problem.trimmed());
        let key = problem.key.clone();
        if held.len() == MAX_PROBLEMS && !held.contains_key(&key) {
            return None;
        }
        let (known, holders) = held.entry(key.clone()).or_default();
        *holders += 1;
        if *known != problem {
            tracing::warn!(problem = key, cause = problem.cause, "an xDS client has a problem");
            *known = problem;
            self.publish(&held);
        }
        Some(Raised { problems: self.clone(), key })
    }

    fn publish(&self, held: &BTreeMap<String, (Problem, usize)>) {
        self.0.journal.raise("xds", held.values().map(|(problem, _)| problem.clone()).collect());
    }
}

impl Drop for Raised {
    fn drop(&mut self) {
        let mut held = self.problems.0.held.lock();
        let (_, holders) = held.get_mut(&self.key).expect("it is kept while anyone holds it");
        *holders -= 1;
        if *holders == 0 {
            held.remove(&self.key);
            self.problems.publish(&held);
        }
    }
}
