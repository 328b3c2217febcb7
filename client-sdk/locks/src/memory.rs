//! Locks within one process, for tests and for programs that run as a single instance.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::{
    Backend, BackendError, Claim, Grant, Terms,
    by_name::{ByName, Entry},
};

#[derive(Default)]
pub(crate) struct Memory {
    mutexes: ByName<Arc<Mutex<()>>>,
    last_token: Arc<AtomicU64>,
}

impl Backend for Memory {
    type Claim = MemoryClaim;

    fn claim(&self, terms: Terms) -> MemoryClaim {
        MemoryClaim {
            guard: None,
            mutex: self.mutexes.entry(&terms.name),
            lease: terms.lease,
            last_token: self.last_token.clone(),
        }
    }
}

/// It needs no timer: a holder cannot crash apart from the store, and a claim whose lease has
/// ended is released like any other.
pub(crate) struct MemoryClaim {
    // Declared before `mutex`, so that the name is never forgotten while it is locked.
    guard: Option<OwnedMutexGuard<()>>,
    mutex: Entry<Arc<Mutex<()>>>,
    lease: Duration,
    last_token: Arc<AtomicU64>,
}

impl Claim for MemoryClaim {
    async fn attempt(&mut self) -> Result<Option<Grant>, BackendError> {
        if self.guard.is_none() {
            self.guard = Arc::clone(&self.mutex).try_lock_owned().ok();
        }
        let next_token = || self.last_token.fetch_add(1, Ordering::Relaxed) + 1;
        Ok(self.guard.is_some().then(|| Grant::new(next_token(), self.lease)))
    }

    async fn wait(&mut self) -> Result<(), BackendError> {
        self.guard = Some(Arc::clone(&self.mutex).lock_owned().await);
        Ok(())
    }

    async fn renew(&mut self) -> Result<bool, BackendError> {
        Ok(self.guard.is_some())
    }

    async fn release(&mut self) -> Result<bool, BackendError> {
        Ok(self.guard.take().is_some())
    }
}
