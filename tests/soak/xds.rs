//! The checks of gRPC's own xDS client, which calls the backends and prints how each call ended.

use anyhow::{Result, bail, ensure};
use muster_harness::eventually;
use muster_proto::registry::{EditRequest, InstanceKey, Status, registry_client::RegistryClient};

use crate::{
    fleet::Fleet,
    member::{Kind, Member},
    views::{link, report_of},
};

/// Even with the least weight, a listed backend gets none of this many calls only once in a thousand times.
const CALLS_THAT_PASS_IT_BY: usize = 200;

/// Returns how many calls it has made, or fails if one has.
pub(crate) fn calls(fleet: &Fleet) -> Result<usize> {
    let log = fleet.get(Kind::XdsClient.elder()).log();
    // It may start before the backends have registered.
    let lines = || log.lines().skip_while(|line| !line.starts_with("ok"));
    if let Some(failure) = lines().find(|line| line.starts_with("failed")) {
        bail!("a call by xDS {failure}");
    }
    Ok(lines().filter(|line| line.starts_with("ok")).count())
}

/// Takes a backend out of service and puts it back. Backends keep their ports, so an old list would otherwise go unseen.
pub(crate) async fn ensure_follows(fleet: &Fleet, backend: Member) -> Result<()> {
    let served = async || anyhow::Ok(report_of(fleet.get(backend)).await?.xds_calls);
    set_status(fleet, backend, Status::OutOfService).await?;
    let mut last = (served().await?, calls(fleet)?);
    eventually(&format!("the xDS client to leave {backend}"), async || {
        let now = (served().await?, calls(fleet)?);
        if now.0 != last.0 {
            last = now;
        }
        ensure!(now.1 >= last.1 + CALLS_THAT_PASS_IT_BY, "it still calls there, or not at all");
        Ok(())
    })
    .await?;
    set_status(fleet, backend, Status::Unspecified).await?;
    eventually(&format!("the xDS client to return to {backend}"), async || {
        ensure!(served().await? > last.0, "no call has come");
        Ok(())
    })
    .await
}

async fn set_status(fleet: &Fleet, backend: Member, status: Status) -> Result<()> {
    let key = InstanceKey { service: backend.kind.service().into(), id: backend.to_string() };
    let mut request = EditRequest { key: Some(key), ..EditRequest::default() };
    request.set_status(status);
    RegistryClient::new(link(fleet.get(Kind::Registry.elder()))?).edit(request).await?;
    Ok(())
}
