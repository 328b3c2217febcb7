use super::{Call, Reply, Step};
use crate::call::{Limit, Timer};

/// Fixes the call's deadline. Each wait below keeps to it, and so can say what it was waiting for when time ran out.
#[derive(Debug)]
pub(in crate::call) struct Deadline<S> {
    pub(in crate::call) inner: S,
}

impl<S: Step> Step for Deadline<S> {
    async fn call(&self, call: &mut Call<'_>) -> Reply {
        let own = match call.own_timeout {
            Some(timeout) => Limit::after(timeout, Timer::Request, call.now),
            None if call.streaming => None,
            None => Limit::if_set(call.policy.timeout, Timer::Client, call.now),
        };
        call.deadline = Limit::sooner(own, Limit::inherited(&call.context, call.now));
        if call.deadline.is_some() {
            let attempt = Limit::if_set(call.policy.attempt_timeout, Timer::Attempt, call.now);
            call.caller.hurried =
                Limit::is_hurried(&call.context, Limit::sooner(own, attempt), call.now);
        }
        if let Some(deadline) = call.deadline.filter(|deadline| deadline.at <= call.now) {
            return Err(deadline.passed());
        }
        let mut response = self.inner.call(call).await?;
        response.body_mut().deadline = call.deadline;
        Ok(response)
    }
}
