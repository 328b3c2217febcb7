//! Tells webhooks when a problem opens and closes.
//!
//! There is no queue. Each problem's record says what every webhook has accepted, and the cluster's speaker sends what is
//! missing. So what is owed survives a restart and passes to the next speaker.

mod format;
mod proxy;
mod webhook;

use std::{sync::Arc, time::Duration};

use muster_proto::{
    cluster::{SentAlert, TrackedProblem},
    journal::{Problem, Severity},
};
use muster_server_kit::{Journal, Server};
use tokio::time::{Instant, sleep, timeout};

use self::format::Alert;
pub(crate) use self::webhook::Webhook;
use crate::{
    records::{Records, Table},
    sharing::Sharing,
};

const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(30);
/// A webhook that fails this many times in a row is a problem itself.
const FAILURES_TOLERATED: u32 = 3;

pub(crate) fn mount(
    server: &mut Server,
    webhooks: Vec<Webhook>,
    tracked: &Table<TrackedProblem>,
    records: &Records,
    sharing: &Arc<Sharing>,
) {
    for webhook in webhooks {
        let (tracked, records, journal) = (tracked.clone(), records.clone(), server.journal());
        let sender = Sender { webhook, tracked, records, journal, sharing: sharing.clone() };
        server.spawn(sender.keep_sending());
    }
}

/// Sends to one webhook, so that one that is down holds up no other.
struct Sender {
    webhook: Webhook,
    tracked: Table<TrackedProblem>,
    records: Records,
    sharing: Arc<Sharing>,
    journal: Journal,
}

impl Sender {
    async fn keep_sending(mut self) {
        let (mut changes, mut failures, mut repeated) = (self.tracked.changes(), 0, Instant::now());
        let name = self.webhook.name.clone();
        loop {
            let repeat =
                self.webhook.format.repeat_interval().is_some_and(|it| repeated.elapsed() >= it);
            let sent = if self.sharing.is_speaker() { self.send_due(repeat).await } else { Ok(()) };
            let Err(error) = sent else {
                if repeat {
                    repeated = Instant::now();
                }
                failures = 0;
                self.journal.raise(&name, Vec::new());
                _ = timeout(REVIEW_INTERVAL, changes.changed()).await;
                continue;
            };
            if failures >= FAILURES_TOLERATED {
                let cause = format!("Alerts are not reaching {name}: {error}");
                let problem = Problem::new(Severity::Warning, "alerts_failing", &name, cause);
                self.journal.raise(&name, vec![problem]);
            } else {
                tracing::warn!(
                    webhook = name,
                    "an alert was not taken, and will be sent again: {error}"
                );
            }
            sleep(LAST_RETRY.min(FIRST_RETRY * 2u32.pow(failures.min(10)))).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn send_due(&mut self, repeat: bool) -> Result<(), webhook::Failure> {
        let id = self.webhook.id;
        let mut alerts = self.tracked.select(|_, record| due(record, id, repeat));
        alerts.sort_by_key(|alert| {
            (alert.told.closed, std::cmp::Reverse(alert.told.severity), alert.told.opened_at)
        });
        let mut outcome = Ok(());
        for batch in alerts.chunks(self.webhook.format.batch_size()) {
            if !self.sharing.is_speaker() {
                break;
            }
            match self.webhook.post(batch, self.records.now()).await {
                Ok(()) => batch.iter().for_each(|alert| self.mark_sent(alert)),
                // It may object to these alone, which must not hold up the rest.
                Err(failure) if failure.is_about_content() => outcome = Err(failure),
                Err(failure) => return Err(failure),
            }
        }
        outcome
    }

    fn mark_sent(&self, alert: &Alert) {
        let sent = [(self.webhook.id, alert.told)].into();
        // It merges into the record, whose revision is higher.
        let mark = TrackedProblem { sent, ..TrackedProblem::default() };
        _ = self.tracked.update(&alert.problem.key, |old| old.map(|_| mark));
    }
}

/// The alert that a webhook is owed about a problem. With `repeat`, it is owed one about every open problem.
fn due(record: &TrackedProblem, webhook: u64, repeat: bool) -> Option<Alert> {
    // A webhook that was added after the problem ended is owed nothing.
    let (sent, problem) = (record.sent.get(&webhook)?, record.problem.as_ref()?);
    let has_heard = sent.opened_at >= record.opened_at;
    let told = if !has_heard {
        SentAlert { opened_at: record.opened_at, severity: problem.severity, closed: false }
    } else if record.closed {
        SentAlert { closed: true, ..*sent }
    } else {
        SentAlert { severity: sent.severity.max(problem.severity), ..*sent }
    };
    let supersedes = Some(sent.severity())
        .filter(|it| !sent.closed && *it != Severity::Unspecified && *it != told.severity());
    (told != *sent || (repeat && !told.closed)).then(|| Alert {
        problem: problem.clone(),
        told,
        supersedes,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends what is due, as whether each alert closes the problem and how severe it is.
    fn send_all(record: &mut TrackedProblem) -> Vec<(bool, Severity)> {
        let send = || {
            let Alert { told, .. } = due(record, 7, false)?;
            record.sent.insert(7, told);
            Some((told.closed, told.severity()))
        };
        std::iter::from_fn(send).collect()
    }

    fn record(severity: Severity) -> TrackedProblem {
        let problem = Some(Problem::new(severity, "test", "a", "it is broken"));
        let sent = [(7, SentAlert::default())].into();
        TrackedProblem { problem, opened_at: 1, sent, ..TrackedProblem::default() }
    }

    #[test]
    fn a_problem_that_closed_while_the_webhook_was_down_is_still_told_in_order() {
        let mut closed = TrackedProblem { closed: true, ..record(Severity::Warning) };
        assert!(due(&closed, 8, true).is_none());
        assert_eq!(send_all(&mut closed), [(false, Severity::Warning), (true, Severity::Warning)]);
        assert!(due(&closed, 7, true).is_none());
    }

    #[test]
    fn a_problem_is_told_again_only_when_it_grows_worse() {
        let mut open = record(Severity::Warning);
        assert_eq!(send_all(&mut open), [(false, Severity::Warning)]);
        open.problem = record(Severity::Critical).problem;
        assert_eq!(due(&open, 7, false).unwrap().supersedes, Some(Severity::Warning));
        assert_eq!(send_all(&mut open), [(false, Severity::Critical)]);
        open.problem = record(Severity::Warning).problem;
        assert_eq!(send_all(&mut open), []);
        assert_eq!(due(&open, 7, true).unwrap().told.severity(), Severity::Critical);
    }
}
