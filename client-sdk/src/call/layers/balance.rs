use tokio::time::Instant;

use super::{Blame, Call, ErrorKind, Reply, Step};
use crate::{
    balance::{Balancer, Choice, Outcome},
    call::Limit,
    discovery::Problem,
};

/// Chooses an instance for the attempt, and tells the balancer how it went.
#[derive(Debug)]
pub(in crate::call) struct Balance<S> {
    pub(in crate::call) inner: S,
    pub(in crate::call) balancer: Balancer,
}

impl<S> Balance<S> {
    async fn choose(&self, call: &mut Call<'_>) -> Result<Choice, ErrorKind> {
        loop {
            match self.balancer.choose_avoiding(call.hash_key.as_deref(), &call.tried, call.now) {
                Err(none) if none.problem() == Some(&Problem::Pending) => {
                    let settled = Limit::bound(call.deadline, Box::pin(self.balancer.settled()));
                    // "The registry has not answered yet" says more than the name of the timeout would.
                    settled.await.map_err(|_| ErrorKind::NoInstance(none))?;
                    call.now = Instant::now();
                }
                chosen => return chosen.map_err(ErrorKind::NoInstance),
            }
        }
    }
}

impl<S: Step> Step for Balance<S> {
    async fn call(&self, call: &mut Call<'_>) -> Reply {
        let mut choice = self.choose(call).await?;
        if call.streaming || !call.body.is_whole() {
            choice.untimed();
        }
        call.choice = Some(choice);
        let mut reply = self.inner.call(call).await;
        let mut choice = call.choice.take().expect("the layers below leave it in place");
        match &mut reply {
            Ok(response) => {
                let failed = response.body().blame() == Blame::Failure;
                choice.answered(if failed { Outcome::Failure } else { Outcome::Success });
                response.body_mut().holds.choice = Some(choice);
            }
            Err(kind) => call.note_failure(choice, call.caller.blame_error(kind), kind),
        }
        reply
    }
}
