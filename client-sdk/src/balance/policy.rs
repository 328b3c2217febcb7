//! A balancer's settings, which come from code and from the keys under `muster.client.NAME`.

use std::{collections::BTreeMap, time::Duration};

use muster_net::Address;
use serde::Deserialize;
use tower::BoxError;

use super::Rule;
use crate::{
    discovery::{Instance, Target},
    policies::{Section, Tunable, require},
};

#[derive(Clone, Debug)]
pub(super) struct Policy {
    pub(super) addresses: Vec<Address>,
    pub(super) rule: Rule,
    pub(super) subset: Subset,
    pub(super) filter: fn(&Instance) -> bool,
    pub(super) canary: Subset,
    pub(super) canary_percent: f64,
    pub(super) zone: String,
    pub(super) zones: Zones,
    pub(super) zone_min_instances: u32,
    pub(super) warm_up: Duration,
    pub(super) eject_after: u32,
    pub(super) eject_for: Duration,
    pub(super) eject_for_at_most: Duration,
    pub(super) eject_max_percent: u8,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            addresses: Vec::new(),
            rule: Rule::BetterOfTwo,
            subset: Subset::default(),
            filter: |_| true,
            canary: Subset::default(),
            canary_percent: 0.0,
            zone: String::new(),
            zones: Zones::Prefer,
            zone_min_instances: 1,
            warm_up: Duration::ZERO,
            eject_after: 5,
            eject_for: Duration::from_secs(1),
            eject_for_at_most: Duration::from_secs(30),
            eject_max_percent: 50,
        }
    }
}

impl Tunable for Policy {
    const KIND: &'static str = "client";
    /// The client's own keys, which are in the same section.
    const SHARED_KEYS: &'static [&'static str] = &[
        "timeout",
        "attempt-timeout",
        "connect-timeout",
        "idle-timeout",
        "keep-alive",
        "attempts",
        "backoff",
        "retry-statuses",
        "retry-codes",
        "idempotent",
        "streaming",
        "http2",
        "budget.ratio",
        "budget.min-per-second",
        "hash-header",
        "replay-buffer",
        "max-response-size",
        "hedge",
        "identity",
        "breaker-per-method",
    ];

    fn read(&mut self, section: &Section<'_, '_>) -> Result<(), BoxError> {
        section.set("addresses", &mut self.addresses)?;
        // The application's discovery acts on it. Read here, a bad value is rejected and a new one is noticed.
        section.get::<Target>("discovery")?;
        section.set("rule", &mut self.rule)?;
        section.set("subset", &mut self.subset)?;
        section.set("canary", &mut self.canary)?;
        section.set("canary-percent", &mut self.canary_percent)?;
        section.set("zone", &mut self.zone)?;
        section.set("zones", &mut self.zones)?;
        section.set("zone-min-instances", &mut self.zone_min_instances)?;
        section.set("warm-up", &mut self.warm_up)?;
        section.set("eject-after", &mut self.eject_after)?;
        section.set("eject-for", &mut self.eject_for)?;
        section.set("eject-for-at-most", &mut self.eject_for_at_most)?;
        section.set("eject-max-percent", &mut self.eject_max_percent)
    }

    fn check(&self) -> Result<(), &'static str> {
        let percent = self.canary_percent;
        require((0.0..=100.0).contains(&percent), "canary-percent must be from 0 to 100")?;
        require(
            percent == 0.0 || !self.canary.is_everything(),
            "canary-percent needs canary.version or canary.metadata",
        )?;
        require(self.eject_max_percent <= 100, "eject-max-percent must be from 0 to 100")
    }
}

/// Whether calls stay in the caller's zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub enum Zones {
    /// Calls stay while at least 70 % of the zone's instances are in service. Below that they spill over to the other
    /// zones in proportion. A caller with no zone ignores this, and so does [`Rule::ConsistentHash`], so that a key
    /// means one instance in every zone.
    Prefer,
    /// Calls never leave the zone.
    Only,
    /// Zones make no difference.
    Ignore,
}

/// The instances that have a given version and metadata.
///
/// ```
/// # use muster_sdk::balance::Subset;
/// let gold_v2 = Subset::version("2.0").and_metadata("tier", "gold");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Subset {
    version: Option<String>,
    metadata: BTreeMap<String, String>,
}

impl Subset {
    /// The instances of exactly this version.
    pub fn version(version: impl Into<String>) -> Self {
        Self { version: Some(version.into()), ..Self::default() }
    }

    /// The instances whose metadata has this entry.
    pub fn metadata(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self::default().and_metadata(key, value)
    }

    /// Only those whose metadata has this entry too.
    pub fn and_metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    pub(super) fn is_everything(&self) -> bool {
        self.version.is_none() && self.metadata.is_empty()
    }

    pub(super) fn contains(&self, instance: &Instance) -> bool {
        self.version.as_ref().is_none_or(|version| *version == instance.version)
            && self.metadata.iter().all(|(key, value)| instance.metadata.get(key) == Some(value))
    }
}
