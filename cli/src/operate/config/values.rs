//! `muster config get` and `explain`, which print an application's values and the files that set them.

use std::{
    collections::{HashMap, HashSet},
    io::{self, IsTerminal, Write},
};

use muster_properties::canonical_key;
use muster_proto::config::{
    self as proto, DescribeRequest, DescribeResponse, Environment, GetRequest, Selector,
    config_client::ConfigClient,
};
use serde::Serialize;
use serde_json::json;

use super::{ApplicationArgs, Fault, Label, Setting, insight, note_read_failure, short};
use crate::operate::{
    failure::{Exit, Failure, Outcome},
    output::{note, visible},
    remote::{MAX_ANSWER, Remote},
};

#[derive(clap::Args)]
pub(crate) struct Get {
    #[command(flatten)]
    label: Label,
    #[command(flatten)]
    subject: ApplicationArgs,
    /// Print only this key's value, or else the keys under it
    #[arg(help_heading = None)]
    key: Option<String>,
}

impl Get {
    pub(super) async fn run(self) -> Outcome {
        let reader = Reader::new(&self.subject, &self.label)?;
        let mut described = reader.describe().await?;
        if let Some(key) = &self.key {
            let wanted = canonical_key(key);
            if described.settings.iter().any(|setting| canonical_key(&setting.key) == wanted) {
                let definitions = reader.definitions(key, &described).await?;
                let winner = definitions.iter().find(|definition| definition.wins);
                return self.print_one(&winner.ok_or_else(|| unknown(key, &described))?.setting);
            }
            let (section, missing) = (format!("{wanted}."), unknown(key, &described));
            described.settings.retain(|setting| canonical_key(&setting.key).starts_with(&section));
            if described.settings.is_empty() {
                return Err(missing);
            }
        }
        let mut plaintexts =
            if reader.reveal { reader.plaintexts().await? } else { HashMap::new() };
        let settings = described.settings.into_iter().map(|sent| {
            match plaintexts.remove(&(sent.source.clone(), sent.key.clone())) {
                Some(text) => Setting::decrypted(proto::Setting { text, ..sent }, true),
                None => Setting::described(sent, reader.reveal),
            }
        });
        let settings: Vec<_> = settings.collect();
        let faults: Vec<_> = described.faults.into_iter().map(Fault::from).collect();
        let json = json!({ "version": described.version, "settings": settings, "faults": faults });
        let rows = settings.iter().map(|setting| {
            [setting.key.clone(), setting.shown().into(), setting.place.to_string()]
        });
        self.subject.output.table(&json, ["KEY", "VALUE", "FROM"], rows)?;
        Ok(Exit::Done)
    }

    fn print_one(&self, setting: &Setting) -> Outcome {
        if self.subject.output.json {
            self.subject.output.show(setting, |_| Ok(()))?;
            return Ok(Exit::Done);
        }
        // A script would take a mask for the value.
        let value = setting.value.as_deref().ok_or_else(|| {
            Exit::Usage
                .because(format!("`{}` holds a secret", setting.key))
                .hint("--reveal prints it.")
        })?;
        let mut out = io::stdout();
        let value = if out.is_terminal() { visible(value) } else { value.into() };
        writeln!(out, "{value}")?;
        Ok(Exit::Done)
    }
}

#[derive(clap::Args)]
pub(crate) struct Explain {
    #[command(flatten)]
    label: Label,
    #[command(flatten)]
    subject: ApplicationArgs,
    /// The key, in any spelling that Spring would bind to it
    #[arg(help_heading = None)]
    key: String,
}

impl Explain {
    pub(super) async fn run(self) -> Outcome {
        let reader = Reader::new(&self.subject, &self.label)?;
        let described = reader.describe().await?;
        let definitions = reader.definitions(&self.key, &described).await?;
        if definitions.is_empty() {
            return Err(unknown(&self.key, &described));
        }
        let rows = definitions.iter().map(|Definition { wins, setting }| {
            let verdict = if *wins { "wins" } else { "overridden" };
            let place = setting.place.to_string();
            [verdict.into(), place, setting.key.clone(), setting.shown().into()]
        });
        self.subject.output.table(&definitions, ["RESULT", "FROM", "KEY", "VALUE"], rows)?;
        Ok(Exit::Done)
    }
}

