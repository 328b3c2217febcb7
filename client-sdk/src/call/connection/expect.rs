//! `Expect: 100-continue`: a request's body is held back until the server has asked for it.

use std::time::Duration;

use futures_util::FutureExt;
use http::{HeaderMap, Request, StatusCode, header::EXPECT};
use tokio::{sync::mpsc, time::timeout};

use super::{Playback, Policy};

/// How long to wait for a server that may not know the header. curl waits as long.
const PATIENCE: Duration = Duration::from_secs(1);

pub(in crate::call) fn expects_continue(headers: &HeaderMap) -> bool {
    headers.get(EXPECT).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"))
}

/// Passes the server's decision to the body. Dropping it fails a body that was refused, which closes the connection.
#[derive(Debug)]
pub(super) struct Expectation(mpsc::UnboundedSender<bool>);

impl Expectation {
    pub(super) fn attach(request: &mut Request<Playback>, policy: &Policy) -> Self {
        let (decide, mut decisions) = mpsc::unbounded_channel();
        let on_continue = decide.clone();
        hyper::ext::on_informational(request, move |response| {
            if response.status() == StatusCode::CONTINUE {
                _ = on_continue.send(true);
            }
        });
        // A server that ignores the header must still have nearly all its time to answer.
        let patience = match policy.attempt_timeout {
            Duration::ZERO => PATIENCE,
            limit => PATIENCE.min(limit / 10),
        };
        let may_send = async move {
            let wanted =
                timeout(patience, decisions.recv()).await.unwrap_or(Some(true)) == Some(true);
            // Failing now would cut off the refusal's own body.
            while !wanted && decisions.recv().await.is_some() {}
            wanted
        };
        request.body_mut().may_send = Some(may_send.boxed());
        Self(decide)
    }

    /// A server that begins a successful answer without a `100` still reads the body.
    pub(super) fn answered(&self, status: StatusCode) {
        _ = self.0.send(status.is_success());
    }
}
