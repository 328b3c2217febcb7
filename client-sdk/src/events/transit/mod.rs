//! Events on their way: the rules that the SDK and the registry share. Applications have no use for this module.

mod envelope;
mod mailbox;

use std::time::Duration;

pub use envelope::{Envelope, InvalidEvent, MAX_EVENT_BYTES};
pub use mailbox::Mailbox;
use muster_proto::events::Target;

/// The attribute that holds the publisher's authenticated name.
pub(super) const SENDER: &str = "mustersender";

/// How many types one subscriber may name.
pub const MAX_TYPES: usize = 1024;

/// How long a type that a subscriber names may be.
pub const MAX_TYPE_BYTES: usize = 1024;

/// How often a node shows a subscriber that it is alive.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

/// Says that a target does not exist.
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
