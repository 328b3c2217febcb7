//! One stream to one config server.

use std::time::Duration;

use muster_net::{Link, NotGrpc, ServerUrl};
use muster_proto::config::{
    self as proto, config_client::ConfigClient, watch_request::Request, watch_response::Response,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status, Streaming};

/// A server may have to clone or fetch before it answers.
const FIRST_RESPONSE: Duration = Duration::from_secs(10);
const MAX_ENVIRONMENT_BYTES: usize = 128 << 20;

#[derive(Debug)]
pub(super) struct Watch {
    url: ServerUrl,
    /// Unbounded, but each request after the first answers a response or a registration.
    requests: mpsc::UnboundedSender<proto::WatchRequest>,
    responses: Streaming<proto::WatchResponse>,
}

impl Watch {
    /// Subscribes, and returns the stream with its first response. Errors name the server.
    pub(super) async fn open(
        link: Link,
        subscription: proto::Subscribe,
    ) -> Result<(Self, Response), Status> {
        let url = link.url().clone();
        let opening = async {
            let (requests, outgoing) = mpsc::unbounded_channel();
            _ = requests
                .send(proto::WatchRequest { request: Some(Request::Subscribe(subscription)) });
            let mut client =
                ConfigClient::new(link).max_decoding_message_size(MAX_ENVIRONMENT_BYTES);
            let opened = client.watch(UnboundedReceiverStream::new(outgoing)).await;
            let responses = opened.map_err(|status| naming(&url, &status))?.into_inner();
            let mut watch = Self { url: url.clone(), requests, responses };
            let first = watch.next().await?;
            Ok((watch, first))
        };
        let opened = tokio::time::timeout(FIRST_RESPONSE, opening).await;
        opened.map_err(|_| {
            Status::deadline_exceeded(format!("{url} did not answer within {FIRST_RESPONSE:?}"))
        })?
    }

    pub(super) fn url(&self) -> &ServerUrl {
        &self.url
    }

    /// This is cancel-safe.
    pub(super) async fn next(&mut self) -> Result<Response, Status> {
        loop {
            match self.responses.message().await.map_err(|status| naming(&self.url, &status))? {
                Some(proto::WatchResponse { response: Some(response) }) => return Ok(response),
                // A kind of response from a later version.
                Some(_) => {}
                None => return Err(Status::unavailable(format!("{} ended the stream", self.url))),
            }
        }
    }

    pub(super) fn answer(&self, version: String, rejection: Option<String>) {
        self.send(Request::Outcome(proto::Outcome {
            version,
            rejection,
            restart_keys: Vec::new(),
        }));
    }

    pub(super) fn rename(&self, instance: String) {
        self.send(Request::Instance(instance));
    }

    fn send(&self, request: Request) {
        _ = self.requests.send(proto::WatchRequest { request: Some(request) });
    }
}

fn naming(url: &ServerUrl, status: &Status) -> Status {
    if NotGrpc::caused(status) {
        return status.clone();
    }
    let (url, message) = (url.to_string(), status.message());
    let message = match status.code() {
        Code::Unimplemented => format!("{url} is not Muster's config server"),
        _ if message.contains(&url) => message.to_owned(),
        _ => format!("{url}: {message}"),
    };
    Status::new(status.code(), message)
}
