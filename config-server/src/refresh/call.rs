//! Refreshes one instance: marks it in the registry, calls its endpoint, and ends the mark.

use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use http::{Request, StatusCode, header, uri::PathAndQuery};
use muster_net::{Credentials, Dialer, Servers};
use muster_proto::registry::{InstanceKey, MarkRefreshRequest, registry_client::RegistryClient};
use muster_server_kit::instance::ManagementLink;
use tokio::{sync::Semaphore, time::timeout};
use tonic::{Code, Status};

use super::{
    fleet::Turn,
    instance::{Outcome, RefreshError},
};
use crate::settings::RefreshSettings;

/// How many instances of all services are refreshed at once.
const CALLS: usize = 48;
/// Ending a mark may take the 5 s for which the registry delays an instance's cancellation.
const REGISTRY_TIMEOUT: Duration = Duration::from_secs(8);
/// An instance that is not back in this time is called again, while the registry still keeps it listed. Most are back in
/// 50 ms.
const RETURN_EXPECTED_IN: Duration = Duration::from_secs(2);
/// How often that is done. On a busy machine, one in four of Hoxton's refreshes has been seen to need it.
const REPEATS: usize = 3;

pub(super) struct RefreshClient {
    registry: Servers,
    dialer: Dialer,
    credentials: Option<Credentials>,
    settings: RefreshSettings,
    calls: Semaphore,
}

impl RefreshClient {
    pub(super) fn new(
        registry: Servers,
        dialer: Dialer,
        settings: RefreshSettings,
    ) -> anyhow::Result<Self> {
        ensure!(settings.at_once > 0, "at_once must be at least 1");
        ensure!(
            settings.path.starts_with('/') && settings.path.parse::<PathAndQuery>().is_ok(),
            "path must be like /actuator/refresh"
        );
        ensure!(
            settings.user.is_some() == settings.password.is_some(),
            "set both user and password, or neither"
        );
        let login = settings.user.as_ref().zip(settings.password.as_ref());
        let credentials = login.map(|(user, password)| Credentials::basic(user, password.expose()));
        Ok(Self { registry, dialer, credentials, settings, calls: Semaphore::new(CALLS) })
    }

    pub(super) async fn refresh(&self, turn: &Turn) -> Outcome {
        let _permit = self.calls.acquire().await;
        // An instance that takes no traffic has none to lose.
        let Some(limit) = turn.limit else { return self.post(turn).await };
        let key = InstanceKey { service: turn.service.clone(), id: turn.registration.id.clone() };
        let mark = MarkRefreshRequest {
            key: Some(key),
            duration: self.settings.timeout.saturating_add(REGISTRY_TIMEOUT).try_into().ok(),
            at_once: limit.try_into().unwrap_or(u32::MAX),
            renew: false,
        };
        if let Err(refusal) = self.ask(&mark).await {
            if !is_lasting(&refusal) {
                return Outcome::Postponed;
            }
            tracing::warn!(
                service = turn.service,
                reason = refusal.message(),
                "the registry cannot keep an instance listed through its refresh; upgrade it, and grant this server `operate`"
            );
            return self.post(turn).await;
        }
        let outcome = self.post(turn).await;
        // The mark ends at once unless the instance has deregistered or reports DOWN, as Hoxton's client may for good.
        let end = MarkRefreshRequest { duration: None, ..mark.clone() };
        let renew = MarkRefreshRequest { renew: true, ..mark };
        for _ in 0..if matches!(outcome, Outcome::Refreshed) { REPEATS } else { 0 } {
            if timeout(RETURN_EXPECTED_IN, self.ask(&end)).await.is_ok() {
                return outcome;
            }
            _ = self.ask(&renew).await;
            // The values have arrived, so only the registry can say whether this helps.
            self.post(turn).await;
        }
        _ = self.ask(&end).await;
        outcome
    }

    /// Asks each node in turn until one decides.
    async fn ask(&self, request: &MarkRefreshRequest) -> Result<(), Status> {
        let mut failure = Status::unavailable("the registry does not answer");
        for link in self.registry.links() {
            let mut node = RegistryClient::new(link);
            match timeout(REGISTRY_TIMEOUT, node.mark_refresh(request.clone())).await {
                Ok(Ok(_)) => return Ok(()),
                Ok(Err(status)) if status.code() == Code::Aborted => return Err(status),
                Ok(Err(status)) if !is_lasting(&failure) => failure = status,
                Ok(Err(_)) | Err(_) => {}
            }
        }
        Err(failure)
    }

    async fn post(&self, Turn { registration, .. }: &Turn) -> Outcome {
        let base = registration.context_path.as_deref();
        let Some(path) = base.map_or(Some(self.settings.path.clone()), refresh_path_under) else {
            return Outcome::Failed(RefreshError::ContextPath);
        };
        let (credentials, trusted) = (self.credentials.as_ref(), &self.settings.trusted_networks);
        let ManagementLink { mut link, withheld } =
            registration.management.link(&self.dialer, credentials, trusted).await;
        let request = Request::post(&path)
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::CONTENT_LENGTH, 0)
            .body(Bytes::new());
        let sending = async { link.send(request?).await.map_err(anyhow::Error::from_boxed) };
        Outcome::Failed(match timeout(self.settings.timeout, sending).await {
            Ok(Ok(response)) => match response.status() {
                status if status.is_success() => return Outcome::Refreshed,
                status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) if withheld => {
                    RefreshError::CredentialsWithheld(status)
                }
                status @ (StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED) => {
                    RefreshError::NoEndpoint { status, path }
                }
                status => RefreshError::Status(status),
            },
            Ok(Err(error)) => RefreshError::Unreachable(error),
            Err(_) => RefreshError::Timeout(self.settings.timeout),
        })
    }
}

/// Whether the registry will go on refusing marks, because it is too old or this server lacks the grant.
fn is_lasting(refusal: &Status) -> bool {
    matches!(refusal.code(), Code::Unimplemented | Code::PermissionDenied | Code::Unauthenticated)
}

/// Whoever registers chooses `base`, and must not be able to aim the credentials at another endpoint.
fn refresh_path_under(base: &str) -> Option<String> {
    let mut path = String::new();
    for segment in base.trim().split('/').filter(|segment| !segment.is_empty()).chain(["refresh"]) {
        let is_plain = segment.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~".contains(c));
        if !is_plain || segment == ".." {
            return None;
        }
        path.extend(["/", segment]);
    }
    Some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_context_path_leads_only_to_a_refresh_endpoint() {
        assert_eq!(refresh_path_under("/shop/manage/").unwrap(), "/shop/manage/refresh");
        assert_eq!(refresh_path_under("/").unwrap(), "/refresh");
        for base in ["actuator/shutdown?", "actuator/shutdown#", "a;b", "a/..", "a%2f", "a b"] {
            assert_eq!(refresh_path_under(base), None, "{base}");
        }
    }
}
