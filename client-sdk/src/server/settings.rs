//! The settings of an application's server that the keys under `muster.server` override.

use std::time::Duration;

use muster_net::PeerIdentity;
use tower::BoxError;

use crate::policies::{Section, Tunable, require};

#[derive(Clone, Debug)]
pub(super) struct Settings {
    /// `None` admits every caller.
    pub(super) admit: Option<Vec<String>>,
    pub(super) min_drain: Duration,
    pub(super) has_mutual_tls: bool,
    /// The server is in a test's fleet, where nobody has a certificate.
    pub(super) is_in_memory: bool,
}

impl Settings {
    pub(super) fn admits(&self, caller: Option<&PeerIdentity>) -> bool {
        let is_named =
            |names: &Vec<String>| caller.is_some_and(|it| names.iter().any(|name| it.is(name)));
        self.admit.as_ref().is_none_or(is_named) || self.is_in_memory
    }
}

impl Tunable for Settings {
    const KIND: &'static str = "server";

    fn read(&mut self, section: &Section<'_, '_>) -> Result<(), BoxError> {
        // A list for all servers does not replace what the code says about this one.
        if let Some(names) =
            section.get("admit")?.filter(|_| !section.is_default || self.admit.is_none())
        {
            self.admit = Some(names);
        }
        section.set("min-drain", &mut self.min_drain)
    }

    fn check(&self) -> Result<(), &'static str> {
        let Some(names) = &self.admit else { return Ok(()) };
        require(
            names.iter().all(|name| PeerIdentity::is_valid_name(name)),
            "admit must be DNS names or `spiffe://` ids",
        )?;
        require(
            self.has_mutual_tls || self.is_in_memory,
            "admit needs TLS with an authority for the callers' certificates",
        )
    }
}
