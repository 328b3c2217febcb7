//! `muster-floor`, which does no work.

use anyhow::{Result, ensure};
use muster_harness::{Launch, binary};
use tonic_health::pb::{HealthCheckResponse, health_check_response::ServingStatus};

use super::{grpc_load, http_load};
use crate::{connection::call, load::Load, report::FLOOR, servers::Contender};

#[derive(Debug)]
pub(crate) struct Floor(Contender);

impl Floor {
    pub(crate) async fn start() -> Result<Self> {
        Contender::start(FLOOR, launch()?.ready_path("/0")).await.map(Self)
    }

    /// A fixed reply from axum.
    pub(crate) fn reply(&self, bytes: usize) -> Load<'_> {
        let path = format!("/{bytes}");
        http_load(&self.0, async move |http, _| {
            ensure!(http.get(&path).await?.len() == bytes, "the reply had another length");
            Ok(())
        })
    }

    /// A tonic call with an empty request, and a reply of one number.
    pub(crate) fn call(&self) -> Load<'_> {
        grpc_load(&self.0, async |channel, _| {
            let reply: HealthCheckResponse =
                call(channel, "/grpc.health.v1.Health/Check", ()).await?;
            ensure!(reply.status() == ServingStatus::Serving, "it answered {reply:?}");
            Ok(())
        })
    }
}

pub(crate) fn launch() -> Result<Launch> {
    Ok(Launch::program("muster-floor", binary("muster-floor")?).arg("127.0.0.1:{port}"))
}
