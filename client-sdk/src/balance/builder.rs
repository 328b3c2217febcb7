//! Sets up a balancer in code. Each setting is a default that the keys under `muster.client` can override.

use std::time::Duration;

use muster_net::Address;

use super::{Balancer, Rule, Subset, Zones, origin::Origin, policy::Policy};
use crate::{
    boilerplate::setters,
    config::Config,
    discovery::{Instance, Roster},
    policies::{Draft, PolicyError},
};

/// Sets up a [`Balancer`]. Each setting is a default, which configuration overrides while it runs.
#[derive(Debug)]
#[must_use]
pub struct BalancerBuilder {
    draft: Draft<Policy>,
    origin: Origin,
}

impl BalancerBuilder {
    pub(super) fn new(service: &str, roster: Roster) -> Self {
        Self { draft: Draft::new(service, Policy::default()), origin: Origin::new(roster) }
    }

    /// Asks `find` for the roster again whenever the settings change.
    pub(crate) fn found_by(mut self, find: impl Fn() -> Roster + Send + Sync + 'static) -> Self {
        self.origin.find = Some(Box::new(find));
        self
    }

    /// Whether each IP address of a name in `addresses` is an instance.
    pub(crate) fn resolves_names(mut self, resolves: bool) -> Self {
        self.origin.resolves_names = resolves;
        self
    }

    setters! {
        /// How to choose. The default, [`Rule::BetterOfTwo`], steers away from slow and busy instances.
        pub fn rule(rule: Rule) { draft.defaults.rule = rule }

        /// Calls these addresses, whatever the registry lists. A client spreads its calls over all the IP addresses
        /// of a name, and resolves it again every 10 seconds.
        pub fn addresses(addresses: impl IntoIterator<Item = impl Into<Address>>) {
            draft.defaults.addresses = addresses.into_iter().map(Into::into).collect()
        }

        /// Calls only these instances, and fails when there are none.
        pub fn subset(subset: Subset) { draft.defaults.subset = subset }

        /// Calls only the instances for which `allows` is true. Unlike a [`subset`](Self::subset), no key replaces it.
        pub fn filter(allows: fn(&Instance) -> bool) { draft.defaults.filter = allows }

        /// Sends `percent` of the calls to these instances, however few they are, and the rest to the others. A side
        /// that has no instance in service leaves its calls to the other.
        pub fn canary(canary: Subset, percent: f64) {
            draft.defaults.canary = canary;
            draft.defaults.canary_percent = percent
        }

        /// The caller's own zone. A client made from a `Muster` starts with the application's.
        pub fn zone(zone: impl Into<String>) { draft.defaults.zone = zone.into() }

        /// Whether calls stay in the caller's zone. The default is [`Zones::Prefer`].
        pub fn zones(zones: Zones) { draft.defaults.zones = zones }

        /// How many instances the caller's zone needs in order to take all of its calls; with fewer, calls spill over
        /// in proportion. The default is 1.
        pub fn zone_min_instances(instances: u32) { draft.defaults.zone_min_instances = instances }

        /// Raises a new instance's share of calls from a tenth to the whole over this time, counted from when it came
        /// up. The default is none, since only services with a JIT compiler or cold caches need it.
        pub fn warm_up(warm_up: Duration) { draft.defaults.warm_up = warm_up }

        /// Ejects an instance after this many failures in a row; 0 turns ejection off. The default is 5. One failure to
        /// connect is always enough, and so is one failure straight after an ejection.
        pub fn eject_after(failures: u32) { draft.defaults.eject_after = failures }

        /// How long an ejection lasts. It doubles with each repeat. The defaults, 1 s up to 30 s, bring a restarted
        /// instance back quickly and try a dead one rarely.
        pub fn eject_for(first: Duration, at_most: Duration) {
            draft.defaults.eject_for = first;
            draft.defaults.eject_for_at_most = at_most
        }

        /// How many of the instances may be out for answering with errors, so that the rest are not overwhelmed. The
        /// default is 50, which is one of two or of three. Unreachable instances are always left out.
        pub fn eject_max_percent(percent: u8) { draft.defaults.eject_max_percent = percent }

        /// Lets the keys under `muster.client.default`, then `muster.client.NAME`, override these settings, live.
        pub fn config(config: &Config) { draft.config = Some(config.clone()) }
    }

    /// Fails if a setting cannot be used, in code or in the configuration.
    pub fn build(self) -> Result<Balancer, PolicyError> {
        let policy = self.draft.follow()?;
        Ok(Balancer::new(self.draft.name, self.origin, policy))
    }

    /// Fails only for a setting in code. The defaults apply for as long as the configuration cannot be used.
    pub(crate) fn build_following(self, config: &Config) -> Result<Balancer, PolicyError> {
        self.draft.check()?;
        let policy = self.draft.follow_or_defaults(self.draft.config.as_ref().unwrap_or(config));
        Ok(Balancer::new(self.draft.name, self.origin, policy))
    }
}
