//! The actions that one user has lately taken. Each runs apart from the request that began it, so its progress and its
//! result are still there after a reload.

use std::{collections::VecDeque, sync::Arc, time::SystemTime};

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// Beyond this many, the oldest is dropped.
const MAX_OPERATIONS: usize = 64;

/// What an operation changes. It replaces an earlier one with the same subject, as a restore does a drain.
#[derive(Clone, PartialEq)]
pub(crate) struct Subject {
    pub(crate) service: String,
    /// Empty for the whole service.
    pub(crate) instance: String,
    pub(crate) aspect: Aspect,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Aspect {
    Status,
    Weight,
    Refresh,
    /// Whether a service is expected to have instances.
    Expectation,
    /// Which commit an application is served.
    Rollout,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    Running,
    Done,
    /// It has ended, and may not have done all that was asked.
    Doubtful,
    Failed,
    Refused,
}

/// How far an operation has come, and the same in words.
pub(crate) type Progress = (Stage, String);

pub(crate) struct Operation {
    pub(crate) subject: Subject,
    pub(crate) title: String,
    pub(crate) started: SystemTime,
    pub(crate) progress: watch::Receiver<Progress>,
    _task: AbortOnDropHandle<()>,
}

/// Newest first.
#[derive(Default)]
pub(crate) struct Operations(watch::Sender<VecDeque<Arc<Operation>>>);

impl Operations {
    /// Runs `work`, which reports its progress as it goes and returns the last.
    pub(crate) fn start<F: Future<Output = Progress> + Send + 'static>(
        &self,
        subject: Subject,
        title: String,
        work: impl FnOnce(watch::Sender<Progress>) -> F,
    ) -> watch::Receiver<Progress> {
        let unanswered = "The result is not known yet. Waiting for the server to answer…";
        let (report, progress) = watch::channel((Stage::Running, unanswered.to_owned()));
        let work = work(report.clone());
        let task = tokio::spawn(async move { drop(report.send_replace(work.await)) });
        let operation = Operation {
            subject,
            title,
            started: SystemTime::now(),
            progress: progress.clone(),
            _task: AbortOnDropHandle::new(task),
        };
        self.0.send_modify(|all| {
            all.retain(|earlier| earlier.subject != operation.subject);
            all.push_front(Arc::new(operation));
            all.truncate(MAX_OPERATIONS);
        });
        progress
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<VecDeque<Arc<Operation>>> {
        self.0.subscribe()
    }
}
