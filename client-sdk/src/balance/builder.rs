//! Sets up a balancer in code. Each setting is a default that the keys under `muster.client` can override.

use std::time::Duration;

use muster_net::Address;

use super::{Balancer, Rule, Subset, Zones, policy::Policy};
use crate::{
    config::Config,
    discovery::{Instance, Roster},
    policies::{Draft, PolicyError},
};

/// Sets up a [`Balancer`]. Each setting is a default, which configuration overrides while it runs.
#[derive(Debug)]
#[must_use]
pub struct BalancerBuilder {
    draft: Draft<Policy>,
    roster: Roster,
}

impl BalancerBuilder {
    pub(super) fn new(service: &str, roster: Roster) -> Self {
        Self { draft: Draft::new(service, Policy::default()), roster }
    }

    /// How to choose. The default, [`Rule::BetterOfTwo`], steers away from slow and busy instances.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.draft.defaults.rule = rule;
        self
    }

    /// Calls these addresses, whatever the registry lists.
    pub fn addresses(mut self, addresses: impl IntoIterator<Item = impl Into<Address>>) -> Self {
        self.draft.defaults.addresses = addresses.into_iter().map(Into::into).collect();
        self
    }

    /// Calls only these instances, and fails when there are none.
    pub fn subset(mut self, subset: Subset) -> Self {
        self.draft.defaults.subset = subset;
        self
    }

    /// Calls only the instances for which `allows` is true. Unlike a [`subset`](Self::subset), no key replaces it.
    pub fn filter(mut self, allows: fn(&Instance) -> bool) -> Self {
        self.draft.defaults.filter = allows;
        self
    }

    /// Sends `percent` of the calls to these instances, however few they are, and the rest to the others. A side that
    /// has no instance in service leaves its calls to the other.
    pub fn canary(mut self, canary: Subset, percent: f64) -> Self {
        self.draft.defaults.canary = canary;
        self.draft.defaults.canary_percent = percent;
        self
    }

    /// The caller's own zone. A client made from a `Muster` starts with the application's.
    pub fn zone(mut self, zone: impl Into<String>) -> Self {
        self.draft.defaults.zone = zone.into();
        self
    }

    /// Whether calls stay in the caller's zone. The default is [`Zones::Prefer`].
    pub fn zones(mut self, zones: Zones) -> Self {
        self.draft.defaults.zones = zones;
        self
    }

    /// How many instances the caller's zone needs in order to take all of its calls; with fewer, calls spill over in
    /// proportion. The default is 1.
    pub fn zone_min_instances(mut self, instances: u32) -> Self {
        self.draft.defaults.zone_min_instances = instances;
        self
    }

    /// Raises a new instance's share of calls from a tenth to the whole over this time, counted from when it came up.
    /// The default is none, since only services with a JIT compiler or cold caches need it.
    pub fn warm_up(mut self, warm_up: Duration) -> Self {
        self.draft.defaults.warm_up = warm_up;
        self
    }

    /// Ejects an instance after this many failures in a row; 0 turns ejection off. The default is 5. One failure to
    /// connect is always enough, and so is one failure straight after an ejection.
    pub fn eject_after(mut self, failures: u32) -> Self {
        self.draft.defaults.eject_after = failures;
        self
    }

    /// How long an ejection lasts. It doubles with each repeat. The defaults, 1 s up to 30 s, bring a restarted
    /// instance back quickly and try a dead one rarely.
    pub fn eject_for(mut self, first: Duration, at_most: Duration) -> Self {
        self.draft.defaults.eject_for = first;
        self.draft.defaults.eject_for_at_most = at_most;
        self
    }

    /// How many of the instances may be out for answering with errors, so that the rest are not overwhelmed. The
    /// default is 50, which is one of two or of three. Unreachable instances are always left out.
    pub fn eject_max_percent(mut self, percent: u8) -> Self {
        self.draft.defaults.eject_max_percent = percent;
        self
    }

    /// Lets the keys under `muster.client.default`, then `muster.client.NAME`, override these settings, live.
    pub fn config(mut self, config: &Config) -> Self {
        self.draft.config = Some(config.clone());
        self
    }

    /// Fails if a setting cannot be used, in code or in the configuration.
    pub fn build(self) -> Result<Balancer, PolicyError> {
        let policy = self.draft.follow()?;
        Ok(Balancer::new(self.draft.name, self.roster, policy))
    }

    /// Fails only for a setting in code. The defaults apply for as long as the configuration cannot be used.
    pub(crate) fn build_following(self, config: &Config) -> Result<Balancer, PolicyError> {
        self.draft.check()?;
        let policy = self.draft.follow_or_defaults(self.draft.config.as_ref().unwrap_or(config));
        Ok(Balancer::new(self.draft.name, self.roster, policy))
    }
}
