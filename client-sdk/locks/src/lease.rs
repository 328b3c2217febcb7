//! For how long a holder may rely on its lock. The holder and the task that renews the lock share this state.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::{FencingToken, Grant, Loss};

/// The lease of one granted lock.
#[derive(Clone, Debug)]
pub(crate) struct Lease {
    pub(crate) token: FencingToken,
    /// The clock is read under this channel's lock, so that no renewal undoes a loss that has been seen.
    validity: watch::Sender<Validity>,
}

impl Lease {
    pub(crate) fn new(token: FencingToken, validity: Validity) -> Self {
        Self { token, validity: watch::Sender::new(validity) }
    }

    pub(crate) fn validity(&self) -> Validity {
        *self.validity.borrow()
    }

    pub(crate) fn loss(&self) -> Option<Loss> {
        self.validity.borrow().loss(Instant::now())
    }

    pub(crate) async fn lost(&self) -> Loss {
        let mut changes = self.validity.subscribe();
        loop {
            if let Some(loss) = self.loss() {
                return loss;
            }
            _ = timeout_at(self.validity().deadline(), changes.changed()).await;
        }
    }

    /// Records the answer to a renewal that was sent at `sent`. A lost lock stays lost.
    pub(crate) fn renewed(&self, sent: Instant, still_held: bool) {
        self.validity.send_modify(|validity| match validity.loss(Instant::now()) {
            Some(_) => {}
            None if still_held => validity.confirmed = sent,
            None => validity.removed = true,
        });
    }
}

/// The time up to which the backend has promised to keep rivals out.
///
/// Loss is read from the clock, and is not a message from the renewing task. So it shows on time
/// when that task hangs, and at once when the process wakes from a pause.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Validity {
    /// When the last confirmed request was sent. The backend's lease began no sooner.
    confirmed: Instant,
    /// How long each confirmation lasts.
    period: Duration,
    /// The end of a fixed lease.
    end: Option<Instant>,
    removed: bool,
}

impl Validity {
    pub(crate) fn new(sent: Instant, grant: Grant, fixed_lease: Option<Duration>) -> Self {
        Self {
            confirmed: sent,
            period: fixed_lease.map_or(grant.lease, |fixed| fixed.min(grant.lease)),
            end: fixed_lease.map(|fixed| sent + fixed),
            removed: false,
        }
    }

    /// The earliest that a rival can get the lock.
    pub(crate) fn expiry(&self) -> Instant {
        let promised = self.confirmed + self.period;
        self.end.map_or(promised, |end| end.min(promised))
    }

    /// Time for the holder to stop, and for the backend's clock to run a thousandth faster.
    pub(crate) fn margin(&self) -> Duration {
        (self.period / 10).min(Duration::from_secs(1) + self.period / 1000)
    }

    /// When the holder is told of the loss, unless a renewal is confirmed first.
    pub(crate) fn deadline(&self) -> Instant {
        self.expiry() - self.margin()
    }

    /// `None` once the promise reaches to the end of a fixed lease.
    pub(crate) fn next_renewal(&self) -> Option<Instant> {
        (self.end != Some(self.expiry())).then(|| self.confirmed + self.period / 3)
    }

    pub(crate) fn loss(&self, now: Instant) -> Option<Loss> {
        match self.next_renewal() {
            _ if self.removed => Some(Loss::Removed),
            _ if now < self.deadline() => None,
            Some(_) => Some(Loss::Unconfirmed),
            None => Some(Loss::Expired),
        }
    }
}
