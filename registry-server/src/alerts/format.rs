//! The bodies that alerts are posted with: our own, Slack's and Alertmanager's.

use std::time::Duration;

use muster_proto::{
    cluster::SentAlert,
    journal::{Entry, Problem, Severity},
};
use serde_json::{Value, json};

use crate::model::wire::write_time;

/// Alertmanager ends an alert by itself this long after it was last told of it. So a registry may be away for that long
/// before its problems seem solved.
const ALERTMANAGER_LIFE: u64 = 60 * 60 * 1000;

/// What one alert says.
#[derive(Debug)]
pub(super) struct Alert {
    pub(super) problem: Problem,
    pub(super) told: SentAlert,
    /// The severity under which the webhook has it open, if that is another.
    pub(super) supersedes: Option<Severity>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Format {
    Plain,
    Slack,
    Alertmanager,
}

impl Format {
    /// How many alerts one request carries. Slack takes about one message a second, and cuts it at 40,000 characters.
    pub(super) fn batch_size(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Slack => 10,
            Self::Alertmanager => 100,
        }
    }

    /// Alertmanager keeps alerts only in memory, and counts on being told again. It notifies nobody of a repeat.
    pub(super) fn repeat_interval(self) -> Option<Duration> {
        matches!(self, Self::Alertmanager).then_some(Duration::from_secs(60))
    }

    /// `now` is in milliseconds since the Unix epoch.
    pub(super) fn body(self, alerts: &[Alert], now: u64) -> Value {
        match self {
            Self::Plain => alerts.first().map(plain).unwrap_or_default(),
            Self::Slack => {
                let text = alerts.iter().map(slack).collect::<Vec<_>>().join("\n\n");
                // Without markup, no name or commit subject can change how the message looks.
                json!({ "text": text, "mrkdwn": false, "unfurl_links": false })
            }
            Self::Alertmanager => {
                alerts.iter().flat_map(|alert| alertmanager(alert, now)).collect()
            }
        }
    }
}

fn plain(Alert { problem, told, .. }: &Alert) -> Value {
    let (state, severity) = (if told.closed { "closed" } else { "open" }, told.severity().name());
    let change = |entry: &Entry| {
        let Entry { text, by, services, attributes, .. } = entry;
        let (time, kind) = (time(entry.time), entry.kind().name());
        json!({ "time": time, "kind": kind, "text": text, "by": by, "services": services, "attributes": attributes })
    };
    json!({
        "id": format!("{}/{}/{severity}/{state}", problem.key, told.opened_at),
        "key": problem.key,
        "state": state,
        "kind": problem.kind,
        "severity": severity,
        "service": problem.service,
        "instance": problem.instance,
        "cause": problem.cause,
        "startedAt": time(problem.started_at),
        "endedAt": time(problem.ended_at.filter(|_| told.closed)),
        "occurrences": problem.occurrences,
        "attributes": problem.attributes,
        "changes": problem.changes.iter().map(change).collect::<Value>(),
    })
}

fn slack(Alert { problem, told, .. }: &Alert) -> String {
    let Problem { key, cause, .. } = problem;
    let since = time(problem.started_at).unwrap_or_default();
    let text = match time(problem.ended_at).filter(|_| told.closed) {
        Some(until) => format!("ENDED: {cause}\n{key}, from {since} to {until}"),
        None => {
            let severity = told.severity().name().to_uppercase();
            format!("{severity}: {cause}\n{key}, since {since}\n{}", changes(problem))
        }
    };
    // Slack reads these three as links and mentions, with or without markup.
    text.trim_end().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Alertmanager knows an alert by its labels, so a change of severity ends one alert and starts another.
fn alertmanager(
    Alert { problem, told, supersedes }: &Alert,
    now: u64,
) -> impl Iterator<Item = Value> {
    let alert = move |severity: Severity, ends_at| {
        let mut labels =
            json!({ "alertname": problem.kind, "key": problem.key, "severity": severity.name() });
        if !problem.service.is_empty() {
            labels["service"] = problem.service.as_str().into();
        }
        json!({
            "labels": labels,
            "annotations": { "summary": problem.cause, "description": changes(problem), "instance": problem.instance },
            "startsAt": time(problem.started_at),
            "endsAt": time(write_time(ends_at)),
        })
    };
    let ends_at = if told.closed { now } else { now + ALERTMANAGER_LIFE };
    supersedes.map(|old| alert(old, now)).into_iter().chain([alert(told.severity(), ends_at)])
}

/// One on each line.
fn changes(problem: &Problem) -> String {
    let line = |entry: &Entry| {
        let by = if entry.by.is_empty() { String::new() } else { format!(" ({})", entry.by) };
        let (time, kind) = (time(entry.time).unwrap_or_default(), entry.kind().name());
        format!("Before it, {kind} at {time}: {}{by}", entry.text)
    };
    problem.changes.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// As in RFC 3339.
fn time(time: Option<prost_types::Timestamp>) -> Option<String> {
    time.map(|time| time.to_string())
}

#[cfg(test)]
mod tests {
    use muster_proto::journal::EntryKind;

    use super::*;

    #[test]
    fn a_commits_subject_mentions_nobody_in_slack() {
        let change =
            Entry { time: write_time(1000), ..Entry::new(EntryKind::Commit, "<!channel> & *all*") };
        let problem = Problem {
            started_at: write_time(2000),
            changes: vec![change.done_by("ann")],
            ..Problem::new(Severity::Critical, "service_down", "shop", "shop is down")
        };
        let told = SentAlert { severity: problem.severity, ..SentAlert::default() };
        assert_eq!(
            Format::Slack.body(&[Alert { problem, told, supersedes: None }], 0)["text"],
            "CRITICAL: shop is down\nservice_down/shop, since 1970-01-01T00:00:02Z\n\
             Before it, commit at 1970-01-01T00:00:01Z: &lt;!channel&gt; &amp; *all* (ann)"
        );
    }
}
