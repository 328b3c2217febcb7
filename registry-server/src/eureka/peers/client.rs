//! HTTP calls to one peer, which may be an Eureka server today and a Muster node tomorrow.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use muster_sdk::net::{Alpn, Dialer, ServerUrl};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::batch::{Answer, Answers, Batch};
use super::{MUSTER_NODE, SERVING};
use crate::eureka::wire::Format;

const BATCH_TIMEOUT: Duration = Duration::from_secs(10);
const COPY_TIMEOUT: Duration = Duration::from_secs(60);

/// Room for 250,000 usual instances.
const MAX_REPLY_BYTES: usize = 256 * 1024 * 1024;

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub(super) enum PeerError {
    #[error("cannot reach it: {0}")]
    Unreachable(Cause),
    #[error("it answered {0}; check the user and password in its URL")]
    Denied(StatusCode),
    #[error("it answered {0}")]
    Failed(StatusCode),
    #[error("its reply is not Eureka's: {0}")]
    Garbled(#[from] serde_json::Error),
}

/// Who answered a batch.
pub(super) enum Reply {
    Eureka(Vec<Answer>),
    /// Muster nodes share their state by gossip, and ignore each other's batches.
    Muster {
        is_serving: bool,
    },
}

pub(super) struct Client {
    url: ServerUrl,
    dialer: Dialer,
    idle: Option<SendRequest<Full<Bytes>>>,
}

impl Client {
    pub(super) fn new(url: ServerUrl, dialer: Dialer) -> Self {
        Self { url, dialer, idle: None }
    }

    pub(super) fn url(&self) -> &ServerUrl {
        &self.url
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
        #[derive(Deserialize)]
        struct Document {
            applications: Applications,
        }
        #[derive(Deserialize)]
        struct Applications {
            application: Vec<Application>,
        }
        #[derive(Deserialize)]
        struct Application {
            instance: Vec<Box<RawValue>>,
        }
        let response = self.call(Method::GET, "apps/", Bytes::new(), COPY_TIMEOUT).await?;
        let document: Document = serde_json::from_slice(response.body())?;
        Ok(document
            .applications
            .application
            .into_iter()
            .flat_map(|application| application.instance)
            .collect())
    }

    async fn call(
        &mut self,
        method: Method,
        path: &str,
        body: Bytes,
        limit: Duration,
    ) -> Result<Response<Bytes>, PeerError> {
        let outcome = tokio::time::timeout(limit, self.exchange(method, path, body)).await;
        let response = outcome
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
            .map_err(PeerError::Unreachable)?;
        match response.status() {
            StatusCode::OK => Ok(response),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                Err(PeerError::Denied(status))
            }
            status => Err(PeerError::Failed(status)),
        }
    }

    async fn exchange(
        &mut self,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Result<Response<Bytes>, Cause> {
        let prefix = if self.url.path().is_empty() { "/eureka" } else { self.url.path() };
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{prefix}/{path}"))
            .header(HOST, self.url.address().to_string())
            .header(ACCEPT, Format::Json.media_type())
            .header(CONTENT_TYPE, Format::Json.media_type())
            .header(MUSTER_NODE, "peer");
        if let Some(credentials) = self.url.credentials() {
            request = request.header(AUTHORIZATION, credentials.header());
        }

        let mut connection = self.connection().await?;
        let (head, body) =
            connection.send_request(request.body(Full::new(body))?).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes();
        self.idle = Some(connection);
        Ok(Response::from_parts(head, body))
    }

    async fn connection(&mut self) -> Result<SendRequest<Full<Bytes>>, Cause> {
        if let Some(mut connection) = self.idle.take()
            && connection.ready().await.is_ok()
        {
            return Ok(connection);
        }
        let socket =
            self.dialer.dial(self.url.address(), Alpn::Http1, Dialer::DEFAULT_TIMEOUT).await?;
        let (connection, driver) = http1::handshake(TokioIo::new(socket.io)).await?;
        // Ends when its sender is dropped. A failure reaches the call.
        tokio::spawn(driver);
        Ok(connection)
    }
}
