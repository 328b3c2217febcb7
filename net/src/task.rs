//! Background tasks whose death cannot go unnoticed.
//!
//! Tokio keeps a task's panic in its handle, which nobody awaits when the task is meant to run for ever. The process
//! would then look healthy while, say, its list of instances no longer changes. A task that is started here is *vital*:
//! its panic is logged and recorded for the whole runtime, and a server on that runtime fails its health checks, stops
//! and returns the [`Panicked`] as its error. A program with no server can await [`panicked`] itself.
//!
//! Work for a single request or connection is not vital. Its panic fails that request, and the process serves on.

use std::{
    any::Any,
    collections::HashMap,
    panic::{AssertUnwindSafe, resume_unwind},
    sync::LazyLock,
};

use futures_util::FutureExt;
use tokio::{runtime, sync::watch, task::JoinHandle};

use crate::cores::owning_runtime;

/// The first panic of each runtime. Tests run many runtimes in one process, and those must not fail each other.
static PANICS: LazyLock<watch::Sender<HashMap<runtime::Id, Panicked>>> =
    LazyLock::new(watch::Sender::default);

/// A vital task has panicked.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the background task that {job} panicked: {message}")]
pub struct Panicked {
    job: &'static str,
    message: String,
}

/// Spawns a vital task. `job` completes "the task that…", as in `"renews the lease"`.
pub fn spawn<F>(job: &'static str, task: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    tokio::spawn(vital(job, task))
}

/// Makes `task` vital, for a caller that spawns it in its own way, such as in a `JoinSet`.
pub fn vital<F: Future>(job: &'static str, task: F) -> impl Future<Output = F::Output> {
    AssertUnwindSafe(task).catch_unwind().map(move |outcome| {
        outcome.unwrap_or_else(|panic| {
            let panicked = Panicked { job, message: panic_message(&*panic).to_owned() };
            tracing::error!("{panicked}");
            PANICS.send_modify(|all| _ = all.entry(owning_runtime()).or_insert(panicked));
            resume_unwind(panic)
        })
    })
}

/// Completes once a vital task on this runtime has panicked.
pub async fn panicked() -> Panicked {
    let runtime = owning_runtime();
    let mut panics = PANICS.subscribe();
    let found = panics.wait_for(|all| all.contains_key(&runtime)).await;
    found.expect("the sender is static")[&runtime].clone()
}

/// The text that a panic was raised with.
pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let formatted = || panic.downcast_ref::<String>().map(String::as_str);
    panic.downcast_ref::<&str>().copied().or_else(formatted).unwrap_or("no message")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_is_reported_with_its_job_and_its_message() {
        assert!(spawn("counts", async { 7 }).await.is_ok());
        assert!(panicked().now_or_never().is_none());
        drop(spawn("divides", async { panic!("by {}", 0) }));
        let report = panicked().await.to_string();
        assert_eq!(report, "the background task that divides panicked: by 0");
    }
}
