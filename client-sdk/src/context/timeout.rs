//! A named time limit for any work, as a plain call and as a tower layer. The limit also becomes the deadline of the
//! calls that the work makes.

use std::{fmt, pin::pin, sync::Arc, time::Duration};

use tokio::time::Instant;
use tower::{BoxError, Layer, Service};

use super::{Context, Deadline, deadline::Timer};
use crate::{
    config::{Config, Live},
    layered::{Around, Layered, Reply},
    policies::{Draft, PolicyError, Section, Tunable, require},
    status::answerable,
};

/// A named time limit that also becomes the deadline of every call made inside it.
///
/// ```
/// use std::time::Duration;
/// use muster_sdk::context::Timeout;
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let checkout = Timeout::builder("checkout", Duration::from_millis(10)).build()?;
/// let late = checkout.call(std::future::pending::<()>()).await.unwrap_err();
/// assert_eq!(late.to_string(), "`checkout` timed out after 10ms");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Timeout {
    name: Arc<str>,
    settings: Live<Settings>,
}

#[derive(Clone, Debug)]
struct Settings {
    limit: Duration,
}

impl Tunable for Settings {
    const KIND: &'static str = "timeout";

    fn read(&mut self, section: &Section<'_, '_>) -> Result<(), BoxError> {
        section.set("limit", &mut self.limit)
    }

    fn check(&self) -> Result<(), &'static str> {
        require(!self.limit.is_zero(), "limit must be above zero")
    }
}

impl Timeout {
    /// `name` appears in errors and configuration keys.
    pub fn builder(name: impl AsRef<str>, limit: Duration) -> TimeoutBuilder {
        TimeoutBuilder(Draft::new(name.as_ref(), Settings { limit }))
    }

    /// Runs `call`, and drops it at the limit or at the [`Context`]'s deadline, whichever is first.
    pub async fn call<F: Future>(&self, call: F) -> Result<F::Output, DeadlineExceeded> {
        limit(&self.name, self.settings.with(|settings| settings.limit), call).await
    }
}

/// Runs `call` for at most `limit`, which also becomes the deadline of the calls that it makes.
pub(crate) async fn limit<F: Future>(
    name: &Arc<str>,
    limit: Duration,
    call: F,
) -> Result<F::Output, DeadlineExceeded> {
    let (context, now) = (Context::current(), Instant::now());
    let late = |Deadline { timer, length, .. }| DeadlineExceeded {
        name: name.clone(),
        after: length,
        inherited: timer == Timer::Inherited,
    };
    let own = Deadline::after(limit, Timer::Request, now);
    let deadline = Deadline::start(own, &context, now).map_err(late)?;
    let call = pin!(context.with_timeout(limit).scope(call));
    Deadline::bound(deadline, call).await.map_err(late)
}

/// Builds a [`Timeout`].
#[derive(Debug)]
#[must_use]
pub struct TimeoutBuilder(Draft<Settings>);

impl TimeoutBuilder {
    /// Lets `muster.timeout.default.limit`, then `muster.timeout.NAME.limit`, override the limit, live.
    pub fn config(mut self, config: &Config) -> Self {
        self.0.config = Some(config.clone());
        self
    }

    /// Fails if the limit is zero, in code or in the configuration.
    pub fn build(self) -> Result<Timeout, PolicyError> {
        Ok(Timeout { settings: self.0.follow()?, name: self.0.name })
    }
}

/// Time ran out, and the work was dropped. The message says whose limit it was.
#[derive(Clone, Debug)]
pub struct DeadlineExceeded {
    name: Arc<str>,
    pub(crate) after: Duration,
    inherited: bool,
}

answerable!(DeadlineExceeded => DeadlineExceeded);

impl DeadlineExceeded {
    /// The name of the [`Timeout`] or breaker that stopped the work.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the caller's deadline came before this timeout's own limit.
    pub fn is_inherited(&self) -> bool {
        self.inherited
    }
}

impl fmt::Display for DeadlineExceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, after, inherited } = self;
        if *inherited {
            write!(f, "the caller's deadline passed {after:.0?} into `{name}`")
        } else {
            write!(f, "`{name}` timed out after {after:?}")
        }
    }
}

impl std::error::Error for DeadlineExceeded {}

/// Puts a service under a [`Timeout`].
///
/// Its errors are boxed: the service's own, or a [`DeadlineExceeded`].
#[derive(Clone, Debug)]
pub struct TimeoutLayer(Timeout);

impl TimeoutLayer {
    /// Each call gets the whole of `timeout`.
    pub fn new(timeout: Timeout) -> Self {
        Self(timeout)
    }
}

impl<S> Layer<S> for TimeoutLayer {
    type Service = TimeoutService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Layered { inner, layer: self.clone() }
    }
}

/// The service that [`TimeoutLayer`] makes.
pub type TimeoutService<S> = Layered<S, TimeoutLayer>;

impl<S, Request> Around<S, Request> for TimeoutLayer
where
    S: Service<Request, Future: Send, Error: Into<BoxError>> + Send + 'static,
    Request: Send + 'static,
{
    type Error = BoxError;

    fn around(&self, mut inner: S, request: Request) -> Reply<S::Response> {
        let timeout = self.0.clone();
        Box::pin(async move {
            timeout.call(async move { inner.call(request).await }).await?.map_err(Into::into)
        })
    }
}
