//! The signals that stop a server: the first starts a drain, and the second cuts it short.

use std::io;

use futures_util::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};

use crate::boilerplate::partial_debug;

/// Cuts a shutdown short when it completes. It is what a server's stop signal yields; `()` converts into one that never
/// does.
pub struct ForcedStop(BoxFuture<'static, ()>);

impl ForcedStop {
    /// Waits for no caller.
    pub fn now() -> Self {
        Self::when(async {})
    }

    /// Waits for callers until `trigger` completes.
    pub fn when(trigger: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(Box::pin(trigger))
    }
}

impl From<()> for ForcedStop {
    fn from((): ()) -> Self {
        Self::when(std::future::pending())
    }
}

// Not `Future` itself, or clippy would take every async block that yields one for a forgotten `await`.
impl IntoFuture for ForcedStop {
    type Output = ();
    type IntoFuture = BoxFuture<'static, ()>;

    fn into_future(self) -> Self::IntoFuture {
        self.0
    }
}

partial_debug!(ForcedStop);

/// Completes at the first Ctrl-C or SIGTERM, with a [`ForcedStop`] that completes at the second.
///
/// Calling it takes over those signals for the whole process, at once.
///
/// # Panics
/// Outside a Tokio runtime with I/O enabled.
pub fn shutdown_signal() -> impl Future<Output = ForcedStop> + Send + 'static {
    let mut signals =
        signals().expect("a process may always handle the signals that ask it to stop");
    async move {
        signals.next().await;
        ForcedStop::when(async move { _ = signals.next().await })
    }
}

#[cfg(unix)]
fn signals() -> io::Result<BoxStream<'static, ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let stream = |kind| signal(kind).map(|mut it| stream::poll_fn(move |cx| it.poll_recv(cx)));
    Ok(stream::select(stream(SignalKind::interrupt())?, stream(SignalKind::terminate())?).boxed())
}

#[cfg(windows)]
fn signals() -> io::Result<BoxStream<'static, ()>> {
    let mut ctrl_c = tokio::signal::windows::ctrl_c()?;
    Ok(stream::poll_fn(move |cx| ctrl_c.poll_recv(cx)).boxed())
}
