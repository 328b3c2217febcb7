//! The pace of the SDK on servers that cannot push: a real Eureka and a real Spring Cloud Config.

use std::time::Duration;

use muster_net::{Lookup, variable_value};
use muster_properties::{Environment, Layer, Properties, Value};

/// A span of time that a variable can change.
pub(crate) struct Span {
    pub(crate) variable: &'static str,
    default: Duration,
}

/// How often a server is asked for news. Spring's Eureka clients ask as often.
pub(crate) const INTERVAL: Span =
    Span { variable: "MUSTER_SPRING_POLL_INTERVAL", default: Duration::from_secs(30) };

/// How long callers may go on calling an instance that Eureka lists as down. On Spring's defaults that is the server's
/// response cache (30 s), a client's poll (30 s) and its balancer's cache (35 s).
pub(crate) const EUREKA_DRAIN: Span =
    Span { variable: "MUSTER_EUREKA_DRAIN", default: Duration::from_secs(95) };

impl Span {
    /// A value that cannot be used has already failed the start of a `Muster`, so here it gives the default.
    pub(crate) fn get(&self) -> Duration {
        self.read(&variable_value).unwrap_or(self.default)
    }

    pub(crate) fn read(&self, lookup: Lookup<'_>) -> Result<Duration, &'static str> {
        let Some(text) = lookup(self.variable) else { return Ok(self.default) };
        let values = Properties::from_iter([("span".to_owned(), Value::text(text).into())]);
        let span = Environment::new([Layer::new(self.variable, values)]).get("span");
        // A bare number is in milliseconds, so `30` is refused here and does not flood the server.
        let sensible = Duration::from_millis(200)..=Duration::from_hours(1);
        let span = span.ok().flatten().filter(|span| sensible.contains(span));
        span.ok_or("expected a time with its unit from 200ms to 1h, such as 30s")
    }
}