fn unknown(key: &str, described: &DescribeResponse) -> Failure {
    Exit::NotFound
        .because(format!("no file sets `{key}`"))
        .hint("Without a key, `muster config get` lists them all. --profile may add more.")
        .or_suggest(key, described.settings.iter().map(|setting| setting.key.as_str()))
}

#[derive(Serialize)]
struct Definition {
    wins: bool,
    #[serde(flatten)]
    setting: Setting,
}

struct Reader {
    server: Remote,
    selector: Option<Selector>,
    reveal: bool,
}

impl Reader {
    fn new(subject: &ApplicationArgs, Label { label }: &Label) -> Result<Self, Failure> {
        let (server, selector) = (subject.server.open()?, subject.at(label.as_deref()));
        Ok(Self { server, selector, reveal: subject.reveal })
    }

    /// The values that win, with the encrypted ones left out. It warns if they may not be those that were meant.
    async fn describe(&self) -> Result<DescribeResponse, Failure> {
        let request = DescribeRequest { selector: self.selector.clone() };
        let described =
            self.server.call(async |link| insight(link).describe(request.clone()).await).await?;
        for fault in described.faults.iter().cloned().map(Fault::from) {
            note(format!(
                "These are the values of {}, because of {fault}",
                short(&described.version)
            ));
        }
        note_read_failure(described.read_failure.clone());
        for repository in described.repositories.iter().filter(|it| !it.error.is_empty()) {
            let (location, error) = (&repository.location, &repository.error);
            note(format!("These values may be old, since {location} cannot be fetched: {error}"));
        }
        // The server accepts any name, so these are the only signs of a misspelt one.
        super::note_unmatched_applications(&described);
        for name in &described.unmatched_profiles {
            note(format!("No value is written for the profile `{name}`."));
        }
        Ok(described)
    }

    /// What the application itself is sent.
    async fn environment(&self) -> Result<Environment, Failure> {
        let get = async |link| {
            let mut client = ConfigClient::new(link).max_decoding_message_size(MAX_ANSWER);
            client.get(GetRequest { selector: self.selector.clone() }).await
        };
        self.server.call(get).await
    }

    /// By source and key.
    async fn plaintexts(&self) -> Result<HashMap<(String, String), String>, Failure> {
        let mut plaintexts = HashMap::new();
        for source in self.environment().await?.sources {
            let secrets = source.properties.into_iter().filter(|property| property.secret);
            plaintexts
                .extend(secrets.map(|secret| ((source.name.clone(), secret.key), secret.text)));
        }
        Ok(plaintexts)
    }

    /// Highest precedence first. None wins if the key is in a list that a shorter one replaced.
    async fn definitions(
        &self,
        key: &str,
        described: &DescribeResponse,
    ) -> Result<Vec<Definition>, Failure> {
        let wanted = canonical_key(key);
        let effective: HashSet<_> = described.settings.iter().map(|own| own.key.as_str()).collect();
        let mut definitions = Vec::new();
        let mut decided = false;
        for source in self.environment().await?.sources {
            for property in source.properties {
                if canonical_key(&property.key) != wanted {
                    continue;
                }
                let wins = !decided && effective.contains(property.key.as_str());
                decided |= wins;
                let sent = proto::Setting {
                    key: property.key,
                    text: property.text,
                    secret: property.secret,
                    source: source.name.clone(),
                    file: source.file.clone(),
                    line: property.line,
                    overrides: Vec::new(),
                };
                definitions
                    .push(Definition { wins, setting: Setting::decrypted(sent, self.reveal) });
            }
        }
        Ok(definitions)
    }
}
