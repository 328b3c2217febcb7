//! The guard of a held lock, which tells its holder when the lock is lost.

use std::{fmt, future::poll_fn, pin::pin, task::Poll, time::Duration};

use crate::{FencingToken, LockError, Loss, handle::Handle, lease::Lease};

/// A held lock. Dropping it stops the renewals and releases the lock in the background.
#[must_use = "the lock is released as soon as this is dropped"]
pub struct Lock {
    pub(crate) handle: Handle,
    pub(crate) lease: Lease,
}

impl Lock {
    /// The lock's name.
    pub fn name(&self) -> &str {
        &self.handle.name
    }

    /// This holder's fencing token.
    pub fn token(&self) -> FencingToken {
        self.lease.token
    }

    /// How long before its lease ends the holder is told of a loss: a tenth of the lease, up to
    /// about a second. This is the time that its work has to stop.
    pub fn grace(&self) -> Duration {
        self.lease.validity().margin()
    }

    /// Fails with [`LockError::Lost`] once the lock is lost. It reads only the clock, and sends nothing.
    pub fn check(&self) -> Result<(), LockError> {
        self.lease.loss().map_or(Ok(()), |loss| Err(self.error(loss)))
    }

    /// Completes when the lock is lost, with a [`LockError::Lost`]. A lost lock stays lost.
    pub async fn lost(&self) -> LockError {
        self.error(self.lease.lost().await)
    }

    /// Runs `work`, and drops it if the lock is lost first. It is never polled after the loss.
    pub async fn while_held<T>(&self, work: impl Future<Output = T>) -> Result<T, LockError> {
        let (mut work, mut lost) = (pin!(work), pin!(self.lost()));
        poll_fn(|context| {
            // After a pause, the work may be woken before the runtime has looked at its timers.
            self.check()?;
            match work.as_mut().poll(context) {
                Poll::Ready(output) => Poll::Ready(Ok(output)),
                Poll::Pending => lost.as_mut().poll(context).map(Err),
            }
        })
        .await
    }

    /// Releases the lock, and waits until the backend has done so.
    ///
    /// It fails with [`LockError::Lost`] if the lock was not held up to now. If the backend fails,
    /// the release goes on in the background, and at worst the lease runs out.
    pub async fn release(mut self) -> Result<(), LockError> {
        self.check()?;
        match self.handle.release().await? {
            true => Ok(()),
            false => Err(self.error(Loss::Removed)),
        }
    }

    /// Runs `work` while the lock is held, and then releases it.
    pub(crate) async fn finish<T>(self, work: impl Future<Output = T>) -> Result<T, LockError> {
        let output = self.while_held(work).await?;
        if let Err(error) = self.release().await {
            tracing::warn!(%error, "work under a lock finished, but its release was not confirmed");
        }
        Ok(output)
    }

    fn error(&self, loss: Loss) -> LockError {
        LockError::Lost { name: self.handle.name.clone(), loss }
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock").field("name", &self.name()).field("token", &self.token()).finish()
    }
}
