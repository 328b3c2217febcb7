//! HTTP calls to one peer, which may be an Eureka server today and a Muster node tomorrow.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, Response, StatusCode};
use muster_net::{HttpLink, ServerUrl};
use serde_json::value::RawValue;
use tower::BoxError;

use super::batch::{Answer, Answers, Batch};
use super::{MUSTER_NODE, SERVING};
use crate::eureka::wire::{self, Applications, Format};

const BATCH_TIMEOUT: Duration = Duration::from_secs(10);
const COPY_TIMEOUT: Duration = Duration::from_secs(60);

/// Room for 250,000 usual instances.
const MAX_REPLY_BYTES: usize = 256 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub(super) enum PeerError {
    #[error("cannot reach it: {0}")]
    Unreachable(BoxError),
    #[error("it answered {0}; check the user and password in its URL")]
    Denied(StatusCode),
    #[error("it answered {0}")]
    Failed(StatusCode),
    #[error("its reply is not Eureka's: {0}")]
    Garbled(#[from] serde_json::Error),
}

impl PeerError {
    /// How long to wait before the next try. A wrong password that is sent every second can lock its account.
    pub(super) fn pause(&self) -> Duration {
        match self {
            Self::Denied(StatusCode::UNAUTHORIZED) => Duration::from_secs(15),
            _ => Duration::from_secs(1),
        }
    }
}

/// Who answered a batch.
pub(super) enum Reply {
    Eureka(Vec<Answer>),
    /// Muster nodes share their state by gossip, and ignore each other's batches.
    Muster {
        is_serving: bool,
    },
}

pub(super) struct Client(pub(super) HttpLink);

impl Client {
    pub(super) fn url(&self) -> &ServerUrl {
        self.0.url()
    }

    /// Sends a batch. An empty one only asks who is there.
    pub(super) async fn send(&mut self, batch: &Batch) -> Result<Reply, PeerError> {
        let body = serde_json::to_vec(batch).expect("a batch is plain data");
        let response =
            self.call(Method::POST, "peerreplication/batch/", body.into(), BATCH_TIMEOUT).await?;
        Ok(match response.headers().get(MUSTER_NODE) {
            Some(state) => Reply::Muster { is_serving: state == SERVING },
            None => {
                Reply::Eureka(serde_json::from_slice::<Answers>(response.body())?.response_list)
            }
        })
    }

    /// Fetches every instance, each as its JSON.
    pub(super) async fn instances(&mut self) -> Result<Vec<Box<RawValue>>, PeerError> {
        let response = self.call(Method::GET, "apps/", Bytes::new(), COPY_TIMEOUT).await?;
        let list = Applications::read(response.body())?;
        Ok(list.instances.into_iter().map(RawValue::to_owned).collect())
    }

    async fn call(
        &mut self,
        method: Method,
        path: &str,
        body: Bytes,
        limit: Duration,
    ) -> Result<Response<Bytes>, PeerError> {
        let prefix = wire::prefix(self.url().path());
        let request = Request::builder()
            .method(method)
            .uri(format!("{prefix}/{path}"))
            .header(ACCEPT, Format::Json.media_type())
            .header(CONTENT_TYPE, Format::Json.media_type())
            .header(MUSTER_NODE, "peer")
            .body(body)
            .map_err(|error| PeerError::Unreachable(error.into()))?;
        let outcome = tokio::time::timeout(limit, self.0.fetch(request, MAX_REPLY_BYTES)).await;
        let response = outcome
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
            // Half an exchange may be left on the connection.
            .inspect_err(|_| self.0.close())
            .map_err(PeerError::Unreachable)?;
        match response.status() {
            StatusCode::OK => Ok(response),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                Err(PeerError::Denied(status))
            }
            status => Err(PeerError::Failed(status)),
        }
    }
}
