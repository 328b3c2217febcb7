//! Sends a request that changes something. It says "not done" only when that is certain.

use std::sync::atomic::{AtomicBool, Ordering};

use muster_net::{Link, NeverSent};
use tonic::{Request, Response, Status};

use crate::{
    feed::operations::{Progress, Stage},
    upstream::{Links, Upstream, UpstreamError},
};

/// Waits for the answer as long as the connection lasts, since a server that is frozen acts on the request when it wakes.
pub(super) async fn send<M: Clone, T, F: Future<Output = Result<Response<T>, Status>>>(
    links: &Links,
    upstream: Upstream,
    message: M,
    call: impl Fn(Link, Request<M>) -> F,
) -> Result<T, Progress> {
    let unanswered = &AtomicBool::new(false);
    let attempt = |link| {
        let (mut request, never_sent) = (Request::new(message.clone()), NeverSent::default());
        request.extensions_mut().insert(never_sent.clone());
        let answer = call(link, request);
        async move {
            answer.await.map(Response::into_inner).inspect_err(|status| {
                let is_lost = matches!(status.clone().into(), UpstreamError::Down(_));
                unanswered.fetch_or(is_lost && !never_sent.is_set(), Ordering::Relaxed);
            })
        }
    };
    let noun = upstream.noun();
    links.call(upstream, attempt).await.map_err(|error| match error {
        why if unanswered.load(Ordering::Relaxed) => (
            Stage::Doubtful,
            format!("The result is not known: the {noun} was asked, and did not confirm it ({why}). Check before you try again."),
        ),
        UpstreamError::Absent => (Stage::Failed, format!("Not done: there is no {noun}.")),
        why @ UpstreamError::Down(_) => (Stage::Failed, format!("Not done: the {noun} is down ({why}).")),
        why @ UpstreamError::Failed(_) => (Stage::Failed, format!("Not done: {why}.")),
        why @ UpstreamError::Refused(_) => (Stage::Refused, format!("Refused: {why}.")),
    })
}
