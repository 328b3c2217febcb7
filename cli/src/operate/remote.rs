//! Reaching Muster's servers: their flags, credentials, time limits and failover.

use std::{path::PathBuf, time::Duration};

use muster_sdk::{
    CallError,
    discovery::Roster,
    http::{HttpClient, Method, RequestBuilder},
    net::{ClientTls, Credentials, Dialer, Link, ServerUrl, Servers},
};
use muster_server_kit::ClientTlsSettings;
use tonic::{Code, Status, Streaming};

use super::{
    failure::{Exit, Failure},
    input,
    output::note,
};

/// The largest answer to take. A service of 100,000 instances is one message.
pub(super) const MAX_ANSWER: usize = 1 << 30;

// URLs are taken as text, since clap would quote a bad one with its password.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct RegistryFlags {
    /// The registry's nodes, which are tried in turn
    #[arg(long, value_name = "URL[,URL]", default_value = "http://localhost:8761")]
    #[arg(env = "MUSTER_REGISTRY_URL", hide_env_values = true)]
    registry: String,
    #[command(flatten)]
    access: Access,
}

impl RegistryFlags {
    pub(super) fn open(&self) -> Result<Remote, Failure> {
        self.access.open(&self.registry, "the registry", "--registry or MUSTER_REGISTRY_URL")
    }

    /// Another kind of server, with the same credentials and TLS.
    pub(super) fn access(&self) -> &Access {
        &self.access
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct ConfigFlags {
    /// The config servers, which are tried in turn
    #[arg(long, value_name = "URL[,URL]", default_value = "http://localhost:8888")]
    #[arg(env = "MUSTER_CONFIG_URL", hide_env_values = true)]
    config_url: String,
    #[command(flatten)]
    access: Access,
}

impl ConfigFlags {
    pub(super) fn open(&self) -> Result<Remote, Failure> {
        self.access.open(&self.config_url, "the config server", "--config-url or MUSTER_CONFIG_URL")
    }
}

#[derive(clap::Args)]
pub(super) struct Access {
    /// Sign in as this user, with MUSTER_PASSWORD or else a prompt [default: MUSTER_TOKEN, or MUSTER_USER]
    #[arg(short, long, value_name = "NAME")]
    user: Option<String>,
    /// Trust these authorities, in place of the system's
    #[arg(long, value_name = "FILE", env = "MUSTER_CLIENT_TLS_CA")]
    tls_ca: Option<PathBuf>,
    /// Show this certificate chain
    #[arg(long, value_name = "FILE", env = "MUSTER_CLIENT_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", env = "MUSTER_CLIENT_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// How long to wait for each answer
    #[arg(long, value_name = "TIME", value_parser = positive_time, default_value = "10s")]
    timeout: Duration,
}

pub(super) fn positive_time(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let sane = Duration::from_millis(1)..=Duration::from_secs(24 * 60 * 60);
    sane.contains(&time).then_some(time).ok_or_else(|| "it must be from 1ms to 24h".into())
}

impl Access {
    /// `what` names the server in errors, and `given_by` is where its URLs came from.
    pub(super) fn open(
        &self,
        urls: &str,
        what: &'static str,
        given_by: &'static str,
    ) -> Result<Remote, Failure> {
        let urls = ServerUrl::parse_list(urls)
            .map_err(|error| Exit::Usage.because(format!("{given_by}: {error}")))?;
        let (ca, cert, key) = (self.tls_ca.clone(), self.tls_cert.clone(), self.tls_key.clone());
        let tls = ClientTlsSettings { ca, cert, key }.load();
        let tls = tls.map_err(|error| Exit::Usage.because(error))?;
        let credentials = match &self.user {
            Some(user) => {
                Some(Credentials::basic(user, &input::password(user, "MUSTER_PASSWORD")?))
            }
            None => Credentials::from_variables().map_err(|error| Exit::Usage.because(error))?,
        };
        let urls = urls.into_iter().map(|url| url.or_credentials(credentials.as_ref()));
        Remote::new(urls, tls, self.timeout, what, given_by)
    }
}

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
    pub(super) fn elsewhere(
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
        self.attempt(async |link| Ok(self.in_time(call(link)).await?.into_inner())).await
    }

    /// Like [`call`](Self::call), for work that keeps its own time.
    pub(super) async fn attempt<T>(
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

    pub(super) async fn in_time<T>(
        &self,
        answer: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        tokio::time::timeout(self.timeout, answer).await.unwrap_or_else(|_| {
            Err(Status::deadline_exceeded(format!("no answer in {:?} (--timeout)", self.timeout)))
        })
    }

    /// Hands a stream's messages to `follower` until it is done. The first stream must open; after that, a broken one
    /// is opened again on whichever server answers.
    pub(super) async fn follow<F: Follower>(&self, follower: &mut F) -> Result<(), Failure> {
        let mut stream = self.call(async |link| follower.open(link).await).await?;
        let mut rotation = self.servers.rotation();
        loop {
            let lost = loop {
                match next(&mut stream).await {
                    Ok(message) => {
                        if follower.take(message)? {
                            return Ok(());
                        }
                    }
                    Err(status) => break passing(status)?,
                }
            };
            note(format!("Lost {}: {lost}. Reconnecting.", self.what));
            follower.interrupted()?;
            stream = loop {
                let link = rotation.next().await;
                match self.in_time(follower.open(link.fresh())).await {
                    Ok(stream) => {
                        note(format!("Reconnected to {}.", link.url()));
                        rotation.reached();
                        break stream.into_inner();
                    }
                    Err(status) => drop(passing(status)?),
                }
            };
        }
    }

    /// Makes an HTTP request that is harmless to repeat. `path` goes after each URL's own.
    pub(super) async fn fetch(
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
    pub(super) fn request(&self, url: &ServerUrl, method: Method, path: String) -> RequestBuilder {
        let client = HttpClient::builder(&url.to_string(), Roster::fixed([url.address().clone()]));
        let client = client.tls(self.tls.clone()).timeout(self.timeout).attempts(1).breaker(None);
        let request = client.client().request(method, path);
        match url.credentials() {
            Some(credentials) => request.header("authorization", credentials.header().clone()),
            None => request,
        }
    }
}

/// Reads a stream that should last.
pub(super) trait Follower {
    type Message;

    async fn open(&self, link: Link) -> Result<tonic::Response<Streaming<Self::Message>>, Status>;

    /// Returns whether it has had enough.
    fn take(&mut self, message: Self::Message) -> Result<bool, Failure>;

    /// The stream broke, and the next message is a new one's first.
    fn interrupted(&mut self) -> Result<(), Failure>;
}

/// The next message of a stream that should not end.
pub(super) async fn next<T>(stream: &mut Streaming<T>) -> Result<T, Status> {
    stream.message().await?.ok_or_else(|| Status::new(Code::Unavailable, "the stream ended"))
}

/// The cause of a failure that may pass. Any other is returned as the error.
fn passing(status: Status) -> Result<String, Failure> {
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
    pub(super) fn complaint(&self) -> String {
        let body: serde_json::Value = serde_json::from_slice(&self.body).unwrap_or_default();
        match ["message", "description"].iter().find_map(|key| body[key].as_str()) {
            Some(reason) => format!("HTTP {}: {reason}", self.status),
            None => format!("HTTP {}", self.status),
        }
    }
}
