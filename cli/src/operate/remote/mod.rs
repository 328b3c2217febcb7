//! Calls Muster's servers over gRPC and HTTP, with the same timeouts, failover and error messages for every command.

mod flags;

use std::time::Duration;

use futures_util::{TryStream, TryStreamExt, stream::BoxStream};
use muster_net::{ClientTls, Dialer, Link, ServerUrl, Servers};
use muster_sdk::{
    CallError,
    discovery::Roster,
    http::{HttpClient, Method, RequestBuilder},
};
use tonic::Status;

pub(super) use self::flags::{ConfigFlags, RegistryFlags, or_variable, positive_time};
use super::{
    failure::{Exit, Failure},
    output::note,
};

/// The largest answer to take. A service of 100,000 instances is one message.
pub(super) const MAX_ANSWER: usize = 1 << 30;

/// Interchangeable servers of one kind.
pub(super) struct Remote {
    servers: Servers,
    pub(super) tls: ClientTls,
    pub(super) timeout: Duration,
    what: &'static str,
    given_by: &'static str,
}

impl Remote {
    fn new(
        urls: impl IntoIterator<Item = ServerUrl>,
        tls: ClientTls,
        timeout: Duration,
        what: &'static str,
        given_by: &'static str,
    ) -> Result<Self, Failure> {
        let servers = Servers::new(urls, &Dialer::new(tls.clone()));
        let servers =
            servers.ok_or_else(|| Exit::Usage.because(format!("{given_by} lists no server")))?;
        Ok(Self { servers, tls, timeout, what, given_by })
    }

    /// Other servers, with the same TLS and time limit. They get no credentials but those of their URLs.
    pub(super) fn with_urls(
        &self,
        urls: impl IntoIterator<Item = ServerUrl>,
        what: &'static str,
        given_by: &'static str,
    ) -> Result<Self, Failure> {
        Self::new(urls, self.tls.clone(), self.timeout, what, given_by)
    }

    /// At least one.
    pub(super) fn urls(&self) -> Vec<ServerUrl> {
        self.servers.links().iter().map(|link| link.url().clone()).collect()
    }

    /// Makes a call that is harmless to repeat, on each server in turn until one answers.
    pub(super) async fn call<T>(
        &self,
        call: impl AsyncFn(Link) -> Result<tonic::Response<T>, Status>,
    ) -> Result<T, Failure> {
        self.try_each(async |link| Ok(self.with_timeout(call(link)).await?.into_inner())).await
    }

    /// Like [`call`](Self::call), for work that applies its own timeouts.
    pub(super) async fn try_each<T>(
        &self,
        mut work: impl AsyncFnMut(Link) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut causes = Vec::new();
        for link in self.servers.links() {
            let url = link.url().to_string();
            match work(link).await {
                Err(Failure { exit: Exit::Unavailable, cause, .. }) => {
                    causes.push(if cause.contains(&url) {
                        cause
                    } else {
                        format!("{url}: {cause}")
                    });
                }
                outcome => return outcome,
            }
        }
        let (cause, Self { what, given_by, .. }) = (causes.join("; "), self);
        let hint = if cause.to_lowercase().contains("certificate") {
            "--tls-ca names the authorities to trust, and --tls-cert a certificate to show.".into()
        } else {
            format!("Check that {what} is running, and that {given_by} names it.")
        };
        Err(Exit::Unavailable.because(cause).hint(hint))
    }

    pub(super) async fn with_timeout<T>(
        &self,
        answer: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        tokio::time::timeout(self.timeout, answer).await.unwrap_or_else(|_| {
            Err(Status::deadline_exceeded(format!("no answer in {:?} (--timeout)", self.timeout)))
        })
    }

    /// Makes an HTTP request that is harmless to repeat. `path` goes after each URL's own.
    pub(super) async fn fetch(
        &self,
        method: Method,
        path: &str,
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Answer, Failure> {
        self.try_each(async |link| {
            let path = format!("{}{path}", link.url().path());
            let request = self.request(link.url(), method.clone(), path);
            let answer = Answer::to(complete(request)).await?;
            match answer.status {
                401 => Err(Status::unauthenticated(answer.error_message()).into()),
                403 => Err(Status::permission_denied(answer.error_message()).into()),
                502..=504 => Err(Exit::Unavailable.because(answer.error_message())),
                _ => Ok(answer),
            }
        })
        .await
    }

    /// One attempt, on a connection of its own, with the URL's credentials.
    pub(super) fn request(&self, url: &ServerUrl, method: Method, path: String) -> RequestBuilder {
        let client = HttpClient::builder(&url.to_string(), Roster::fixed([url.address().clone()]));
        let client = client.tls(self.tls.clone()).timeout(self.timeout).attempts(1).breaker(None);
        let request = client.client().request(method, path);
        match url.credentials() {
            Some(credentials) => request.header("authorization", credentials.header().clone()),
            None => request,
        }
    }

    /// Hands a stream's messages to `handler` until it is done. The first stream must open; after that, a broken one
    /// is opened again on whichever server answers.
    pub(super) async fn follow<F: StreamHandler>(&self, handler: &mut F) -> Result<(), Failure> {
        let mut stream =
            self.try_each(async |link| Ok(self.with_timeout(handler.open(link)).await?)).await?;
        let mut rotation = self.servers.rotation();
        loop {
            let lost = loop {
                match next(&mut stream).await {
                    Ok(message) => {
                        if handler.handle(message)? {
                            return Ok(());
                        }
                    }
                    Err(status) => break transient_cause(status)?,
                }
            };
            note(format!("Lost {}: {lost}. Reconnecting.", self.what));
            handler.interrupted()?;
            stream = loop {
                let link = rotation.next().await;
                match self.with_timeout(handler.open(link.fresh())).await {
                    Ok(stream) => {
                        note(format!("Reconnected to {}.", link.url()));
                        rotation.reached();
                        break stream;
                    }
                    Err(status) => drop(transient_cause(status)?),
                }
            };
        }
    }
}

pub(super) type Opened<T> = Result<BoxStream<'static, Result<T, Status>>, Status>;

/// Opens and reads a stream that is reopened whenever it breaks.
pub(super) trait StreamHandler {
    type Message;

    async fn open(&self, link: Link) -> Opened<Self::Message>;

    /// Returns `true` to stop following.
    fn handle(&mut self, message: Self::Message) -> Result<bool, Failure>;

    /// The stream broke, and the next message is a new one's first.
    fn interrupted(&mut self) -> Result<(), Failure>;
}

/// The next message of a stream that should not end.
pub(super) async fn next<S: TryStream<Error = Status> + Unpin>(
    stream: &mut S,
) -> Result<S::Ok, Status> {
    stream.try_next().await?.ok_or_else(|| Status::unavailable("the stream ended"))
}

/// The cause of a failure that is worth retrying. Any other failure is returned as the error.
fn transient_cause(status: Status) -> Result<String, Failure> {
    match Failure::from(status) {
        Failure { exit: Exit::Unavailable, cause, .. } => Ok(cause),
        lasting => Err(lasting),
    }
}

/// A whole HTTP response.
pub(super) struct Answer {
    pub(super) status: u16,
    pub(super) body: Vec<u8>,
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
    pub(super) fn error_message(&self) -> String {
        let body: serde_json::Value = serde_json::from_slice(&self.body).unwrap_or_default();
        match ["message", "description"].iter().find_map(|key| body[key].as_str()) {
            Some(reason) => format!("HTTP {}: {reason}", self.status),
            None => format!("HTTP {}", self.status),
        }
    }
}
