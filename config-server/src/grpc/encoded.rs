//! Responses that are encoded once and sent to many.

use std::convert::Infallible;

use muster_proto::config::{WatchResponse, watch_response::Response};
use muster_server_kit::Encoded;
use prost::Message;

use super::convert;
use crate::environment::{Encoding, Environment};

/// The answer to `Get`.
pub(super) fn environment(environment: &Environment) -> Encoded {
    kept(environment, "Environment", || convert::environment(environment))
}

/// The same for a watcher.
pub(super) fn update(environment: &Environment) -> Encoded {
    let response = || Some(Response::Environment(convert::environment(environment)));
    kept(environment, "WatchResponse", || WatchResponse { response: response() })
}

/// Any other response to a watcher.
pub(super) fn notice(response: Response) -> Encoded {
    Encoded::of(&WatchResponse { response: Some(response) })
}

fn kept<M: Message>(
    environment: &Environment,
    name: Encoding,
    message: impl FnOnce() -> M,
) -> Encoded {
    let Ok(bytes) = environment.encoded(name, || Ok::<_, Infallible>(message().encode_to_vec()));
    Encoded(bytes)
}
