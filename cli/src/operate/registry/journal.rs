//! `muster journal`, which lists and follows what has happened in the fleet.

use std::{
    collections::BTreeSet,
    io,
    time::{Duration, SystemTime},
};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use futures_util::StreamExt;
use muster_net::Link;
use muster_proto::journal::{
    Entry, EntryKind, EntryPage, EntryQuery, journal_client::JournalClient,
};
use serde_json::{Value, json};

use crate::operate::{
    failure::{Exit, Failure, Outcome},
    output::{Output, note, time},
    remote::{MAX_ANSWER, Opened, RegistryFlags, StreamHandler},
};

const DEFAULT_COUNT: u32 = 50;
/// The most that the registry gives at once.
const PAGE: u32 = 1000;
/// An entry may reach a node this long after a later one.
const LATENESS: Duration = Duration::from_secs(120);

pub(super) fn client(link: Link) -> JournalClient<Link> {
    JournalClient::new(link).max_decoding_message_size(MAX_ANSWER)
}

#[derive(clap::Args)]
pub(crate) struct Journal {
    /// Only what touched these services
    services: Vec<String>,
    /// Only these kinds of entry
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = kind_parser())]
    kind: Vec<EntryKind>,
    /// Only from this time on: one such as 2030-01-31T03:00:00Z, or how long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<SystemTime>,
    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = moment, conflicts_with = "follow")]
    until: Option<SystemTime>,
    /// Only the last N. The default is 50, or with --since all
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    count: Option<u32>,
    /// Go on to print each new entry
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    registry: RegistryFlags,
}

fn kind_parser() -> impl TypedValueParser<Value = EntryKind> {
    let named =
        |name: String| EntryKind::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(&name));
    PossibleValuesParser::new(EntryKind::ALL.map(EntryKind::name))
        .map(move |name| named(name).unwrap_or_default())
}

fn moment(text: &str) -> Result<SystemTime, &'static str> {
    let text = text.trim();
    let ago =
        humantime::parse_duration(text).ok().and_then(|ago| SystemTime::now().checked_sub(ago));
    let exact = || text.parse::<prost_types::Timestamp>().ok()?.try_into().ok();
    ago.or_else(exact)
        .ok_or("give a time such as 2030-01-31T03:00:00Z, or how long ago, such as 2h")
}

impl Journal {
    pub(in crate::operate) async fn run(self) -> Outcome {
        let registry = self.registry.open()?;
        let query = EntryQuery {
            services: self.services,
            kinds: self.kind.into_iter().map(Into::into).collect(),
            since: self.since.map(Into::into),
            until: self.until.map(Into::into),
            ..EntryQuery::default()
        };
        let count =
            self.count.unwrap_or(if self.since.is_some() { u32::MAX } else { DEFAULT_COUNT });
        let (mut entries, mut page) = (Vec::new(), String::new());
        loop {
            let limit = PAGE.min(count - entries.len() as u32);
            let query = EntryQuery { limit, page, ..query.clone() };
            let found =
                registry.call(async |link| client(link).list_entries(query.clone()).await).await?;
            entries.extend(found.entries);
            page = found.next_page;
            if page.is_empty() || entries.len() as u32 >= count {
                break;
            }
        }
        entries.reverse();
        // What was left out for being too old stays out.
        let floor = entries.first().filter(|_| !page.is_empty()).map(place);
        let mut printer = Printer { output: self.output, query, floor, printed: BTreeSet::new() };
        printer.print(entries)?;
        if self.follow {
            registry.follow(&mut printer).await?;
        } else if printer.printed.is_empty() && !self.output.json {
            note("No entry matches.");
        }
        Ok(Exit::Done)
    }
}

/// Prints each entry once, however often the stream is opened again.
struct Printer {
    output: Output,
    query: EntryQuery,
    /// Nothing from before this is printed.
    floor: Option<SystemTime>,
    /// The times and ids of those that a new stream would send again.
    printed: BTreeSet<(SystemTime, String)>,
}

impl Printer {
    fn print(&mut self, entries: Vec<Entry>) -> io::Result<()> {
        for entry in entries {
            if self.printed.insert((place(&entry), entry.id.clone())) {
                self.output.show(&entry_json(&entry), |screen| screen.line(entry_line(&entry)))?;
            }
        }
        self.floor =
            self.floor.max(self.printed.last().and_then(|(time, _)| time.checked_sub(LATENESS)));
        self.printed.retain(|(time, _)| Some(*time) >= self.floor);
        Ok(())
    }
}

impl StreamHandler for Printer {
    type Message = EntryPage;

    async fn open(&self, link: Link) -> Opened<EntryPage> {
        let query = EntryQuery { limit: PAGE, ..self.query.clone() };
        let (floor, mut is_first) = (self.floor, true);
        let pages = client(link).follow_entries(query).await?.into_inner();
        let without_history = pages.map(move |page| {
            let mut page = page?;
            // Only the first page reaches back. A later one may bring an entry that is old, and yet news.
            if std::mem::take(&mut is_first) {
                page.entries.retain(|entry| Some(place(entry)) >= floor);
                if page.entries.len() == PAGE as usize {
                    note("Some entries may be missing here: --since lists them all.");
                }
            }
            Ok(page)
        });
        Ok(without_history.boxed())
    }

    fn handle(&mut self, page: EntryPage) -> Result<bool, Failure> {
        self.print(page.entries)?;
        Ok(false)
    }

    fn interrupted(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}

fn place(entry: &Entry) -> SystemTime {
    entry.time.and_then(|time| time.try_into().ok()).unwrap_or(SystemTime::UNIX_EPOCH)
}

pub(super) fn entry_line(entry: &Entry) -> String {
    const NAMED: usize = 3;
    let more =
        entry.services.len().checked_sub(NAMED).filter(|more| *more > 0).map(|it| format!("+{it}"));
    let services: Vec<_> = entry.services.iter().take(NAMED).cloned().chain(more).collect();
    let services = if services.is_empty() { "-".into() } else { services.join(",") };
    let by = if entry.by.is_empty() { String::new() } else { format!(" (by {})", entry.by) };
    let (time, kind) = (time(entry.time).unwrap_or_default(), entry.kind().name());
    format!("{time}  {kind:<8}  {services}  {}{by}", entry.text)
}

pub(super) fn entry_json(entry: &Entry) -> Value {
    json!({
        "id": entry.id,
        "time": entry.time.map(|time| time.to_string()),
        "kind": entry.kind().name(),
        "services": entry.services,
        "instance": entry.instance,
        "text": entry.text,
        "by": entry.by,
        "attributes": entry.attributes,
    })
}
