//! A client's settings, which come from code and from the keys under `muster.client.NAME`. A call keeps those that it
//! began with.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use http::{HeaderName, header::InvalidHeaderName};
use muster_net::{Dialer, Shares, open_file_limit};
use muster_properties::DataSize;
use serde::Deserialize;
use tonic::Code;
use tower::BoxError;

use super::{Hedge, descriptor::Descriptor, status::CallStatus};
use crate::{
    policies::{Section, Tunable, require},
    retry::{Backoff, Budget},
};

/// The process's HTTP/1.1 connections, shared among the services that it calls. Of the limit on open files, half is left
/// for the connections that it accepts, and a sixteenth for all else.
static CONNECTIONS: LazyLock<Shares> = LazyLock::new(|| Shares::new(open_file_limit() / 16 * 7));

/// A zero timeout means none.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub(crate) timeout: Duration,
    pub(super) attempt_timeout: Duration,
    pub(crate) connect_timeout: Duration,
    pub(super) idle_timeout: Duration,
    pub(super) keep_alive: Duration,
    pub(super) attempts: u32,
    pub(super) backoff: Backoff,
    pub(super) retry_time_limit: Option<Duration>,
    pub(super) budget: Budget,
    pub(super) retry_statuses: Vec<u16>,
    pub(super) retry_codes: Vec<Code>,
    pub(super) hedge: Hedge,
    /// `None` leaves it to the kind of client.
    pub(super) breaker_per_method: Option<bool>,
    pub(super) descriptor: Option<Arc<Descriptor>>,
    /// What the code names as idempotent, beside what the descriptor does.
    pub(super) idempotent: Option<Methods>,
    /// From the key for all clients. Its author did not know which of this one's methods write, so it can only narrow.
    idempotent_by_default: Option<Methods>,
    /// From the key under the client's own name, which replaces all the above.
    idempotent_by_name: Option<Methods>,
    pub(super) streaming: Methods,
    pub(super) hash_header: Option<HeaderName>,
    pub(super) replay_buffer: usize,
    pub(crate) max_response_size: usize,
    pub(crate) http2: bool,
    pub(crate) connections: Shares,
}

impl Default for Policy {
    fn default() -> Self {
        let (first_wait, longest_wait) = (Duration::from_millis(10), Duration::from_secs(30));
        Self {
            timeout: Duration::from_secs(30),
            attempt_timeout: Duration::ZERO,
            connect_timeout: Dialer::DEFAULT_TIMEOUT,
            idle_timeout: Duration::from_secs(4),
            keep_alive: Duration::from_secs(300),
            attempts: 3,
            backoff: Backoff::exponential_random(first_wait, 2.0, longest_wait),
            retry_time_limit: None,
            budget: Budget::default(),
            retry_statuses: vec![502, 503, 504],
            retry_codes: vec![Code::Unavailable],
            hedge: Hedge::Off,
            breaker_per_method: None,
            descriptor: None,
            idempotent: None,
            idempotent_by_default: None,
            idempotent_by_name: None,
            streaming: Methods::default(),
            hash_header: None,
            replay_buffer: 1 << 20,
            max_response_size: 64 << 20,
            http2: false,
            connections: CONNECTIONS.clone(),
        }
    }
}

impl Policy {
    pub(super) fn is_idempotent(&self, method: &str) -> bool {
        let named_in = |methods: &Option<Methods>| methods.as_ref().map(|it| it.contain(method));
        named_in(&self.idempotent_by_name).unwrap_or_else(|| {
            let described = self.descriptor.as_ref().map(|it| it.of(method).idempotent);
            let declared = named_in(&self.idempotent).max(described);
            match (declared, named_in(&self.idempotent_by_default)) {
                (Some(declared), Some(by_default)) => declared && by_default,
                (declared, by_default) => declared.or(by_default).unwrap_or(false),
            }
        })
    }

    pub(super) fn is_streaming(&self, method: &str) -> bool {
        self.streaming.contain(method)
            || self.descriptor.as_ref().is_some_and(|it| it.of(method).streaming)
    }

    /// Fails if the code names a method that the descriptor does not have.
    pub(super) fn check_declared(&self) -> Result<(), String> {
        self.check_names("streaming", &self.streaming)?;
        self.idempotent.iter().try_for_each(|methods| self.check_names("idempotent", methods))
    }

    fn check_names(&self, setting: &str, methods: &Methods) -> Result<(), String> {
        let Some(descriptor) = &self.descriptor else { return Ok(()) };
        let is_unknown = |name: &&String| !descriptor.paths().any(|path| names(name, path));
        let Some(unknown) = methods.0.iter().find(is_unknown) else { return Ok(()) };
        let known: Vec<_> = descriptor.paths().map(|path| &path[1..]).take(20).collect();
        Err(format!(
            "{setting} names `{unknown}`, which is no method in the descriptor; it has {}",
            known.join(", ")
        ))
    }

