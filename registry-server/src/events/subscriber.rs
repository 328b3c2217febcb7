//! Which events a subscriber asks for, and may see.

use std::net::IpAddr;

use muster_net::client_of;
use muster_proto::events::{
    Forwarded, Interest, MAX_TYPE_BYTES, MAX_TYPES, Target, type_matches, types_within_limits,
};
use muster_server_kit::{Caller, Denied, Grant, HttpError};

use super::read_target;
use crate::model::check_name;

/// How many instances one process may register.
const MAX_INSTANCES: usize = 1024;

/// What one subscriber gets. Events for everyone are within any scope.
#[derive(Debug)]
pub(super) struct Filter {
    caller: Caller,
    pub(super) types: Vec<String>,
    /// `None` is any service.
    service: Option<String>,
    /// `None` is any instance.
    instances: Option<Vec<String>>,
    /// It only shows events to people, so a receipt does not count it.
    pub(super) is_observer: bool,
}

impl Filter {
    /// For a tail. An empty list of types, service or instance matches all.
    pub(super) fn of_tail(
        caller: &Caller,
        mut types: Vec<String>,
        target: Target,
    ) -> Result<Self, HttpError> {
        let Target { service, instance } = read_target(target)?;
        if types.is_empty() {
            types.push("*".into());
        }
        let service = (!service.is_empty()).then_some(service);
        let instances = (!instance.is_empty()).then(|| vec![instance]);
        let filter = Self::new(caller, types, service, instances)?;
        filter.check_service()?;
        Ok(filter)
    }

    /// For an application. Without a grant for its service it still gets what is for everyone.
    pub(super) fn of_application(caller: &Caller, interest: Interest) -> Result<Self, HttpError> {
        let Interest { types, service, instances } = interest;
        if instances.len() > MAX_INSTANCES {
            let fault = format!("a subscriber may name at most {MAX_INSTANCES} instances");
            return Err(HttpError::bad_request(fault));
        }
        for id in &instances {
            check_name("instance", id).map_err(HttpError::bad_request)?;
        }
        let Target { service, .. } = read_target(Target { service, instance: String::new() })?;
        Self::new(caller, types, Some(service), Some(instances))
    }

    fn new(
        caller: &Caller,
        types: Vec<String>,
        service: Option<String>,
        instances: Option<Vec<String>>,
    ) -> Result<Self, HttpError> {
        let [operate, register, discover] =
            [Grant::Operate, Grant::Register, Grant::Discover].map(|it| caller.require_any(it));
        operate.or(register).or(discover)?;
        if !types_within_limits(&types) {
            return Err(HttpError::bad_request(format!(
                "a subscriber may name at most {MAX_TYPES} types, of at most {MAX_TYPE_BYTES} bytes"
            )));
        }
        Ok(Self { caller: caller.clone(), types, service, instances, is_observer: false })
    }

    /// Fails if it names a service whose events its user may not receive.
    pub(super) fn check_service(&self) -> Result<(), Denied> {
        match &self.service {
            Some(service) if !self.may_receive(service) => {
                self.caller.require(Grant::Register, service)
            }
            _ => Ok(()),
        }
    }

    /// Whose share of the limit it counts against.
    pub(super) fn client(&self) -> IpAddr {
        client_of(self.caller.address().ip())
    }

    pub(super) fn wants_type(&self, event_type: &str) -> bool {
        self.types.iter().any(|wanted| type_matches(wanted, event_type))
    }

    /// Whether the event is within its scope and its grants, whatever the type.
    pub(super) fn admits(&self, Forwarded { target, about, .. }: &Forwarded) -> bool {
        let for_it = |Target { service, instance }: &Target| {
            let has = |instances: &Vec<String>| instances.contains(instance);
            service.is_empty()
                || (self.service.as_ref().is_none_or(|own| own == service)
                    && (instance.is_empty() || self.instances.as_ref().is_none_or(has))
                    && self.may_receive(service))
        };
        target.as_ref().is_none_or(for_it)
            && (about.is_empty()
                || self.caller.may(Grant::Discover, about)
                || self.may_receive(about))
    }

    /// Its service, if it subscribes as `target` by name.
    pub(super) fn service_if_target(
        &self,
        Target { service, instance }: &Target,
    ) -> Option<&String> {
        let has = |instances: &Vec<String>| instances.contains(instance);
        self.service.as_ref().filter(|own| {
            (service.is_empty() || *own == service)
                && (instance.is_empty() || self.instances.as_ref().is_some_and(has))
                && self.may_receive(own)
        })
    }

    /// The `discover` grant is not enough, since every caller of a service has it and must not read the service's events.
    fn may_receive(&self, service: &str) -> bool {
        self.caller.may(Grant::Register, service) || self.caller.may(Grant::Operate, service)
    }
}
