//! Events: `muster.events.v1`, and the rules that a publisher, the registry and a subscriber must all follow.

mod envelope;
mod mailbox;

use std::time::Duration;

pub use envelope::{Envelope, InvalidEvent, MAX_EVENT_BYTES};
pub use mailbox::Mailbox;

include!("../../generated/muster.events.v1.rs");

/// The attribute that holds the publisher's authenticated name.
pub const SENDER: &str = "mustersender";
/// The type of the event that asks applications to read their configuration again.
pub const REFRESH_TYPE: &str = "muster.refresh";
/// The type of the event that announces new configuration.
pub const CONFIG_CHANGED_TYPE: &str = "muster.config.changed";
/// How many types one subscriber may name.
pub const MAX_TYPES: usize = 1024;
/// How long a type that a subscriber names may be.
pub const MAX_TYPE_BYTES: usize = 1024;
/// How often a node shows a subscriber that it is alive.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

/// Whether a subscriber may name all these types.
pub fn types_within_limits(types: &[String]) -> bool {
    types.len() <= MAX_TYPES && types.iter().all(|wanted| wanted.len() <= MAX_TYPE_BYTES)
}

/// The error message for a target that does not exist.
pub fn unknown_target(Target { service, instance }: &Target) -> String {
    let target = match (service.is_empty(), instance.is_empty()) {
        (_, true) => format!("service {service:?}"),
        (true, false) => format!("instance {instance:?}"),
        (false, false) => format!("instance {instance:?} of {service:?}"),
    };
    format!("no {target} is registered or subscribed")
}

/// Whether `wanted` is `event_type`, or a start of it followed by `*`.
pub fn type_matches(wanted: &str, event_type: &str) -> bool {
    wanted.strip_suffix('*').map_or(wanted == event_type, |start| event_type.starts_with(start))
}
