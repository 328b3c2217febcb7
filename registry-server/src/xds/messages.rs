//! The parts of Envoy's v3 API that gRPC clients and this edge exchange, with Envoy's names and field numbers.
//!
//! The whole API is over a hundred times larger, and would take longer to compile than the registry. A `oneof` is written as its
//! one member that is used, which is the same on the wire.

use bytes::Bytes;
use prost::Message;
use prost_types::Duration;

/// A message that can be sent inside an `Any`.
pub(super) trait Typed: Message + Sized {
    const TYPE_URL: &str;

    fn to_any(&self) -> Any {
        Any { type_url: Self::TYPE_URL.into(), value: self.encode_to_vec() }
    }

    /// As an entry of [`DiscoveryResponse::resources`].
    fn to_resource(&self) -> Bytes {
        self.to_any().encode_to_vec().into()
    }
}

macro_rules! type_urls {
    ($($message:ident in $package:literal,)*) => {
        $(impl Typed for $message {
            const TYPE_URL: &str =
                concat!("type.googleapis.com/envoy.", $package, ".v3.", stringify!($message));
        })*
    };
}

type_urls! {
    Listener in "config.listener",
    Cluster in "config.cluster",
    ClusterLoadAssignment in "config.endpoint",
    HttpConnectionManager in "extensions.filters.network.http_connection_manager",
    Router in "extensions.filters.http.router",
}

/// Defines messages in one line a field: its number, its name, its type in Rust, and its type for prost.
macro_rules! messages {
    ($($message:ident { $($(#[$doc:meta])* $tag:literal $field:ident: $type:ty = [$($kind:tt)*],)* })*) => {
        $(#[derive(Clone, PartialEq, Message)]
        pub(super) struct $message {
            $($(#[$doc])* #[prost($($kind)*, tag = $tag)] pub(super) $field: $type,)*
        })*
    };
}

messages! {
    Any {
        1 type_url: String = [string],
        2 value: Vec<u8> = [bytes = "vec"],
    }
    Node {
        1 id: String = [string],
        2 cluster: String = [string],
        4 locality: Locality = [message, required],
        6 user_agent_name: String = [string],
    }
    Locality {
        2 zone: String = [string],
        3 sub_zone: String = [string],
    }

    DiscoveryRequest {
        1 version_info: String = [string],
        2 node: Option<Node> = [message, optional],
        3 resource_names: Vec<String> = [string, repeated],
        4 type_url: String = [string],
        5 response_nonce: String = [string],
        6 error_detail: Option<ErrorDetail> = [message, optional],
    }
    ErrorDetail {
        2 message: String = [string],
    }
    DiscoveryResponse {
        1 version_info: String = [string],
        /// Each is an encoded `Any`, so that all clients can share it.
        2 resources: Vec<Bytes> = [bytes = "bytes", repeated],
        4 type_url: String = [string],
        5 nonce: String = [string],
    }

    Listener {
        1 name: String = [string],
        19 api_listener: ApiListener = [message, required],
    }
    ApiListener {
        1 api_listener: Any = [message, required],
    }
    HttpConnectionManager {
        4 route_config: RouteConfiguration = [message, required],
        5 http_filters: Vec<HttpFilter> = [message, repeated],
    }
    HttpFilter {
        1 name: String = [string],
        4 typed_config: Any = [message, required],
    }
    Router {}
    RouteConfiguration {
        1 name: String = [string],
        2 virtual_hosts: Vec<VirtualHost> = [message, repeated],
    }
    VirtualHost {
        1 name: String = [string],
        2 domains: Vec<String> = [string, repeated],
        3 routes: Vec<Route> = [message, repeated],
    }
    Route {
        1 r#match: RouteMatch = [message, required],
        2 route: RouteAction = [message, required],
    }
    RouteMatch {
        1 prefix: Option<String> = [string, optional],
        2 path: Option<String> = [string, optional],
    }
    RouteAction {
        1 cluster: String = [string],
        9 retry_policy: Option<RetryPolicy> = [message, optional],
        36 max_stream_duration: Option<MaxStreamDuration> = [message, optional],
    }
    RetryPolicy {
        1 retry_on: String = [string],
        2 num_retries: u32 = [message, required],
    }
    MaxStreamDuration {
        1 max_stream_duration: Duration = [message, required],
    }

    Cluster {
        1 name: String = [string],
        2 r#type: i32 = [int32],
        3 eds_cluster_config: EdsClusterConfig = [message, required],
        19 outlier_detection: Option<OutlierDetection> = [message, optional],
        42 lrs_server: ConfigSource = [message, required],
    }
    EdsClusterConfig {
        1 eds_config: ConfigSource = [message, required],
    }
    ConfigSource {
        3 ads: Option<()> = [message, optional],
        /// Envoy calls it `self`.
        5 this_server: Option<()> = [message, optional],
    }
    OutlierDetection {
        2 interval: Duration = [message, required],
        3 base_ejection_time: Duration = [message, required],
        4 max_ejection_percent: u32 = [message, required],
        6 enforcing_success_rate: u32 = [message, required],
        16 failure_percentage_threshold: u32 = [message, required],
        17 enforcing_failure_percentage: u32 = [message, required],
        19 failure_percentage_minimum_hosts: u32 = [message, required],
        20 failure_percentage_request_volume: u32 = [message, required],
        21 max_ejection_time: Duration = [message, required],
    }

    ClusterLoadAssignment {
        1 cluster_name: String = [string],
        2 endpoints: Vec<LocalityLbEndpoints> = [message, repeated],
    }
    LocalityLbEndpoints {
        1 locality: Locality = [message, required],
        2 lb_endpoints: Vec<LbEndpoint> = [message, repeated],
        3 load_balancing_weight: u32 = [message, required],
        5 priority: u32 = [uint32],
    }
    LbEndpoint {
        1 endpoint: Endpoint = [message, required],
    }
    Endpoint {
        1 address: Address = [message, required],
    }
    Address {
        1 socket_address: SocketAddress = [message, required],
    }
    SocketAddress {
        2 address: String = [string],
        3 port_value: u32 = [uint32],
    }

    LoadStatsRequest {
        1 node: Option<Node> = [message, optional],
        2 cluster_stats: Vec<ClusterStats> = [message, repeated],
    }
    ClusterStats {
        1 cluster_name: String = [string],
        2 upstream_locality_stats: Vec<UpstreamLocalityStats> = [message, repeated],
        3 total_dropped_requests: u64 = [uint64],
    }
    UpstreamLocalityStats {
        2 total_successful_requests: u64 = [uint64],
        4 total_error_requests: u64 = [uint64],
    }
    LoadStatsResponse {
        2 load_reporting_interval: Duration = [message, required],
        4 send_all_clusters: bool = [bool],
    }
}

/// The value of [`Cluster::type`] for a cluster whose endpoints come by EDS.
pub(super) const EDS: i32 = 3;

/// The same span as Protobuf has it, which is at most 10,000 years.
pub(super) fn duration(span: std::time::Duration) -> Duration {
    span.try_into().unwrap_or_default()
}
