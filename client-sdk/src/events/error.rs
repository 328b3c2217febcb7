//! What a publisher learns when an event is not sent, and a subscriber when it may have missed some.

use muster_proto::events as proto;
use tonic::{Code, Status};

use crate::status::{ToStatus, answerable};

/// Why an event was not published.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// The event or its target is malformed or too large. The text names the attribute.
    #[error("{0}")]
    Invalid(String),
    /// No such service or instance is registered or subscribed.
    #[error("{0}")]
    UnknownTarget(String),
    /// The application lacks a grant, which the text names.
    #[error("{0}")]
    Denied(String),
    /// No registry node confirmed the event. It may have been delivered all the same.
    #[error("cannot publish: {0}")]
    Unavailable(String),
}

impl PublishError {
    pub(super) fn from_status(status: &Status) -> Self {
        let reason = status.message().to_owned();
        match status.code() {
            Code::InvalidArgument | Code::OutOfRange => Self::Invalid(reason),
            Code::NotFound => Self::UnknownTarget(reason),
            Code::Unauthenticated | Code::PermissionDenied => Self::Denied(reason),
            _ => Self::Unavailable(reason),
        }
    }
}

impl From<proto::InvalidEvent> for PublishError {
    fn from(invalid: proto::InvalidEvent) -> Self {
        Self::Invalid(invalid.to_string())
    }
}

impl ToStatus for PublishError {
    fn code(&self) -> Code {
        match self {
            Self::UnknownTarget(_) | Self::Unavailable(_) => Code::Unavailable,
            // These are the publisher's mistakes, which its own caller cannot fix.
            Self::Invalid(_) | Self::Denied(_) => Code::Internal,
        }
    }

    fn summary(&self) -> Option<&'static str> {
        Some("an event could not be published")
    }
}

answerable!(PublishError);

/// A subscriber has, or may have, missed events at this point. The subscription goes on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Gap {
    /// It read too slowly.
    #[error("the subscriber fell behind, and missed {missed} events")]
    Lagged {
        /// How many were dropped. If the whole application fell behind, this counts all its subscriptions' events.
        missed: u64,
    },
    /// It, or its registry node, was cut off for a time.
    #[error("events may have been missed: {reason}")]
    Interrupted {
        /// What happened.
        reason: String,
    },
    /// An event's data does not fit the subscription's type.
    #[error("the data of event {id:?} does not fit: {reason}")]
    Undecodable {
        /// The event's id.
        id: String,
        /// What is wrong with it.
        reason: String,
    },
}

impl From<proto::Gap> for Gap {
    fn from(proto::Gap { missed, reason }: proto::Gap) -> Self {
        if missed == 0 { Self::Interrupted { reason } } else { Self::Lagged { missed } }
    }
}
