//! The few requests that are HTTP rather than gRPC.

use muster_net::ServerUrl;
use muster_sdk::{
    CallError,
    discovery::Roster,
    http::{HttpClient, Method, RequestBuilder},
};
use tonic::Status;

use super::Remote;
use crate::operate::failure::{Exit, Failure};

impl Remote {
    /// Makes an HTTP request that is harmless to repeat. `path` goes after each URL's own.
    pub(in crate::operate) async fn fetch(
        &self,
        method: Method,
        path: &str,
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Answer, Failure> {
        self.attempt(async |link| {
            let path = format!("{}{path}", link.url().path());
            let request = self.request(link.url(), method.clone(), path);
            let answer = Answer::to(complete(request)).await?;
            match answer.status {
                401 => Err(Status::unauthenticated(answer.complaint()).into()),
                403 => Err(Status::permission_denied(answer.complaint()).into()),
                502..=504 => Err(Exit::Unavailable.because(answer.complaint())),
                _ => Ok(answer),
            }
        })
        .await
    }

    /// One attempt, on a connection of its own, with the URL's credentials.
    pub(in crate::operate) fn request(
        &self,
        url: &ServerUrl,
        method: Method,
        path: String,
    ) -> RequestBuilder {
        let client = HttpClient::builder(&url.to_string(), Roster::fixed([url.address().clone()]));
        let client = client.tls(self.tls.clone()).timeout(self.timeout).attempts(1).breaker(None);
        let request = client.client().request(method, path);
        match url.credentials() {
            Some(credentials) => request.header("authorization", credentials.header().clone()),
            None => request,
        }
    }
}

/// A whole HTTP response.
pub(in crate::operate) struct Answer {
    pub(in crate::operate) status: u16,
    pub(in crate::operate) body: Vec<u8>,
}

impl Answer {
    async fn to(request: RequestBuilder) -> Result<Self, Failure> {
        const MAX_BODY: usize = 256 << 20;
        let lost = |error: CallError| Exit::Unavailable.because(error.kind());
        let mut response = request.send().await.map_err(lost)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(lost)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_BODY {
                return Err(Exit::Other.because("the answer is larger than 256 MiB"));
            }
        }
        Ok(Self { status: response.status().as_u16(), body })
    }

    /// The status, and the reason if the body gives one as Spring's servers and ours do.
    pub(in crate::operate) fn complaint(&self) -> String {
        let body: serde_json::Value = serde_json::from_slice(&self.body).unwrap_or_default();
        match ["message", "description"].iter().find_map(|key| body[key].as_str()) {
            Some(reason) => format!("HTTP {}: {reason}", self.status),
            None => format!("HTTP {}", self.status),
        }
    }
}
