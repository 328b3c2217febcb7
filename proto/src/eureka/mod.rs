//! Eureka's documents, in JSON and XML, for the registry that serves them and the SDK that follows a real Eureka.
//!
//! Reading is lenient, because every client library writes a dialect of its own. Writing is strict, because one
//! unknown field fails a Spring client's whole fetch.

mod instance;
mod list;
mod read;
mod status;
#[cfg(test)]
mod tests;
mod tree;
mod write;
mod xml;

pub use instance::{Action, DataCenter, Details, InstanceInfo, Port, Times, keys, parse_weight};
pub use list::{Applications, hash};
pub use read::ReadError;
pub use status::Status;
pub use write::{Envelope, Writer};

/// One of the two encodings of Eureka's documents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Json,
    Xml,
}

impl Format {
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Xml => "application/xml",
        }
    }
}

/// Where the API is, below a server's URL with this path. A URL without one means Spring's usual place.
pub fn prefix(path: &str) -> &str {
    if path.is_empty() { "/eureka" } else { path }
}
