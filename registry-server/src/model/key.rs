//! The names of services and instances.

use std::{borrow::Borrow, fmt, ops::Deref, sync::Arc};

use super::Rejection;

const ALL: &str = "*";
const MAX_SERVICE_BYTES: usize = 255;
const MAX_NAME_BYTES: usize = 512;

/// A service's name, in lower case.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ServiceName(Arc<str>);

impl ServiceName {
    /// Checks a name given in any case.
    pub(crate) fn new(name: &str) -> Result<Self, Rejection> {
        let name = name.to_lowercase();
        check_text("service", &name, MAX_SERVICE_BYTES)?;
        if name == ALL {
            return Err(Rejection::Invalid(
                "service must not be `*`, which stands for every service".into(),
            ));
        }
        Ok(Self(name.into()))
    }

    /// Reads a name, or `*` for every service.
    pub(crate) fn or_all(name: &str) -> Result<Option<Self>, Rejection> {
        (name != ALL).then(|| Self::new(name)).transpose()
    }

    /// The reverse of [`ServiceName::or_all`].
    pub(crate) fn text_or_all(name: Option<&Self>) -> &str {
        name.map_or(ALL, |name| name)
    }
}

/// Checks a service's name, given in any case.
pub(crate) fn parse_service(name: &str) -> Result<ServiceName, Rejection> {
    ServiceName::new(name)
}

/// Reads a service's name, or `*` for every service.
pub(crate) fn parse_service_or_all(name: &str) -> Result<Option<ServiceName>, Rejection> {
    ServiceName::or_all(name)
}

/// The reverse of [`parse_service_or_all`].
pub(crate) fn service_or_all(name: Option<&ServiceName>) -> &str {
    ServiceName::text_or_all(name)
}

impl Deref for ServiceName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for ServiceName {
    fn borrow(&self) -> &str {
        self
    }
}

impl fmt::Display for ServiceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

/// Names one instance.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct InstanceKey {
    pub(crate) service: ServiceName,
    pub(crate) id: Arc<str>,
}

impl InstanceKey {
    /// Checks both names.
    pub(crate) fn new(service: &str, id: &str) -> Result<Self, Rejection> {
        let service = ServiceName::new(service)?;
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
