//! `muster config diff` and `history`, which print how commits changed an application's values.

use std::io;

use muster_proto::config::{self as proto, DiffRequest, HistoryRequest};
use serde::Serialize;
use serde_json::json;

use super::{ApplicationArgs, Fault, Label, Setting, insight, note_read_failure, short};
use crate::operate::{
    failure::{Exit, Outcome},
    output::{Screen, note, or_blank, time},
};

/// The most revisions that the server gives at once.
const PAGE: usize = 200;

#[derive(Serialize)]
struct Change {
    key: String,
    before: Option<Setting>,
    after: Option<Setting>,
}

fn read(changes: Vec<proto::Change>, reveal: bool) -> Vec<Change> {
    let setting = |sent| Setting::described(sent, reveal);
    let change = |proto::Change { key, before, after }| Change {
        key,
        before: before.map(setting),
        after: after.map(setting),
    };
    changes.into_iter().map(change).collect()
}

fn print(screen: &mut Screen, indent: &str, changes: &[Change]) -> io::Result<()> {
    for Change { key, before, after } in changes {
        for (sign, setting) in [('-', before), ('+', after)] {
            if let Some(setting) = setting {
                let (value, place) = (setting.shown(), &setting.place);
                screen.line(format_args!("{indent}{sign} {key} = {value}  ({place})"))?;
            }
        }
    }
    Ok(())
}

#[derive(clap::Args)]
pub(crate) struct Diff {
    #[command(flatten)]
    subject: ApplicationArgs,
    /// The older branch, tag or commit id
    #[arg(help_heading = None)]
    from: String,
    /// The newer one [default: the default branch]
    #[arg(help_heading = None)]
    to: Option<String>,
}

impl Diff {
    pub(super) async fn run(self) -> Outcome {
        let Self { subject, from, to } = self;
        let request = DiffRequest { selector: subject.at(to.as_deref()), from_label: from };
        let server = subject.server.open()?;
        let diff = server.call(async |link| insight(link).diff(request.clone()).await).await?;
        for fault in diff.faults.into_iter().map(Fault::from) {
            note(format!("The newest commits are left out, because of {fault}"));
        }
        note_read_failure(diff.read_failure);
        let changes = read(diff.changes, subject.reveal);
        let json = json!({ "from": diff.from_version, "to": diff.to_version, "changes": changes });
        subject.output.show(&json, |screen| print(screen, "", &changes))?;
        Ok(Exit::found_if(!changes.is_empty()))
    }
}

#[derive(clap::Args)]
pub(crate) struct History {
    /// The most commits to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
    limit: usize,
    #[command(flatten)]
    label: Label,
    #[command(flatten)]
    subject: ApplicationArgs,
}

#[derive(Serialize)]
struct Revision {
    commit: String,
    author: String,
    time: Option<String>,
    subject: String,
    changes: Vec<Change>,
    /// Why the commit does not load.
    fault: Option<Fault>,
}

impl Revision {
    fn new(revision: proto::Revision, reveal: bool) -> Self {
        let commit = revision.commit.unwrap_or_default();
        Self {
            commit: commit.id,
            author: commit.author,
            time: time(commit.time),
            subject: commit.subject,
            changes: read(revision.changes, reveal),
            fault: revision.fault.map(Fault::from),
        }
    }
}

impl History {
    pub(super) async fn run(self) -> Outcome {
        let Self { limit, label: Label { mut label }, subject } = self;
        let server = subject.server.open()?;
        let mut revisions = Vec::new();
        while revisions.len() < limit {
            let limit = PAGE.min(limit - revisions.len()) as u32;
            let request = HistoryRequest { selector: subject.at(label.as_deref()), limit };
            let page =
                server.call(async |link| insight(link).history(request.clone()).await).await?;
            let read = |revision| Revision::new(revision, subject.reveal);
            revisions.extend(page.revisions.into_iter().map(read));
            if label.insert(page.next_label).is_empty() {
                break;
            }
        }
        if revisions.is_empty() && limit > 0 {
            note("No commit has changed these values. A plain folder has no history.");
        }
        subject.output.show(&revisions, |screen| {
            for Revision { commit, author, time, subject, changes, fault } in &revisions {
                let (commit, time) = (short(commit), or_blank(time.as_ref()));
                screen.line(format_args!("{commit}  {time}  {author}  {subject}"))?;
                print(screen, "    ", changes)?;
                if let Some(Fault { place, message, .. }) = fault {
                    screen.line(format_args!("    ! does not load: {place}: {message}"))?;
                }
            }
            Ok(())
        })?;
        Ok(Exit::Done)
    }
}
