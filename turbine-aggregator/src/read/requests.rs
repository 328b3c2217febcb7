//! What the labels of Micrometer's timers of HTTP requests say. Spring Boot 2 and 3, Feign and Spring Cloud Gateway each
//! name them differently.

use muster_proto::turbine::Counts;

use super::prometheus::Sample;

pub(super) const CLIENT: &str = "http_client_requests_seconds";
pub(super) const SERVER: &str = "http_server_requests_seconds";

/// The host that a client calls, or the class of a Feign client.
pub(super) fn client<'a>(sample: &'a Sample<'_>) -> &'a str {
    let of_route = || {
        let (_, address) = sample.label("spring_cloud_gateway_route_uri")?.rsplit_once("://")?;
        address.split([':', '/', '?']).next()
    };
    let named = sample.label("client_name").or_else(|| sample.label("clientName"));
    named.or_else(of_route).filter(|name| !name.is_empty()).unwrap_or("none")
}

/// Whether the requests are probes and polls, ours included, and not the application's work.
pub(super) fn is_management(sample: &Sample<'_>, metrics_path: &str) -> bool {
    let uri = sample.label("uri").unwrap_or_default();
    let page = metrics_path.split_once('?').map_or(metrics_path, |(path, _)| path);
    let folder = page.rsplit_once('/').map(|(folder, _)| folder).filter(|it| !it.is_empty());
    let is_within = |folder: &str| {
        uri.strip_prefix(folder).is_some_and(|it| it.is_empty() || it.starts_with('/'))
    };
    uri == page || folder.into_iter().chain(["/actuator"]).any(is_within)
}

/// A 4xx is a success, as it is in the SDK: the server did its job.
pub(super) fn outcome<'a>(sample: &Sample<'_>, counts: &'a mut Counts) -> &'a mut u64 {
    let status = sample.label("status").or_else(|| sample.label("http_status_code"));
    let threw = sample.label("error").is_some_and(|error| !error.eq_ignore_ascii_case("none"));
    match status.map(|status| status.parse::<u16>().map_err(|_| status)) {
        Some(Ok(100..500)) => &mut counts.success,
        // The words stand for a call that got no response.
        Some(Ok(500..) | Err("CLIENT_ERROR" | "IO_ERROR")) => &mut counts.failure,
        _ if threw => &mut counts.failure,
        _ => &mut counts.ignored,
    }
}
