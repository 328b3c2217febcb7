//! What the check found for one server, as JSON and for people.

use std::{collections::HashSet, io};

use muster_properties::{Setting, list_of};
use serde::Serialize;

use super::project::Kind;
use crate::operate::output::Screen;

/// Text is wrapped before this column. Lines to paste are not.
const WIDTH: usize = 120;

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) module: String,
    pub(super) kind: Kind,
    /// The command that takes the old server's place.
    pub(super) command: String,
    /// The ids of a gateway's routes that carry over.
    pub(super) routes: Vec<String>,
    pub(super) carried: Vec<String>,
    pub(super) harmless: Vec<String>,
    pub(super) notes: Vec<Finding>,
    pub(super) decisions: Vec<Finding>,
}

#[derive(Serialize)]
pub(super) struct Finding {
    /// What `--decided` calls it. One with no name would stop the server.
    pub(super) name: Option<String>,
    pub(super) message: String,
    /// YAML to add, or commands to run.
    pub(super) lines: Vec<String>,
}

impl Finding {
    /// The first line of `text` is the message, and any others are lines to add.
    pub(super) fn new(text: impl AsRef<str>) -> Self {
        let mut lines = text.as_ref().lines().map(str::to_owned);
        Self { name: None, message: lines.next().unwrap_or_default(), lines: lines.collect() }
    }

    pub(super) fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    pub(super) fn with(self, lines: Vec<String>) -> Self {
        Self { lines, ..self }
    }
}

/// The keys, with each list named once.
pub(super) fn keys<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> Vec<String> {
    let mut seen = HashSet::new();
    let keys = settings.into_iter().map(|setting| list_of(&setting.key).unwrap_or(&setting.key));
    keys.filter(|key| seen.insert(*key)).map(str::to_owned).collect()
}

impl Report {
    pub(super) fn new(module: String, kind: Kind) -> Self {
        let (command, routes, carried, harmless, notes, decisions) = Default::default();
        Self { module, kind, command, routes, carried, harmless, notes, decisions }
    }

    pub(super) fn show(&self, screen: &mut Screen) -> io::Result<()> {
        let kind = match self.kind {
            Kind::Eureka => "Eureka",
            Kind::Config => "config server",
            Kind::Gateway => "gateway",
            Kind::Turbine => "Turbine",
            Kind::Dashboard => "Hystrix dashboard",
        };
        screen.line(format!("{} ({kind})", self.module))?;
        screen.line(format!("  Start with: {}", self.command))?;
        for (heading, items) in [
            ("Routes that carry over", &self.routes),
            ("Keys that carry over", &self.carried),
            ("Harmless to ignore", &self.harmless),
        ] {
            if !items.is_empty() {
                wrap(screen, "  ", &format!("{heading}: {}", items.join(", ")))?;
            }
        }
        for (heading, findings) in
            [("Worth knowing", &self.notes), ("Needs a decision", &self.decisions)]
        {
            if !findings.is_empty() {
                screen.line(format!("  {heading}:"))?;
            }
            for Finding { name, message, lines } in findings {
                let name = name.as_ref().map(|name| format!("[{name}] ")).unwrap_or_default();
                wrap(screen, "  - ", &format!("{name}{message}"))?;
                lines.iter().try_for_each(|line| screen.line(format!("        {line}")))?;
            }
        }
        screen.line("")
    }
}

fn wrap(screen: &mut Screen, first: &str, text: &str) -> io::Result<()> {
    let mut words = text.split(' ');
    let mut line = format!("{first}{}", words.next().unwrap_or_default());
    for word in words {
        if line.len() + word.len() >= WIDTH {
            screen.line(std::mem::replace(&mut line, "   ".to_owned()))?;
        }
        line.extend([" ", word]);
    }
    screen.line(line)
}
