//! The record of what was done to the fleet.

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::Result;

use crate::schedule::Fault;

/// Written as the run goes, with times that match those in the logs.
pub(crate) struct Journal {
    path: PathBuf,
    file: File,
    counts: BTreeMap<&'static str, usize>,
}

impl Journal {
    pub(crate) fn create(folder: &Path) -> Result<Self> {
        let path = folder.join("faults.txt");
        Ok(Self { file: File::create(&path)?, path, counts: BTreeMap::new() })
    }

    pub(crate) fn began(&mut self, fault: &Fault) -> Result<()> {
        *self.counts.entry(fault.kind()).or_default() += 1;
        self.note(format_args!("begin {fault}"))
    }

    pub(crate) fn note(&mut self, what: impl Display) -> Result<()> {
        Ok(writeln!(self.file, "{} {what}", humantime::format_rfc3339_millis(SystemTime::now()))?)
    }

    pub(crate) fn text(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.path)?)
    }

    pub(crate) fn summary(&self) -> String {
        Vec::from_iter(self.counts.iter().map(|(kind, count)| format!("{count} {kind}"))).join(", ")
    }
}
