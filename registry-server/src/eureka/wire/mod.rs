//! Eureka's documents, in JSON and XML. Of the registry, they know only its statuses.
//!
//! Reading is lenient, because every client library writes a dialect of its own. Writing is strict, because one
//! unknown field fails a Spring client's whole fetch.

mod instance;
mod read;
#[cfg(test)]
mod tests;
mod tree;
mod write;
mod xml;

pub(super) use instance::{Action, DataCenter, Details, InstanceInfo, Port, Status, Times};
pub(super) use read::ReadError;
pub(super) use write::{Envelope, Writer};

/// One of the two encodings of Eureka's documents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Format {
    Json,
    Xml,
}

impl Format {
    pub(super) fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Xml => "application/xml",
        }
    }
}
