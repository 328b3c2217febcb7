//! What is known of one grant, shared by its holder and the task that renews it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use crate::{FencingToken, Loss, validity::Validity};

#[derive(Clone, Debug)]
pub(crate) struct Term {
    pub(crate) token: FencingToken,
    standing: Arc<Standing>,
}

#[derive(Debug)]
struct Standing {
    /// The clock is read under this lock, so that no renewal undoes a loss that has been seen.
    validity: Mutex<Validity>,
    removed: Notify,
}

impl Term {
    pub(crate) fn new(token: FencingToken, validity: Validity) -> Self {
        let standing = Standing { validity: Mutex::new(validity), removed: Notify::new() };
        Self { token, standing: Arc::new(standing) }
    }

    pub(crate) fn validity(&self) -> Validity {
        *self.standing.validity.lock()
    }

    pub(crate) fn loss(&self) -> Option<Loss> {
        self.standing.validity.lock().loss(Instant::now())
    }

    pub(crate) async fn lost(&self) -> Loss {
        loop {
            let removed = self.standing.removed.notified();
            if let Some(loss) = self.loss() {
                return loss;
            }
            tokio::select! {
                () = sleep_until(self.validity().deadline()) => {}
                () = removed => {}
            }
        }
    }

    /// Takes in the answer to a renewal that was sent at `sent`.
    pub(crate) fn renewed(&self, sent: Instant, still_held: bool) {
        self.standing.validity.lock().renewed(sent, still_held, Instant::now());
        if !still_held {
            self.standing.removed.notify_waiters();
        }
    }
}
