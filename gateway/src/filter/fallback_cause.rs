//! Why a breaker fell back, in the terms of Spring's exceptions, for the services that read `FallbackHeaders`.

use http::{HeaderName, HeaderValue, StatusCode};
use muster_sdk::{breaker::Failure, call::ErrorKind};

use super::{Filter, on_request};
use crate::refusal::Refusal;

/// The messages name no address, since a fallback may show them to the client.
#[derive(Clone)]
pub(super) struct Cause {
    class: &'static str,
    root_class: &'static str,
    message: String,
}

impl Cause {
    /// `statuses` are the backend's that count as failures of the breaker `name`.
    pub(super) fn of(failure: &Failure<Refusal>, name: &str, statuses: &[StatusCode]) -> Self {
        let own = |class, message: &str| Self { class, root_class: class, message: message.into() };
        let timeout = || own("java.util.concurrent.TimeoutException", "No response came in time");
        let no_instance = || {
            own(
                "org.springframework.cloud.gateway.support.NotFoundException",
                "No instance is available",
            )
        };
        match failure {
            Failure::Open(_) | Failure::Full(_) => own(
                "io.github.resilience4j.circuitbreaker.CallNotPermittedException",
                &format!("CircuitBreaker '{name}' is OPEN and does not permit further calls"),
            ),
            Failure::Error(Refusal::Status(status)) if statuses.contains(status) => {
                let reason = status.canonical_reason().unwrap_or_default();
                own(
                    "org.springframework.cloud.gateway.filter.factory.SpringCloudCircuitBreakerFilterFactory\
                     $CircuitBreakerStatusCodeException",
                    &format!("{} {}", status.as_u16(), reason.to_uppercase().replace(' ', "_")),
                )
            }
            Failure::TimedOut(_) => timeout(),
            Failure::Error(refusal) if refusal.status() == StatusCode::GATEWAY_TIMEOUT => timeout(),
            Failure::Error(refusal) if refusal.status() == StatusCode::SERVICE_UNAVAILABLE => {
                no_instance()
            }
            Failure::Error(Refusal::Call(error))
                if matches!(error.kind(), ErrorKind::Unreachable(_)) =>
            {
                Self {
                    class: "io.netty.channel.AbstractChannel$AnnotatedConnectException",
                    ..own("java.net.ConnectException", "Connection refused")
                }
            }
            Failure::Error(_) => own("java.io.IOException", "The call failed"),
        }
    }
}

/// `names` are for the exception's type and message, and then for those of its root cause.
pub(crate) fn headers(names: [HeaderName; 4]) -> impl Filter {
    on_request(move |exchange| {
        let Some(Cause { class, root_class, message }) = exchange.extensions.get() else {
            return Ok(());
        };
        for (name, text) in names.iter().zip([*class, message, root_class, message]) {
            exchange.headers.insert(name, text.parse().unwrap_or(HeaderValue::from_static("")));
        }
        Ok(())
    })
}
