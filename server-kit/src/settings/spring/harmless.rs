//! Tells the ignored keys that no client of the server can notice from those that an operator should look at.

use muster_properties::Setting;

use super::is_under_any;

/// They tune the JVM and its libraries, or belong to the applications that share the server's files.
const HARMLESS: [&str; 58] = [
    "banner",
    "debug",
    "endpoints",
    "eureka",
    "feign",
    "hystrix",
    "info",
    "logging",
    "management",
    "resilience4j",
    "ribbon",
    "server.error",
    "server.http2",
    "server.jetty",
    "server.netty",
    "server.shutdown",
    "server.tomcat",
    "server.undertow",
    "spring.aop",
    "spring.autoconfigure",
    "spring.banner",
    "spring.cache",
    "spring.cloud.compatibility-verifier",
    "spring.cloud.config.allow-override",
    "spring.cloud.config.retry",
    "spring.cloud.config.server.git.basedir",
    "spring.cloud.config.server.git.clone-on-start",
    "spring.cloud.config.server.git.delete-untracked-branches",
    "spring.cloud.config.server.git.force-pull",
    "spring.cloud.config.server.health",
    "spring.cloud.loadbalancer.cache",
    "spring.cloud.loadbalancer.ribbon",
    "spring.cloud.openfeign",
    "spring.cloud.refresh",
    "spring.codec",
    "spring.data",
    "spring.datasource",
    "spring.devtools",
    "spring.flyway",
    "spring.freemarker",
    "spring.h2",
    "spring.jackson",
    "spring.jmx",
    "spring.jpa",
    "spring.kafka",
    "spring.lifecycle",
    "spring.liquibase",
    "spring.mail",
    "spring.main",
    "spring.messages",
    "spring.output",
    "spring.rabbitmq",
    "spring.reactor",
    "spring.redis",
    "spring.sleuth",
    "spring.sql",
    "spring.threads",
    "spring.thymeleaf",
];

/// Keys under those, which change where the server is found or whom it talks to.
const EXCEPTIONS: [&str; 13] = [
    "eureka.client.tls",
    "eureka.client.use-dns-for-fetching-service-urls",
    "eureka.instance.metadata-map",
    "eureka.instance.non-secure-port",
    "eureka.instance.secure-port",
    "eureka.server.remote-region-urls",
    "eureka.server.remote-region-urls-with-name",
    "management.context-path",
    "management.endpoints.web.base-path",
    "management.port",
    "management.server",
    "server.tomcat.accesslog",
    "server.tomcat.remoteip",
];

pub(super) fn is_harmless(setting: &Setting) -> bool {
    is_under_any(setting, &HARMLESS) && !is_under_any(setting, &EXCEPTIONS)
}
