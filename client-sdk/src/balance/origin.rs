//! Where a balancer's instances come from, which its settings can change while it runs.

use muster_net::Address;

use crate::{
    boilerplate::partial_debug,
    discovery::{self, Roster},
};

pub(super) struct Origin {
    discovered: Roster,
    /// Gives the roster that the configuration chooses.
    pub(super) find: Option<Box<dyn Fn() -> Roster + Send + Sync>>,
    /// The generation of the settings for which `find` was last asked.
    found_for: Option<u64>,
    fixed: Option<(Vec<Address>, Roster)>,
    pub(super) resolves_names: bool,
}

impl Origin {
    pub(super) fn new(discovered: Roster) -> Self {
        Self { discovered, find: None, found_for: None, fixed: None, resolves_names: false }
    }

    /// The roster for the settings of this generation, which have these fixed addresses or none.
    pub(super) fn roster(&mut self, addresses: &[Address], generation: u64) -> Roster {
        self.fixed.take_if(|(known, _)| known.as_slice() != addresses);
        if !addresses.is_empty() {
            let start = if self.resolves_names { discovery::resolving } else { Roster::fixed };
            let fixed = || (addresses.to_vec(), start(addresses.to_vec()));
            return self.fixed.get_or_insert_with(fixed).1.clone();
        }
        if let Some(find) = &self.find
            && self.found_for.replace(generation) != Some(generation)
        {
            self.discovered = find();
        }
        self.discovered.clone()
    }
}

partial_debug!(Origin);
