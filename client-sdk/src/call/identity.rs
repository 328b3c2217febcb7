//! Which certificates count as a service's own, and the dialer that checks for them.
//!
//! This setting is read apart from the client's others, so that a mistake in one of those cannot turn the check off.

use std::sync::Arc;

use muster_net::{Dialer, PeerIdentity};
use parking_lot::Mutex;
use tower::BoxError;

use crate::{
    balance::Balancer,
    config::{Config, Live},
    policies::{Draft, PolicyError, Section, Tunable, require},
};

const PLACEHOLDER: &str = "{service}";

#[derive(Clone, Debug)]
struct Identity {
    /// With none, an instance's certificate must name the instance's host.
    names: Vec<String>,
    /// The client is named for one address, as a gateway's is for a URL, and calls no service.
    is_address: bool,
}

impl Tunable for Identity {
    const KIND: &'static str = "client";
    const WARNS_OF_UNKNOWN_KEYS: bool = false;

    fn read(&mut self, section: &Section<'_, '_>) -> Result<(), BoxError> {
        // A pattern for all services does not replace what the code says about this one.
        if section.is_default && (self.is_address || !self.names.is_empty()) {
            return Ok(());
        }
        section.set("identity", &mut self.names)
    }

    fn check(&self) -> Result<(), &'static str> {
        let is_valid = |name: &String| PeerIdentity::is_valid_name(&name.replace(PLACEHOLDER, "x"));
        require(self.names.iter().all(is_valid), "identity must be DNS names or `spiffe://` ids")
    }
}

/// Opens a client's connections.
#[derive(Debug)]
pub(crate) struct ServiceDialer {
    dialer: Dialer,
    service: Arc<str>,
    identity: Live<Identity>,
}

impl ServiceDialer {
    /// Fails if `names`, which come from code, are malformed.
    pub(super) fn new(
        dialer: Dialer,
        names: Vec<String>,
        balancer: &Balancer,
        config: &Config,
    ) -> Result<Self, PolicyError> {
        let service = balancer.service().clone();
        let draft = Draft::new(&service, Identity { names, is_address: service.contains(':') });
        draft.check()?;
        let nobody = vec!["the configured `identity`, which is malformed".into()];
        let identity = draft.follow_or(Identity { names: nobody, ..draft.defaults }, config);
        // The connections that are open were checked against the old names.
        let (checked, balancer) = (Mutex::new(identity.get().names.clone()), balancer.clone());
        identity.on_change(move |Identity { names, .. }| {
            if std::mem::replace(&mut *checked.lock(), names.clone()) != *names {
                balancer.start_afresh();
            }
        });
        Ok(Self { dialer, service, identity })
    }

    /// The dialer for the next connection.
    pub(crate) fn get(&self) -> Dialer {
        let (identity, service) = (self.identity.get(), self.service.to_lowercase());
        match &identity.names[..] {
            [] => self.dialer.clone(),
            names => self
                .dialer
                .clone()
                .expecting(names.iter().map(|it| it.replace(PLACEHOLDER, &service))),
        }
    }
}
