use std::{
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::runtime::Handle;

/// Work that must reach its end. Whoever awaits it runs it, and only if they give up does it cost a task.
pub(crate) struct Unstoppable {
    rest: Option<BoxFuture<'static, ()>>,
    runtime: Handle,
}

impl Unstoppable {
    pub(crate) fn new(work: BoxFuture<'static, ()>) -> Self {
        Self { rest: Some(work), runtime: Handle::current() }
    }
}

impl Future for Unstoppable {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        // Taken out meanwhile, so that work that panics is not resumed.
        let Some(mut work) = self.rest.take() else { return Poll::Ready(()) };
        let progress = work.poll_unpin(context);
        self.rest = progress.is_pending().then_some(work);
        progress
    }
}

impl Drop for Unstoppable {
    fn drop(&mut self) {
        if let Some(rest) = self.rest.take() {
            self.runtime.spawn(rest);
        }
    }
}
