//! What the gRPC, HTTP and TCP clients share: their settings, their errors and the call stack.
//!
//! Start from [`Muster::grpc`](crate::Muster::grpc), [`Muster::http`](crate::Muster::http) or
//! [`Muster::tcp`](crate::Muster::tcp).
//!
//! A call passes through these layers, outermost first: trace, breaker, bulkhead, deadline, retry, balance, attempt,
//! connection. A request that was never sent always moves on to another instance. One that may have been processed is
//! sent again only if it is idempotent, and within a budget. Dropping a call's future or its response frees all that
//! it holds, and is not a failure.

mod answer;
mod blame;
mod body;
mod builder;
mod connection;
mod error;
mod layers;
mod limit;
mod options;
mod policy;
mod replay;
mod settings;
mod stack;
mod state;
mod upload;

pub(crate) use self::{
    blame::{Caller, is_most_of},
    builder::Parts,
    error::Trail,
    limit::Limit,
    policy::Policy,
    stack::Stack,
    state::{Head, Protocol},
};
pub use self::{
    body::ResponseBody,
    builder::{ClientBuilder, SendsRequests},
    error::{Attempt, CallError, ErrorKind, Timer},
    options::CallOptions,
    replay::{Playback, Replay},
    upload::UploadTimer,
};
