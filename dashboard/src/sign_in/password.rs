//! Signing in with a password or a token. The other servers own the users, so the dashboard asks them.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use axum::{
    extract::State,
    response::{IntoResponse, Response},
};
use futures_util::future::{join, join_all};
use http::{HeaderMap, StatusCode};
use muster_net::{Credentials, Link, Secret};
use muster_proto::{
    config::{GetStatusRequest, config_insight_client::ConfigInsightClient},
    registry::{ListServicesRequest, registry_client::RegistryClient},
    turbine::{ViewRequest, turbine_client::TurbineClient},
};
use muster_server_kit::Caller;
use serde::Deserialize;
use tonic::{Code, Status};
use uuid::Uuid;

use super::{Form, leave_provider, own_page};
use crate::{
    App,
    feed::identity::who_am_i,
    session::Voucher,
    upstream::{Links, Upstream, UpstreamError, reply},
};

const CHECK_INTERVAL: Duration = Duration::from_secs(3);

/// Why a sign-in failed. When servers disagree, the later variant is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
enum Failure {
    #[error("The servers let everyone in, so there is no need to sign in.")]
    NoUsers,
    #[error("A server that may know you is down. Try again in a moment.")]
    Unchecked,
    #[error("The user name, password or token is wrong.")]
    Wrong,
    #[error(
        "Too many wrong passwords for this user came from your address. Try again in a moment."
    )]
    TooMany,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Attempt {
    user: String,
    password: Secret,
    next: String,
}

pub(super) async fn sign_in(
    State(app): State<Arc<App>>,
    caller: Caller,
    headers: HeaderMap,
    axum::Form(attempt): axum::Form<Attempt>,
) -> Response {
    let (user, next) = (attempt.user.trim(), &own_page(&attempt.next).to_string());
    let credentials = match user {
        "" => Credentials::bearer(attempt.password.expose()).ok(),
        _ => Some(Credentials::basic(user, attempt.password.expose())),
    };
    let links = Links::new(app.upstreams.clone(), credentials);
    let address = caller.address().ip();
    // A token has no name to count guesses against.
    let may_try = user.is_empty() || app.guesses.begin(user, address).is_ok();
    match if may_try { check(&app, &links, user).await } else { Err(Failure::TooMany) } {
        Ok((name, voucher)) => {
            app.guesses.proven(user, address);
            tracing::info!(user = name, %address, "signed in");
            let cookie = app.sessions.start(&name, links, voucher, &headers);
            leave_provider(&app, headers, cookie, next).await
        }
        Err(failure) => {
            tracing::warn!(%address, ?failure, "a sign-in failed");
            // Not by a redirect, whose URL would have to hold the name, and people mistype passwords there.
            Form { next, user, failure: Some(&failure.to_string()) }.render(&app).into_response()
        }
    }
}

/// Ends the sessions whose credentials have been revoked, and learns whether the servers have users. Never returns.
pub(crate) async fn keep_checking(app: Arc<App>) {
    let (app, sessions) = (&*app, &app.sessions);
    loop {
        let rechecks = sessions.vouched().into_iter().map(|(links, voucher)| async move {
            let Some(credentials) = links.credentials() else { return };
            let is_revoked = match voucher {
                Voucher::Dashboard => app.users.find(&credentials).await.is_err_and(|error| {
                    matches!(error.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
                }),
                Voucher::Server(upstream) => {
                    matches!(links.call(upstream, who_am_i).await, Err(UpstreamError::Refused(_)))
                }
            };
            if is_revoked {
                sessions.revoke(&credentials);
            }
        });
        let questions = Upstream::ALL.map(|upstream| async move {
            if !app.users.admit_anonymous() {
                return;
            }
            let has_users = match sessions.anonymous.links.call(upstream, who_am_i).await {
                Ok(identity) => identity.has_users,
                Err(UpstreamError::Absent) => false,
                Err(UpstreamError::Down(_)) => return,
                // A server of an earlier release cannot say.
                Err(_) => true,
            };
            sessions.has_users[upstream as usize].store(has_users, Relaxed);
        });
        join(join_all(rechecks), join_all(questions)).await;
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}

/// Passes if the dashboard or any server knows the user, and returns the user's name.
async fn check(app: &App, links: &Links, typed: &str) -> Result<(String, Voucher), Failure> {
    if let Ok(user) = app.users.find(&links.credentials().ok_or(Failure::Wrong)?).await {
        return Ok((user.name().to_owned(), Voucher::Dashboard));
    }
    // A new name each time, or the servers would take these tries for guesses at one name, and refuse them.
    let made_up = Uuid::new_v4().to_string();
    let made_up = Credentials::basic(&made_up, &made_up);
    let stranger = Links::new(app.upstreams.clone(), Some(made_up));
    let verdicts =
        join_all(Upstream::ALL.map(|upstream| check_with(upstream, links, &stranger))).await;
    let mut worst = if app.users.admit_anonymous() { Failure::NoUsers } else { Failure::Wrong };
    for (upstream, verdict) in Upstream::ALL.into_iter().zip(verdicts) {
        if let Err(failure) = verdict {
            worst = worst.max(failure);
            continue;
        }
        let name = match links.call(upstream, who_am_i).await {
            // A server knows the token of anyone at its provider, also of those whom it gives nothing.
            Ok(identity) if typed.is_empty() && identity.grants == Some(Default::default()) => {
                worst = worst.max(Failure::Wrong);
                continue;
            }
            Ok(identity) => identity.name,
            Err(_) if typed.is_empty() => "a token's user".to_owned(),
            Err(_) => typed.to_owned(),
        };
        return Ok((name, Voucher::Server(upstream)));
    }
    Err(worst)
}

/// Checks the credentials with one server. If it also accepts made-up ones, its answer proves nothing.
async fn check_with(upstream: Upstream, visitor: &Links, stranger: &Links) -> Result<(), Failure> {
    let probe = move |link| admits(upstream, link);
    match stranger.call(upstream, probe).await {
        Ok(true) | Err(UpstreamError::Absent) => return Err(Failure::NoUsers),
        Ok(false) => {}
        Err(_) => return Err(Failure::Unchecked),
    }
    let admitted = visitor.call(upstream, probe).await.map_err(|_| Failure::Unchecked)?;
    admitted.then_some(()).ok_or(Failure::Wrong)
}

async fn admits(upstream: Upstream, link: Link) -> Result<bool, Status> {
    let answer = match upstream {
        Upstream::Registry => {
            reply(RegistryClient::new(link).list_services(ListServicesRequest {})).await.map(drop)
        }
        Upstream::Config => {
            reply(ConfigInsightClient::new(link).get_status(GetStatusRequest {})).await.map(drop)
        }
        Upstream::Turbine => {
            let little =
                ViewRequest { service: upstream.binary().into(), ..ViewRequest::default() };
            reply(TurbineClient::new(link).get_view(little)).await.map(drop)
        }
    };
    match answer {
        Err(status) if status.code() == Code::Unauthenticated => Ok(false),
        Err(status) if status.code() != Code::PermissionDenied => Err(status),
        _ => Ok(true),
    }
}
