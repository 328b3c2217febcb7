//! Each server's protocol, as loads that check every reply.

pub(crate) mod config;
pub(crate) mod etcd;
pub(crate) mod eureka;
pub(crate) mod floor;
pub(crate) mod grpc;
pub(crate) mod nacos;

use anyhow::Result;

use crate::{connection::Http, load::Load, servers::Contender};

/// A load on plain HTTP/1.1 connections.
pub(crate) fn http_load<'a>(
    server: &'a Contender,
    operation: impl AsyncFn(&mut Http, u64) -> Result<()> + 'a,
) -> Load<'a> {
    Load::new(server, async || Http::connect(server.addr()).await, operation)
}

/// A load on plain gRPC connections.
fn grpc_load<'a>(
    server: &'a Contender,
    operation: impl AsyncFn(&mut tonic::transport::Channel, u64) -> Result<()> + 'a,
) -> Load<'a> {
    Load::new(server, async || crate::connection::grpc(server.addr()).await, operation)
}
