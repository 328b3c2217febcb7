use std::fmt;

use futures_util::future::BoxFuture;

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

impl fmt::Debug for ForcedStop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ForcedStop").finish_non_exhaustive()
    }
}

/// Completes at the first Ctrl-C or SIGTERM, with a [`ForcedStop`] that completes at the second.
///
/// Calling it takes over those signals for the whole process, at once.
///
/// # Panics
/// Outside a Tokio runtime with I/O enabled.
pub fn shutdown_signal() -> impl Future<Output = ForcedStop> + Send + 'static {
    let mut signals =
        Signals::listen().expect("a process may always handle the signals that ask it to stop");
    async move {
        signals.next().await;
        ForcedStop::when(async move { signals.next().await })
    }
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn listen() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn listen() -> std::io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