    pub(super) fn retries(&self, status: CallStatus) -> bool {
        match status {
            CallStatus::Http(status) => self.retry_statuses.contains(&status.as_u16()),
            CallStatus::Grpc(code) => self.retry_codes.contains(&code),
            CallStatus::InTrailers => false,
        }
    }
}

impl Tunable for Policy {
    const KIND: &'static str = "client";
    /// Every client has a balancer, which reads the same section and warns. It lists each key that is read here.
    const WARNS_OF_UNKNOWN_KEYS: bool = false;

    fn read(&mut self, section: &Section<'_, '_>) -> Result<(), BoxError> {
        section.set("timeout", &mut self.timeout)?;
        section.set("attempt-timeout", &mut self.attempt_timeout)?;
        section.set("connect-timeout", &mut self.connect_timeout)?;
        section.set("idle-timeout", &mut self.idle_timeout)?;
        section.set("keep-alive", &mut self.keep_alive)?;
        section.set("attempts", &mut self.attempts)?;
        self.backoff.read(section)?;
        section.set("retry-statuses", &mut self.retry_statuses)?;
        if let Some(methods) = section.get("idempotent")? {
            match section.is_default {
                true => self.idempotent_by_default = Some(Methods(methods)),
                false => self.idempotent_by_name = Some(Methods(methods)),
            }
        }
        // A key for all clients may name other services' methods.
        for key in ["idempotent", "streaming"].into_iter().filter(|_| !section.is_default) {
            let methods = Methods(section.get(key)?.unwrap_or_default());
            self.check_names(key, &methods).map_err(|problem| section.locate(&problem))?;
        }
        self.hedge.read(section)?;
        self.breaker_per_method = section.get("breaker-per-method")?.or(self.breaker_per_method);
        section.set("streaming", &mut self.streaming.0)?;
        section.set("http2", &mut self.http2)?;
        if let Some(budget) = Budget::read(Some(&self.budget), section)? {
            self.budget = budget;
        }
        if let Some(codes) = section.get::<Vec<CodeSetting>>("retry-codes")? {
            self.retry_codes = codes.into_iter().map(|CodeSetting(code)| code).collect();
        }
        if let Some(HeaderSetting(name)) = section.get("hash-header")? {
            self.hash_header = Some(name);
        }
        let sizes = [
            ("replay-buffer", &mut self.replay_buffer),
            ("max-response-size", &mut self.max_response_size),
        ];
        for (key, bytes) in sizes {
            if let Some(size) = section.get::<DataSize>(key)? {
                *bytes = size.0.try_into().unwrap_or(usize::MAX);
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<(), &'static str> {
        let sensible = Duration::from_millis(1)..=Duration::from_hours(24);
        require(self.attempts > 0, "attempts must be at least 1")?;
        self.backoff.check()?;
        require(
            sensible.contains(&self.connect_timeout),
            "connect-timeout must be from 1ms to 24h",
        )?;
        require(sensible.contains(&self.idle_timeout), "idle-timeout must be from 1ms to 24h")?;
        require(sensible.contains(&self.keep_alive), "keep-alive must be from 1ms to 24h")?;
        require(
            self.retry_statuses.iter().all(|status| (400..600).contains(status)),
            "retry-statuses must be from 400 to 599",
        )?;
        require(!self.retry_codes.contains(&Code::Ok), "retry-codes cannot include OK")
    }
}

/// Names of gRPC methods (`Get` or `shop.Stock/Get`) or of HTTP methods, or `*` for all.
#[derive(Clone, Debug, Default)]
pub(super) struct Methods(Vec<String>);

impl Methods {
    pub(super) fn new(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(names.into_iter().map(Into::into).collect())
    }

    /// `method` is a gRPC path or an HTTP method. Only the latter ignores case.
    pub(super) fn contain(&self, method: &str) -> bool {
        self.0.iter().any(|name| names(name, method))
    }
}

fn names(name: &str, method: &str) -> bool {
    let name = name.trim_start_matches('/');
    name == "*"
        || name.eq_ignore_ascii_case(method)
        || method.strip_suffix(name).is_some_and(|rest| rest.ends_with('/'))
}

/// `RESOURCE_EXHAUSTED`, `resource-exhausted` and the like. It is checked while it is bound, so that an error names
/// its key and line.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct CodeSetting(Code);

impl TryFrom<String> for CodeSetting {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let name = name.replace(['_', '-'], "");
        let code = (0..=16)
            .map(Code::from_i32)
            .find(|code| format!("{code:?}").eq_ignore_ascii_case(&name));
        code.map(Self).ok_or("expected a gRPC code, such as UNAVAILABLE")
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct HeaderSetting(HeaderName);

impl TryFrom<String> for HeaderSetting {
    type Error = InvalidHeaderName;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse().map(Self)
    }
}
