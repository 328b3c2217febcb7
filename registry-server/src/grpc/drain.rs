//! An operator's drain. It runs to its end whether or not the operator waits, and the journal gets its outcome.

use std::time::Duration;

use futures_util::{Stream, stream};
use muster_proto::{
    journal::{Entry, EntryKind},
    registry::DrainProgress,
};
use tokio::{
    sync::{OwnedSemaphorePermit, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::Drain,
    edge::Api,
    model::{InstanceKey, Listing, Status},
};

const RESTORE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct OperatorDrain {
    pub(super) api: Api,
    pub(super) key: InstanceKey,
    pub(super) by: String,
    pub(super) stopping: CancellationToken,
    /// Its place among the drains that may run at once.
    pub(super) _place: OwnedSemaphorePermit,
}

impl OperatorDrain {
    /// A reader that is slow gets only the latest report.
    pub(super) fn start(self, drain: Drain) -> impl Stream<Item = DrainProgress> {
        let (progress, reports) = watch::channel(DrainProgress::default());
        tokio::spawn(self.run(drain, progress));
        stream::unfold(reports, async |mut reports| {
            reports.changed().await.ok()?;
            let report = reports.borrow_and_update().clone();
            Some((report, reports))
        })
    }

    async fn run(self, mut drain: Drain, progress: watch::Sender<DrainProgress>) {
        let key = &self.key;
        let (last, outcome, text) = loop {
            let report = tokio::select! {
                report = drain.next() => report,
                () = self.restored() => DrainProgress { finished: true, restored: true, waiting_for: Vec::new() },
                () = self.stopping.cancelled() => {
                    let text = format!("The registry node that followed the drain of {key} stopped; it stays out of traffic");
                    return self.record("interrupted", text, "");
                }
            };
            if report.restored {
                break (
                    report,
                    "restored",
                    format!("The drain of {key} ended: it was put back into traffic"),
                );
            } else if !report.finished {
                progress.send_replace(report);
            } else if report.waiting_for.is_empty() {
                break (report, "drained", format!("Drained {key}: no caller is using it"));
            } else {
                let callers = report.waiting_for.join(", ");
                break (
                    report,
                    "timed_out",
                    format!("The drain of {key} ran out of time, waiting for {callers}"),
                );
            }
        };
        self.record(outcome, text, &last.waiting_for.join(", "));
        progress.send_replace(last);
    }

    async fn restored(&self) {
        while self.api.inspect(|view| view.listing(&self.key).map(Listing::status))
            != Some(Status::Up)
        {
            sleep(RESTORE_CHECK_INTERVAL).await;
        }
    }

    fn record(&self, outcome: &str, text: String, waiting_for: &str) {
        let entry = Entry::new(EntryKind::Drain, text)
            .in_services([&self.key.service])
            .at_instance(&self.key.id)
            .done_by(&self.by)
            .with("outcome", outcome);
        let entry =
            if waiting_for.is_empty() { entry } else { entry.with("waiting_for", waiting_for) };
        self.api.journal().record(entry);
    }
}
