//! Counts the calls that have picked an instance, so that its drain is acknowledged only after they have reached it.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicBool, AtomicUsize, Ordering},
};

use tokio::sync::Notify;

use super::{Instance, roster::RosterState};

/// An instance that may be called, for now.
#[derive(Debug)]
pub struct Member {
    pub(super) instance: Arc<Instance>,
    pub(super) gate: Arc<Gate>,
}

impl Member {
    /// The instance.
    pub fn instance(&self) -> &Arc<Instance> {
        &self.instance
    }

    /// Claims the instance for one call. `None` means that it has been withdrawn, in which case the roster already has
    /// a newer view without it.
    pub fn pick(&self) -> Option<Pick> {
        let before = self.gate.state.fetch_add(1, Ordering::AcqRel);
        let pick = Pick(self.gate.clone());
        (before & CLOSED == 0).then_some(pick)
    }
}

/// A call that has chosen an instance. A draining instance waits for it, so keep it until the instance surely has the
/// request, which is when the head of the response arrives.
#[derive(Debug)]
pub struct Pick(Arc<Gate>);

impl Pick {
    /// The instance served the call, so it is worth keeping even if the registry has lost touch with it.
    pub fn succeeded(self) {
        if self.0.lapsed.load(Ordering::Relaxed) {
            self.0.succeeded.store(true, Ordering::Relaxed);
        }
    }

    /// The instance could not be reached or could not serve. If its lease has lapsed too, it is withdrawn.
    pub fn failed(self) {
        if self.0.lapsed.load(Ordering::Relaxed)
            && let Some(roster) = self.0.roster.upgrade()
        {
            roster.forget_lapsed(std::slice::from_ref(&self.0));
        }
    }
}

impl Drop for Pick {
    fn drop(&mut self) {
        if self.0.state.fetch_sub(1, Ordering::AcqRel) == CLOSED + 1 {
            self.0.idle.notify_waiters();
        }
    }
}

const CLOSED: usize = 1 << (usize::BITS - 1);

/// Counts an instance's picks. The count and the closed bit share one word, so that no pick can slip in between a
/// drain's closing the gate and its finding the count at zero.
#[derive(Debug)]
pub(super) struct Gate {
    state: AtomicUsize,
    idle: Notify,
    pub(super) lapsed: AtomicBool,
    /// A call has succeeded since the lapse was last reviewed.
    pub(super) succeeded: AtomicBool,
    roster: Weak<RosterState>,
}

impl Gate {
    pub(super) fn open(roster: Weak<RosterState>) -> Arc<Self> {
        Arc::new(Self {
            state: 0.into(),
            idle: Notify::new(),
            lapsed: false.into(),
            succeeded: false.into(),
            roster,
        })
    }

    pub(super) fn close(&self) {
        self.state.fetch_or(CLOSED, Ordering::AcqRel);
    }

    pub(super) fn is_closed_and_idle(&self) -> bool {
        self.state.load(Ordering::Acquire) == CLOSED
    }

    pub(super) async fn closed_and_idle(&self) {
        loop {
            let idle = self.idle.notified();
            if self.is_closed_and_idle() {
                return;
            }
            idle.await;
        }
    }
}
