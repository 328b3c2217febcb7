//! A service as an xDS cluster, and its instances as that cluster's endpoints.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    time::Duration,
};

use super::messages::{
    Address, Cluster, ClusterLoadAssignment, ConfigSource, EDS, EdsClusterConfig, Endpoint,
    LbEndpoint, Locality, LocalityLbEndpoints, Node, OutlierDetection, SocketAddress, duration,
};
use crate::edge::Listing;

/// Where grpc-spring's applications, new and old, say that their gRPC server listens, beside their HTTP server.
const GRPC_PORT: [&str; 2] = ["gRPC_port", "gRPC.port"];

/// As in the SDK, calls stay in the caller's zone while this many in a hundred of its instances are in service.
const ZONE_IN_SERVICE_PERCENT: usize = 70;

/// With outlier detection, Java's client (as of 1.85) never ends a call that is in flight when its endpoint is removed: it
/// throws while it counts that call. Every deploy would then hang calls.
pub(super) fn can_detect_outliers(client: &Node) -> bool {
    client.user_agent_name != "gRPC Java"
}

pub(super) fn cluster(name: &str, detects_outliers: bool) -> Cluster {
    let eds_config = ConfigSource { ads: Some(()), this_server: None };
    Cluster {
        name: name.into(),
        r#type: EDS,
        eds_cluster_config: EdsClusterConfig { eds_config },
        // gRPC takes any status but `OK` for a failure, so only an instance that fails nearly every call is ejected.
        outlier_detection: detects_outliers.then(|| OutlierDetection {
            interval: duration(Duration::from_secs(2)),
            base_ejection_time: duration(Duration::from_secs(5)),
            max_ejection_time: duration(Duration::from_secs(30)),
            max_ejection_percent: 50,
            enforcing_success_rate: 0,
            enforcing_failure_percentage: 100,
            failure_percentage_threshold: 85,
            failure_percentage_minimum_hosts: 2,
            failure_percentage_request_volume: 5,
        }),
        lrs_server: ConfigSource { ads: None, this_server: Some(()) },
    }
}

/// Where gRPC clients dial an instance. Most of them refuse a host name there.
pub(super) fn address(listing: &Listing) -> Option<SocketAddr> {
    let metadata = listing.metadata();
    let apart = GRPC_PORT.iter().find_map(|key| metadata.get(key)?.trim().parse().ok());
    let port = apart.unwrap_or(listing.record.preferred_port());
    Some(SocketAddr::new(listing.record.ip_address()?, port)).filter(|_| port != 0)
}

/// The endpoints for a client in `zone`.
///
/// Round robin ignores an endpoint's weight and obeys a locality's. So the instances of one zone and one weight make a
/// locality, whose weight is the sum of theirs.
pub(super) fn assignment(name: &str, listings: &[Listing], zone: &str) -> ClusterLoadAssignment {
    let (mut localities, mut seen) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
    for listing in listings.iter().filter(|listing| listing.takes_calls()) {
        // A client refuses the whole list if an address is in it twice, as after a restart under a new id.
        if let Some(address) = address(listing).filter(|address| seen.insert(*address)) {
            let weight = u64::from(listing.weight().unwrap_or(1));
            localities.entry((listing.zone(), weight)).or_default().push(endpoint(address));
        }
    }
    let in_zone = |other: &str| !zone.is_empty() && other.eq_ignore_ascii_case(zone);
    let near = localities.iter().filter(|((zone, _), _)| in_zone(zone));
    let in_service: usize = near.map(|(_, endpoints)| endpoints.len()).sum();
    let listed = listings.iter().filter(|listing| in_zone(listing.zone())).count();
    let stays = in_service > 0 && in_service * 100 >= listed * ZONE_IN_SERVICE_PERCENT;

    // The weights must add up to less than 2³¹ for Java's client.
    let total: u64 = localities.iter().map(|((_, weight), all)| weight * all.len() as u64).sum();
    let scale = (total >> 30) + 1;
    let localities =
        localities.into_iter().map(|((zone, weight), endpoints)| LocalityLbEndpoints {
            locality: Locality { zone: zone.into(), sub_zone: format!("weight-{weight}") },
            load_balancing_weight: (weight * endpoints.len() as u64).div_ceil(scale) as u32,
            priority: (stays && !in_zone(zone)).into(),
            lb_endpoints: endpoints,
        });
    ClusterLoadAssignment { cluster_name: name.into(), endpoints: localities.collect() }
}

fn endpoint(address: SocketAddr) -> LbEndpoint {
    let socket_address =
        SocketAddress { address: address.ip().to_string(), port_value: address.port().into() };
    LbEndpoint { endpoint: Endpoint { address: Address { socket_address } } }
}
