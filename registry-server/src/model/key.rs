//! The names of services and instances. They appear in logs, pages and gossip keys, so each is checked as it comes in.

use std::{fmt, sync::Arc};

use muster_proto::ServiceName;
use sha2::{Digest, Sha256};

use super::Rejection;

const ALL: &str = "*";
const MAX_SERVICE_BYTES: usize = 255;
const MAX_NAME_BYTES: usize = 512;

/// Checks a service's name, given in any case. It must be printable text of at most 255 bytes, and not `*`.
pub fn parse_service(name: &str) -> Result<ServiceName, Rejection> {
    let name = ServiceName::new(name);
    check_text("service", &name, MAX_SERVICE_BYTES)?;
    if name.as_str() == ALL {
        let fault = "service must not be `*`, which stands for every service";
        return Err(Rejection::Invalid(fault.into()));
    }
    Ok(name)
}

/// Reads a service's name, or `*` for every service.
pub(crate) fn parse_service_or_all(name: &str) -> Result<Option<ServiceName>, Rejection> {
    (name != ALL).then(|| parse_service(name)).transpose()
}

/// The reverse of [`parse_service_or_all`].
pub(crate) fn service_or_all(name: Option<&ServiceName>) -> &str {
    name.map_or(ALL, ServiceName::as_str)
}

/// Names one instance.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceKey {
    pub(crate) service: ServiceName,
    pub(crate) id: Arc<str>,
}

impl InstanceKey {
    /// Checks both names.
    pub(crate) fn new(service: &str, id: &str) -> Result<Self, Rejection> {
        let service = parse_service(service)?;
        check_name("id", id)?;
        Ok(Self { service, id: id.into() })
    }

    /// From names that have been checked.
    pub(crate) fn of(service: &ServiceName, id: &Arc<str>) -> Self {
        Self { service: service.clone(), id: id.clone() }
    }
}

impl fmt::Display for InstanceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.service, self.id)
    }
}

/// A hash that is the same on every node, and in every version.
pub(crate) fn stable_hash(text: &str) -> u64 {
    Sha256::digest(text).iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}

/// Checks text that identifies something, and so shows in logs and on pages.
pub(crate) fn check_name(field: &str, text: &str) -> Result<(), Rejection> {
    check_text(field, text, MAX_NAME_BYTES)
}

fn check_text(field: &str, text: &str, max_bytes: usize) -> Result<(), Rejection> {
    let fault = if text.trim().is_empty() {
        "must not be empty".to_owned()
    } else if text.len() > max_bytes {
        format!("is {} bytes long, and the limit is {max_bytes}", text.len())
    } else if text.contains(char::is_control) {
        "must not contain control characters".to_owned()
    } else {
        return Ok(());
    };
    Err(Rejection::Invalid(format!("{field} {fault}")))
}
