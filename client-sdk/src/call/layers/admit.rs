//! The two layers that may turn a call away before it costs anything.

use tokio::time::Instant;

use super::{Call, ErrorKind, Reply, Step};
use crate::{breaker::Breaker, bulkhead::Bulkhead};

#[derive(Debug)]
pub(in crate::call) struct Break<S> {
    pub(in crate::call) inner: S,
    pub(in crate::call) breaker: Option<Breaker>,
}

impl<S: Step> Step for Break<S> {
    async fn call(&self, call: &mut Call<'_>) -> Reply {
        let permit = self.breaker.as_ref().map(Breaker::try_acquire);
        let permit = permit.transpose().map_err(ErrorKind::BreakerOpen)?;
        let mut reply = self.inner.call(call).await;
        match (permit, &mut reply) {
            (None, _) => {}
            (Some(permit), Err(kind)) => permit.finish(call.caller.blame_error(kind).on_service()),
            // A stream may never end, and the breaker would wait for its trial for ever.
            (Some(permit), Ok(response))
                if permit.is_trial() && (call.streaming || call.deadline.is_none()) =>
            {
                permit.finish(response.body().blame().on_service());
            }
            (Some(mut permit), Ok(response)) => {
                if call.streaming {
                    permit.stop_clock();
                }
                response.body_mut().holds.permit = Some(permit);
            }
        }
        reply
    }
}

#[derive(Debug)]
pub(in crate::call) struct Confine<S> {
    pub(in crate::call) inner: S,
    pub(in crate::call) bulkhead: Option<Bulkhead>,
}

impl<S: Step> Step for Confine<S> {
    async fn call(&self, call: &mut Call<'_>) -> Reply {
        let slot = match self.bulkhead.as_ref().map(|bulkhead| (bulkhead, bulkhead.try_acquire())) {
            None => None,
            Some((_, Ok(slot))) => Some(slot),
            Some((bulkhead, Err(_))) => {
                let slot = Box::pin(bulkhead.acquire()).await.map_err(ErrorKind::BulkheadFull)?;
                call.now = Instant::now();
                Some(slot)
            }
        };
        let mut response = self.inner.call(call).await?;
        response.body_mut().holds.slot = slot;
        Ok(response)
    }
}
