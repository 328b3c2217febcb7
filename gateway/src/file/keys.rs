//! Checks the keys that nothing has read. One that might have guarded something is an error, and the rest are warnings.

use anyhow::{bail, ensure};
use muster_properties::Setting;

use super::{Reading, spring};

/// In the Spring application these required a login for every route.
const LOGINS: [&str; 5] = ["spring.security", "security", "spring.ldap", "keycloak", "okta"];

/// They tune a JVM's pools and reports, and refuse no request, so they are safe to ignore.
const SPRING_TUNING: [&str; 17] = [
    "actuator",
    "discovery.locator.route-id-prefix",
    "fail-on-route-definition-error",
    "globalcors.add-to-simple-url-handler-mapping",
    "http-client.type",
    "httpclient.compression",
    "httpclient.max-header-size",
    "httpclient.max-initial-line-length",
    "httpclient.pool",
    "httpclient.websocket",
    "httpclient.wiretap",
    "httpserver",
    "loadbalancer",
    "metrics",
    "observability",
    "route-filter-cache-enabled",
    "streaming-media-types",
];
const OTHER_TUNING: [&str; 16] = [
    "hystrix",
    "resilience4j",
    "ribbon",
    "zuul.debug",
    "zuul.force-original-query-string-encoding",
    "zuul.host",
    "zuul.ignore-local-service",
    "zuul.ignore-security-headers",
    "zuul.include-debug-header",
    "zuul.remove-semicolon-content",
    "zuul.ribbon",
    "zuul.ribbon-isolation-strategy",
    "zuul.semaphore",
    "zuul.servlet-path",
    "zuul.set-content-length",
    "zuul.thread-pool",
];

pub(super) fn check_unread(reading: &mut Reading<'_, '_>) -> anyhow::Result<()> {
    let under =
        |setting: &Setting, prefixes: &[&str]| prefixes.iter().any(|it| setting.is_under(it));
    let in_spring = |keys: &[&str]| -> Vec<String> {
        let under_each = |key| spring::PREFIXES.map(|prefix| format!("{prefix}.{key}"));
        keys.iter().flat_map(under_each).collect()
    };
    let (tuning, lists) = (in_spring(&SPRING_TUNING), in_spring(&["routes"]));
    let among = |setting: &Setting, keys: &[String]| keys.iter().any(|key| setting.is_under(key));
    // These two are read by name, since variables are not among the unread keys. Spring Boot 1 had the first.
    let (basic, password) = ("security.basic.enabled", "spring.security.user.password");
    let logins = [
        (basic, reading.reader.get(basic)? == Some(true)),
        (password, reading.reader.get::<String>(password)?.is_some()),
    ];
    for (key, _) in logins.into_iter().filter(|(_, is_on)| *is_on) {
        let origin = "in a file or a variable".to_owned();
        refuse_login(&Setting { key: key.to_owned(), origin }, reading)?;
    }
    for setting in reading.reader.unread() {
        let Setting { key, origin } = &setting;
        if under(&setting, &LOGINS) {
            refuse_login(&setting, reading)?;
        } else if among(&setting, &lists) {
            // A route's metadata is free for any use.
        } else if among(&setting, &tuning) || under(&setting, &OTHER_TUNING) {
            reading.table.warnings.push(format!("ignoring `{key}` ({origin})"));
        } else if under(&setting, &["spring.cloud.gateway", "zuul", "muster.gateway"]) {
            let hint =
                if key.contains("ssl") { ". For TLS to backends, set client_tls.ca" } else { "" };
            bail!(
                "`{key}` ({origin}) is unknown or not supported, and might have guarded something{hint}"
            );
        }
    }
    Ok(())
}

fn refuse_login(setting: &Setting, reading: &Reading<'_, '_>) -> anyhow::Result<()> {
    let Setting { key, origin } = setting;
    ensure!(
        reading.surroundings.server.ignores(setting),
        "`{key}` ({origin}) guards the routes, and the gateway does not enforce it. First put a ForwardAuth filter \
         on every route that needed the login. Only then, or if the old gateway let everyone in, start with \
         --ignore-spring-keys {key}"
    );
    Ok(())
}
