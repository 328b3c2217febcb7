//! What the gRPC, HTTP and TCP clients share: their settings, their errors and the call stack.
//!
//! Start from [`Muster::grpc`](crate::Muster::grpc), [`Muster::http`](crate::Muster::http) or
//! [`Muster::tcp`](crate::Muster::tcp).
//!
//! A call passes through these steps, outermost first: your own [layers](ClientBuilder::layer), trace, breaker,
//! bulkhead, deadline, retry, balance, your own [attempt layers](ClientBuilder::attempt_layer), connection. A request
//! that was never sent always moves on to another instance. One that may have been processed is sent again only if it
//! is idempotent, and within a budget. Dropping a call's future or its response frees its permits, and is not a failure.

mod attempt;
mod blame;
mod body;
mod builder;
mod client;
mod connection;
mod descriptor;
mod error;
mod hedge;
mod identity;
mod layers;
mod liveness;
mod options;
mod plan;
mod policy;
mod replay;
mod retry;
mod stack;
mod status;
mod upload;

pub(crate) use self::{
    blame::{Caller, leave_time_for},
    builder::{Application, Parts},
    client::Client,
    error::History,
    plan::{Head, Protocol},
    policy::Policy,
};
pub use self::{
    body::ResponseBody,
    builder::{ClientBuilder, SendsRequests},
    error::{Attempt, CallError, ErrorKind},
    hedge::Hedge,
    layers::{ClientLayer, Next},
    options::CallOptions,
    replay::{Playback, Replay, RequestBody},
    upload::UploadTimer,
};
pub use crate::context::deadline::Timer;
