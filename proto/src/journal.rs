//! Problems and the journal: `muster.journal.v1`.

use std::{collections::BTreeMap, fmt::Display, time::SystemTime};

use crate::ServiceName;

include!("../generated/muster.journal.v1.rs");

/// In an entry's `services`, every service.
pub const EVERY_SERVICE: &str = "*";

/// The most problems that one report may raise.
pub const MAX_RAISED: usize = 500;
/// The most entries that one report may carry.
pub const MAX_REPORTED_ENTRIES: usize = 100;

const MAX_NAME_BYTES: usize = 512;
const MAX_TEXT_BYTES: usize = 1000;
const MAX_SHORT_BYTES: usize = 256;
const MAX_ATTRIBUTES: usize = 16;
const MAX_RELATED_SERVICES: usize = 32;
const MAX_ENTRY_SERVICES: usize = 256;

impl Problem {
    /// A problem whose key is `kind/subject`. The subject tells it from others of its kind, and must not change while it
    /// lasts.
    pub fn new(severity: Severity, kind: &str, subject: impl Display, cause: impl Display) -> Self {
        Self {
            key: format!("{kind}/{subject}"),
            kind: kind.to_owned(),
            severity: severity.into(),
            cause: cause.to_string(),
            ..Self::default()
        }
    }

    /// Names the service that is in trouble.
    #[must_use]
    pub fn in_service(self, service: impl Display) -> Self {
        Self { service: service.to_string(), ..self }
    }

    /// Names the instance that is in trouble.
    #[must_use]
    pub fn at_instance(self, instance: impl Display) -> Self {
        Self { instance: instance.to_string(), ..self }
    }

    /// Adds services whose changes may explain it.
    #[must_use]
    pub fn related_to(mut self, services: impl IntoIterator<Item: Display>) -> Self {
        self.related_services.extend(services.into_iter().map(|service| service.to_string()));
        self
    }

    /// Adds a fact for programs.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.attributes.insert(name.to_owned(), value.to_string());
        self
    }

    /// What a server may say of a problem, within the contract's limits and with each text on one line.
    #[must_use]
    pub fn trimmed(self) -> Self {
        let mut related_services = service_names(&self.related_services);
        related_services.truncate(MAX_RELATED_SERVICES);
        Self {
            key: one_line(&self.key, MAX_NAME_BYTES),
            kind: one_line(&self.kind, MAX_SHORT_BYTES),
            severity: self.severity().max(Severity::Warning).into(),
            service: service_name(&self.service),
            instance: one_line(&self.instance, MAX_NAME_BYTES),
            cause: one_line(&self.cause, MAX_TEXT_BYTES),
            related_services,
            attributes: trim_attributes(&self.attributes),
            started_at: self.started_at,
            ..Self::default()
        }
    }
}

impl Entry {
    /// Something that happened just now.
    pub fn new(kind: EntryKind, text: impl Display) -> Self {
        let time = Some(SystemTime::now().into());
        Self { time, kind: kind.into(), text: text.to_string(), ..Self::default() }
    }

    /// Makes it one with every other entry that has this id.
    #[must_use]
    pub fn with_id(self, id: impl Display) -> Self {
        Self { id: id.to_string(), ..self }
    }

    /// Adds services that it touched.
    #[must_use]
    pub fn in_services(mut self, services: impl IntoIterator<Item: Display>) -> Self {
        self.services.extend(services.into_iter().map(|service| service.to_string()));
        self
    }

    /// Names the one instance that it is about.
    #[must_use]
    pub fn at_instance(self, instance: impl Display) -> Self {
        Self { instance: instance.to_string(), ..self }
    }

    /// Names the person who did it.
    #[must_use]
    pub fn done_by(self, person: impl Display) -> Self {
        Self { by: person.to_string(), ..self }
    }

    /// Adds a fact for programs.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.attributes.insert(name.to_owned(), value.to_string());
        self
    }

    /// The entry within the contract's limits, with each text on one line.
    #[must_use]
    pub fn trimmed(self) -> Self {
        let mut services = service_names(&self.services);
        if services.len() > MAX_ENTRY_SERVICES {
            services = vec![EVERY_SERVICE.to_owned()];
        }
        Self {
            id: one_line(&self.id, MAX_NAME_BYTES),
            services,
            instance: one_line(&self.instance, MAX_NAME_BYTES),
            text: one_line(&self.text, MAX_TEXT_BYTES),
            by: one_line(&self.by, MAX_SHORT_BYTES),
            attributes: trim_attributes(&self.attributes),
            ..self
        }
    }

    /// Whether it touched the service with this lower-case name.
    pub fn touches(&self, service: &str) -> bool {
        self.services.iter().any(|touched| touched == service || touched == EVERY_SERVICE)
    }
}

/// Control characters become spaces, since these texts reach terminals and logs.
fn one_line(text: &str, max_bytes: usize) -> String {
    text[..text.floor_char_boundary(max_bytes)].replace(char::is_control, " ")
}

fn service_name(name: &str) -> String {
    one_line(&ServiceName::new(name), MAX_SHORT_BYTES)
}

fn service_names(names: &[String]) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    let names = names.iter().map(|name| service_name(name));
    names.filter(|name| !name.is_empty() && seen.insert(name.clone())).collect()
}

fn trim_attributes(attributes: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let trim = |text: &str| one_line(text, MAX_SHORT_BYTES);
    attributes.iter().take(MAX_ATTRIBUTES).map(|(name, value)| (trim(name), trim(value))).collect()
}

impl Severity {
    /// The word for it in pages, metrics and alerts.
    pub fn name(self) -> &'static str {
        match self {
            Self::Critical => "critical",
            Self::Warning | Self::Unspecified => "warning",
        }
    }
}

impl EntryKind {
    /// Every kind that an entry may have.
    pub const ALL: [Self; 8] = [
        Self::Instance,
        Self::Deploy,
        Self::Commit,
        Self::Drain,
        Self::Edit,
        Self::Rollout,
        Self::Refresh,
        Self::Problem,
    ];

    /// The kinds that someone brought about, and that may therefore explain a problem.
    pub const CHANGES: [Self; 6] =
        [Self::Deploy, Self::Commit, Self::Drain, Self::Edit, Self::Rollout, Self::Refresh];

    /// The word for it in pages and commands.
    pub fn name(self) -> &'static str {
        match self {
            Self::Instance => "instance",
            Self::Deploy => "deploy",
            Self::Commit => "commit",
            Self::Drain => "drain",
            Self::Edit => "edit",
            Self::Rollout => "rollout",
            Self::Refresh => "refresh",
            Self::Problem => "problem",
            Self::Unspecified => "other",
        }
    }
}
