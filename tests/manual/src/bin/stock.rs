//! The gRPC tutorial's program and its test, exactly as its page shows them.
#![allow(
    unreachable_pub,
    clippy::allow_attributes_without_reason,
    reason = "a reader's crate has only the default lints"
)]

include!(concat!(env!("OUT_DIR"), "/stock/src/main.rs"));
