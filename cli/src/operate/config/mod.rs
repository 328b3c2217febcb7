//! The `muster config` commands, and the arguments and output types that they share.

mod changes;
mod check;
mod compare;
mod encrypt;
mod rollout;
mod status;
mod values;

use std::fmt;

use muster_config::EDITED;
use muster_net::Link;
use muster_properties::{MASK, is_secret};
use muster_proto::config::{self as proto, Selector, config_insight_client::ConfigInsightClient};
use serde::Serialize;

use super::{
    failure::Outcome,
    output::{Output, note},
    remote::{ConfigFlags, MAX_ANSWER},
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print an application's values, or one of them
    Get(values::Get),
    /// Show every file that sets a key, and which of them wins
    Explain(values::Explain),
    /// Compare an application's values at two labels. Exits with 1 if they differ
    Diff(changes::Diff),
    /// List the commits that changed an application's values
    History(changes::History),
    /// Show the repositories, faults and what each instance applied. Exits with 1 if anything is wrong
    Status(status::Args),
    /// Show, await or steer an application's staged rollout. Exits with 1 if it was taken back or is held
    Rollout(rollout::RolloutArgs),
    /// Hold an application at an earlier commit, until it is released
    Rollback(rollout::RollbackArgs),
    /// Encrypt a value, from a prompt or standard input, with the server's key
    Encrypt(encrypt::Args),
    /// Find the files in a folder that would not parse or decrypt. Exits with 1 if there are any
    Check(check::Args),
    /// Show where another config server's answers differ. Exits with 1 if they do
    Compare(compare::Args),
}

impl Command {
    pub(super) async fn run(self) -> Outcome {
        match self {
            Self::Get(args) => args.run().await,
            Self::Explain(args) => args.run().await,
            Self::Diff(args) => args.run().await,
            Self::History(args) => args.run().await,
            Self::Status(args) => args.run().await,
            Self::Rollout(args) => args.run().await,
            Self::Rollback(args) => args.run().await,
            Self::Encrypt(args) => args.run().await,
            Self::Check(args) => args.run().await,
            Self::Compare(args) => args.run().await,
        }
    }
}

// Whose values a command is about, and how it reaches and prints them.
#[derive(clap::Args)]
struct ApplicationArgs {
    /// The application's name
    application: String,
    /// Its active profiles, of which the last wins
    #[arg(short, long, value_name = "P[,P]", value_delimiter = ',')]
    profile: Vec<String>,
    /// Print secrets in clear. Only `get` and `explain` can print those that are encrypted
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ConfigFlags,
}

impl ApplicationArgs {
    fn at(&self, label: Option<&str>) -> Option<Selector> {
        Some(Selector {
            application: self.application.clone(),
            profiles: self.profile.clone(),
            label: label.unwrap_or_default().into(),
        })
    }
}

#[derive(clap::Args)]
struct Label {
    /// A branch, tag or commit id [default: the default branch]
    #[arg(short, long)]
    label: Option<String>,
}

pub(super) fn insight(link: Link) -> ConfigInsightClient<Link> {
    ConfigInsightClient::new(link).max_decoding_message_size(MAX_ANSWER)
}

/// A value, and where it is written.
#[derive(Serialize)]
struct Setting {
    key: String,
    /// Absent if it holds a secret that was not asked for.
    value: Option<String>,
    secret: bool,
    #[serde(flatten)]
    place: Place,
}

impl Setting {
    /// From a value whose text is in clear, even if it is encrypted in its file.
    fn decrypted(sent: proto::Setting, reveal: bool) -> Self {
        let proto::Setting { key, text, secret: encrypted, source, file, line, .. } = sent;
        let place = Place::new(if file.is_empty() { source } else { file }, line);
        let secret = encrypted || is_secret(&key, &text);
        Self { key, value: (reveal || !secret).then_some(text), secret, place }
    }

    /// From an answer of `ConfigInsight`, which leaves out what is encrypted.
    fn described(sent: proto::Setting, reveal: bool) -> Self {
        let reveal = reveal && !sent.secret;
        Self::decrypted(sent, reveal)
    }

    fn shown(&self) -> &str {
        match self.value.as_deref() {
            Some("") => "\"\"",
            value => value.unwrap_or(MASK),
        }
    }
}

#[derive(Serialize)]
struct Place {
    file: String,
    line: Option<u32>,
}

impl Place {
    fn new(file: String, line: u32) -> Self {
        Self { file, line: (line > 0).then_some(line) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

#[derive(Serialize)]
struct Fault {
    #[serde(flatten)]
    place: Place,
    message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    commit: String,
}

impl From<proto::Fault> for Fault {
    fn from(proto::Fault { commit, file, line, message }: proto::Fault) -> Self {
        Self { place: Place::new(file, line), message, commit }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.message)?;
        match self.commit.as_str() {
            "" => Ok(()),
            commit => write!(f, " (commit {})", short(commit)),
        }
    }
}

/// Shortens one commit id, or several with commas between them.
pub(super) fn short(version: &str) -> String {
    let shorten = |id: &str| {
        let mark = if id.ends_with(EDITED) && id.len() > 40 { EDITED } else { "" };
        [id.get(..10).unwrap_or(id), mark].concat()
    };
    version.split(',').map(shorten).collect::<Vec<_>>().join(",")
}

fn note_unmatched_applications(described: &proto::DescribeResponse) {
    for name in &described.unmatched_applications {
        note(format!("No value comes from a file of `{name}`'s own."));
    }
}

fn note_read_failure(failure: Option<proto::Fault>) {
    if let Some(fault) = failure.map(Fault::from) {
        note(format!("Applications cannot read these values, because of {fault}"));
    }
}
