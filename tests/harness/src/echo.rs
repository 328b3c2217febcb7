//! A generated gRPC service with one method of each kind, and an implementation of it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use tonic::{Code, Request, Response, Status, Streaming};

pub use generated::{
    EchoReply, EchoRequest,
    echo_client::EchoClient,
    echo_server::{Echo, EchoServer},
};

#[allow(unreachable_pub, clippy::allow_attributes_without_reason, reason = "the code is generated")]
mod generated {
    tonic::include_proto!("muster.test.v1");
}

/// The service's encoded `FileDescriptorSet`.
pub const DESCRIPTOR: &[u8] = tonic::include_file_descriptor_set!("echo");

/// The replies of a streaming method.
pub type Replies = BoxStream<'static, Result<EchoReply, Status>>;

impl EchoRequest {
    /// A request to send `text` back at once.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    fn outcome(&self) -> Result<(), Status> {
        match Code::from(self.fail_with) {
            Code::Ok => Ok(()),
            code => Err(Status::new(code, "asked to fail")),
        }
    }
}

/// Does what each request asks, and counts its calls. Clones share the count.
#[derive(Clone, Debug)]
pub struct Echoer {
    name: Arc<str>,
    calls: Arc<AtomicU64>,
}

impl Echoer {
    /// An instance that signs its replies with `name`.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), calls: Arc::default() }
    }

    /// The tonic service.
    pub fn server(&self) -> EchoServer<Self> {
        EchoServer::new(self.clone())
    }

    /// How many calls have begun.
    pub fn calls(&self) -> u64 {
        self.calls.load(Ordering::Relaxed)
    }

    fn begin<T>(&self, request: Request<T>) -> T {
        self.calls.fetch_add(1, Ordering::Relaxed);
        request.into_inner()
    }

    fn sign(&self, text: String) -> EchoReply {
        EchoReply { text, served_by: self.name.to_string() }
    }

    async fn answer(&self, request: EchoRequest) -> Result<EchoReply, Status> {
        // Even a sleep of zero waits for the timer's next tick, which a benchmark would see.
        if request.delay_ms > 0 {
            tokio::time::sleep(Duration::from_millis(request.delay_ms.into())).await;
        }
        request.outcome()?;
        Ok(self.sign(request.text))
    }

    fn answer_each(
        &self,
        requests: impl stream::Stream<Item = Result<EchoRequest, Status>> + Send + 'static,
    ) -> Replies {
        let echoer = self.clone();
        let answer = move |request| {
            let echoer = echoer.clone();
            async move { echoer.answer(request).await }
        };
        requests.and_then(answer).boxed()
    }
}

#[tonic::async_trait]
impl Echo for Echoer {
    type RepeatStream = Replies;
    type ChatStream = Replies;

    async fn say(&self, request: Request<EchoRequest>) -> Result<Response<EchoReply>, Status> {
        self.answer(self.begin(request)).await.map(Response::new)
    }

    async fn repeat(&self, request: Request<EchoRequest>) -> Result<Response<Replies>, Status> {
        let request = self.begin(request);
        let (times, failure) = (request.times as usize, request.outcome().err().map(Err));
        let requests = stream::repeat(Ok(EchoRequest { fail_with: 0, ..request })).take(times);
        Ok(Response::new(self.answer_each(requests.chain(stream::iter(failure)))))
    }

    async fn collect(
        &self,
        request: Request<Streaming<EchoRequest>>,
    ) -> Result<Response<EchoReply>, Status> {
        let texts = self.answer_each(self.begin(request)).map_ok(|reply| reply.text);
        Ok(Response::new(self.sign(texts.try_collect().await?)))
    }

    async fn chat(
        &self,
        request: Request<Streaming<EchoRequest>>,
    ) -> Result<Response<Replies>, Status> {
        Ok(Response::new(self.answer_each(self.begin(request))))
    }
}
