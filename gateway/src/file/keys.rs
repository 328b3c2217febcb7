//! Checks the keys that nothing has read. One that might have guarded something is a problem, and the rest are ignored.

use muster_properties::Setting;

use super::{Reading, access, spring};
use crate::table::list;

/// In the Spring application these required a login for every route.
const LOGINS: [&str; 5] = ["spring.security", "security", "spring.ldap", "keycloak", "okta"];

/// They tune a JVM's pools and reports, and refuse no request, so they are safe to ignore.
const SPRING_TUNING: &[&str] = &[
    "actuator",
    "discovery.locator.route-id-prefix",
    "fail-on-route-definition-error",
    "filter.remove-hop-by-hop.order",
    "form-filter",
    "globalcors.add-to-simple-url-handler-mapping",
    "handler-mapping",
    "http-client.type",
    "httpclient.compression",
    "httpclient.max-header-size",
    "httpclient.max-initial-line-length",
    "httpclient.pool",
    "httpclient.ssl.close-notify-flush-timeout",
    "httpclient.ssl.close-notify-read-timeout",
    "httpclient.ssl.default-configuration-type",
    "httpclient.ssl.handshake-timeout",
    "httpclient.ssl.key-store-provider",
    "httpclient.ssl.key-store-type",
    "httpclient.websocket",
    "httpclient.wiretap",
    "httpserver",
    "loadbalancer",
    "metrics",
    "observability",
    "remove-content-length-request-headers-filter",
    "remove-hop-by-hop-request-headers-filter",
    "remove-hop-by-hop-response-headers-filter",
    "remove-http2-status-response-headers-filter",
    "restrictive-property-accessor",
    "route-filter-cache-enabled",
    "route-refresh-listener",
    "streaming-buffer-size",
    "streaming-media-types",
    "transfer-encoding-normalization-request-headers-filter",
    "use-framework-retry-filter",
    "version",
    "websocket.connect-timeout",
    "websocket.max-message-size",
    "websocket.send-buffer-size-limit",
    "websocket.send-time-limit",
    "weight-calculator-filter",
    "x-forwarded-request-headers-filter.order",
    "x-forwarded.order",
];
const OTHER_TUNING: [&str; 22] = [
    "hystrix",
    "resilience4j",
    "ribbon",
    "spring.data.redis",
    "spring.redis",
    "zuul.debug",
    "zuul.decode-url",
    "zuul.force-original-query-string-encoding",
    "zuul.host",
    "zuul.ignore-local-service",
    "zuul.ignore-security-headers",
    "zuul.include-debug-header",
    "zuul.initial-stream-buffer-size",
    "zuul.max",
    "zuul.remove-semicolon-content",
    "zuul.ribbon",
    "zuul.ribbon-isolation-strategy",
    "zuul.semaphore",
    "zuul.servlet-path",
    "zuul.set-content-length",
    "zuul.thread-pool",
    "zuul.trace-request-body",
];

/// Unless the reading `is_whole`, a problem has kept some keys from being read, so none is reported as unknown.
pub(super) fn check_unread(reading: &mut Reading<'_, '_>, is_whole: bool) {
    let in_spring = |keys: &[&str]| -> Vec<String> {
        let under_each = |key| spring::PREFIXES.map(|prefix| format!("{prefix}.{key}"));
        keys.iter().flat_map(under_each).collect()
    };
    let (tuning, mut lists) = (in_spring(SPRING_TUNING), in_spring(&["routes"]));
    lists.push(spring::ADDED_ROUTES.to_owned());
    let mut logins = Vec::new();
    for setting in reading.reader.unread() {
        let Setting { key, origin } = &setting;
        if is_under(&setting, &LOGINS) {
            logins.push(setting);
        } else if is_under(&setting, &lists) {
            // A route's metadata is free for any use.
        } else if is_under(&setting, &tuning) || is_under(&setting, &OTHER_TUNING) {
            reading.table.ignored.push(setting);
        } else if is_whole
            && is_under(&setting, &["spring.cloud.gateway", "zuul", "muster.gateway"])
        {
            let hint =
                if key.contains("ssl") { ". For TLS to backends, set client_tls.ca" } else { "" };
            let problem = format!(
                "`{key}` ({origin}) is unknown or not supported, and might have guarded something{hint}"
            );
            reading.problems.add(problem, None);
        }
    }
    check_logins(reading, logins, is_whole);
}

/// Refuses the keys that show a login which the gateway is not checking. `unread` has those that are in files.
fn check_logins(reading: &mut Reading<'_, '_>, mut unread: Vec<Setting>, is_whole: bool) {
    let (reader, server) = (reading.reader, &reading.surroundings.server);
    let has_rules = access::is_stated(reader);
    let is_supported = |setting: &Setting| is_under(setting, &access::SUPPORTED);
    unread.retain(|setting| is_whole || !has_rules || !is_supported(setting));

    // These two are read by name, since variables are not among the unread keys. Spring Boot 1 had the first.
    let (basic, password) = ("security.basic.enabled", "spring.security.user.password");
    let is_basic_off = matches!(reader.get(basic), Ok(Some(false)));
    unread.retain(|setting| !(is_basic_off && setting.is_under(basic)));
    let by_name = [
        (basic, !matches!(reader.get(basic), Ok(None | Some(false)))),
        (password, !matches!(reader.get::<String>(password), Ok(None))),
    ];
    let by_name = by_name.into_iter().filter(|(_, is_on)| *is_on).map(|(key, _)| Setting {
        key: key.to_owned(),
        origin: "in a file or a variable".to_owned(),
    });
    for setting in server.login_keys.iter().cloned().chain(by_name) {
        let is_checked = has_rules && is_supported(&setting);
        if !is_checked && !unread.iter().any(|listed| listed.is_under(&setting.key)) {
            unread.push(setting);
        }
    }

    let (ignored, refused): (Vec<_>, Vec<_>) =
        unread.into_iter().partition(|it| server.ignores(it));
    reading.table.ignored.extend(ignored);
    let (lack_rules, unsupported): (Vec<_>, Vec<_>) =
        refused.into_iter().partition(|setting| !has_rules && is_supported(setting));
    if !unsupported.is_empty() {
        let problem = format!(
            "a login that the gateway does not enforce guards the routes: {}. First put a ForwardAuth filter or \
             access rules in its place. Only then, or if the old gateway let everyone in, name the keys or their prefix in \
             --ignore-spring-keys",
            list(&unsupported)
        );
        reading.problems.add(problem, None);
    }
    if !lack_rules.is_empty() {
        let problem = format!(
            "a login guards the routes, but which paths need it was Java code: {}. If ForwardAuth has taken its place, \
             name the keys or their prefix in --ignore-spring-keys. Otherwise restate the old security chain, in this \
             file or in --routes, starting from:\n\
             muster.gateway.access:\n  - {{ path: /**, allow: authenticated }}",
            list(&lack_rules)
        );
        reading.problems.add(problem, None);
    }
}

fn is_under(setting: &Setting, prefixes: &[impl AsRef<str>]) -> bool {
    prefixes.iter().any(|prefix| setting.is_under(prefix.as_ref()))
}
