//! `GET` requests to one application. No redirect is followed, so nothing is read but what was registered or given.

use std::{fmt::Display, time::Duration};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response, StatusCode, header};
use hyper::body::Incoming;
use muster_net::{Dialer, HttpLink, cause::WithCauses};
use muster_proto::turbine::{Problem, ProblemKind};
use muster_server_kit::instance::ManagementLink;
use tokio::time::timeout;

use super::target::Target;
use crate::{hub::Hub, quotas::Reservation, reading::problem};

/// How long an application may take to answer, or stay silent within its answer.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Client<'a> {
    target: &'a Target,
    link: HttpLink,
    credentials_withheld: bool,
    _descriptor: Reservation,
}

impl<'a> Client<'a> {
    /// Fails if the service has used up its quota of connections.
    pub(super) async fn new(
        hub: &Hub,
        dialer: &Dialer,
        target: &'a Target,
    ) -> Result<Self, Problem> {
        let descriptor = hub.quotas.connection(&target.key.service)?;
        let (credentials, trusted) = (target.credentials.as_ref(), &hub.settings.trusted_networks);
        let ManagementLink { link, withheld } =
            target.management.link(dialer, credentials, trusted).await;
        Ok(Self { target, link, credentials_withheld: withheld, _descriptor: descriptor })
    }

    /// The response if it is a success, or `None` if there is nothing at `path`.
    pub(super) async fn get(&mut self, path: &str) -> Result<Option<Response<Incoming>>, Problem> {
        let url = self.target.url(path);
        let request = Request::get(path)
            .header(header::ACCEPT, "text/event-stream, text/plain;version=0.0.4, */*;q=0.1")
            .body(Bytes::new())
            .map_err(|error| unreadable(&url, WithCauses(&error)))?;
        let response = match timeout(TIMEOUT, self.link.send(request)).await {
            Ok(response) => response.map_err(|error| unreadable(&url, WithCauses(&*error)))?,
            Err(_) => return Err(unreadable(&url, format_args!("no answer in {TIMEOUT:?}"))),
        };
        let status = response.status();
        if status.is_success() {
            return Ok(Some(response));
        }
        self.link.close();
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                let advice = match self.credentials_withheld {
                    true => {
                        "its credentials were withheld, since anyone may have registered it; require credentials to register this service, or list its addresses in `trusted_networks`"
                    }
                    false => "give the aggregator credentials for this service under `rules`",
                };
                Err(problem(ProblemKind::Refused, format!("{url} answers {status}; {advice}")))
            }
            _ if status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS => Ok(None),
            _ => Err(unreadable(&url, format_args!("it answers {status}"))),
        }
    }

    /// The next piece of the last response's body, which came from `url`, or `None` at its end.
    pub(super) async fn next_chunk(
        &mut self,
        body: &mut Incoming,
        url: &str,
    ) -> Result<Option<Bytes>, Problem> {
        match timeout(TIMEOUT, self.link.next_chunk(body)).await {
            Ok(chunk) => chunk.map_err(|_| broken(url)),
            Err(_) => Err(unreadable(url, format_args!("it sent nothing for {TIMEOUT:?}"))),
        }
    }

    /// The same, unless that would mean waiting.
    pub(super) fn ready_chunk(
        &mut self,
        body: &mut Incoming,
        url: &str,
    ) -> Option<Result<Option<Bytes>, Problem>> {
        Some(self.link.next_chunk(body).now_or_never()?.map_err(|_| broken(url)))
    }
}

fn broken(url: &str) -> Problem {
    unreadable(url, "the connection broke")
}

pub(super) fn content_type<B>(response: &Response<B>) -> Option<String> {
    Some(response.headers().get(header::CONTENT_TYPE)?.to_str().ok()?.to_lowercase())
}

pub(super) fn unreadable(url: &str, cause: impl Display) -> Problem {
    problem(ProblemKind::Unreachable, format!("cannot read {url}: {cause}"))
}
