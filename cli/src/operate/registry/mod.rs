//! The commands that talk to the registry.

mod cluster;
mod edit;
mod instance;
mod journal;
mod list;
mod status;
mod watch;

use muster_net::Link;
use muster_proto::registry::{GetServiceRequest, registry_client::RegistryClient};

use self::instance::Instance;
pub(super) use self::{
    cluster::Cluster,
    edit::{Drain, Target, Weight, drain},
    journal::Journal,
    list::{Instances, Services, services},
    status::{Forget, Status},
    watch::Watch,
};
use super::{
    failure::Failure,
    remote::{MAX_ANSWER, Remote},
};

pub(super) fn client(link: Link) -> RegistryClient<Link> {
    RegistryClient::new(link).max_decoding_message_size(MAX_ANSWER)
}

pub(super) async fn instances_of(
    registry: &Remote,
    service: &str,
) -> Result<Vec<Instance>, Failure> {
    let request = GetServiceRequest { service: service.into(), polling: false };
    let found = registry.call(async |link| client(link).get_service(request.clone()).await).await?;
    Ok(found.listings.into_iter().map(Instance::from).collect())
}
