//! The arguments of the filters that the SDK carries out: retries, breakers, rate limits and `ForwardAuth`.

mod rate_limit;
mod redis;

use std::{sync::OnceLock, time::Duration};

use anyhow::{bail, ensure};
use http::{HeaderName, Method, StatusCode};
use indexmap::IndexMap;
use muster_properties::Reader;
use serde::Deserialize;

use self::rate_limit::RateLimitKeys;
pub(super) use self::rate_limit::rate_limit;
use super::{
    definition::arguments,
    factories::Arguments,
    uri::{self, Uri},
    values::{Limit, Parsed, Status, Verb},
};
use crate::{
    client::{ClientPlan, Retry, Transport},
    filter::{
        auth::ForwardAuth,
        breaker::{BreakerTuning, CircuitBreaker},
    },
    target::Upstream,
    template::Template,
};

const AUTH_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_hours(1);

/// What the keys outside the routes say about breakers and rate limits.
pub(super) struct Policies {
    breakers: Sections<BreakerKeys>,
    time_limiters: Sections<TimeLimiterKeys>,
    commands: Commands,
    rate_limits: RateLimitKeys,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "T: Default + Deserialize<'de>")]
struct Sections<T> {
    configs: IndexMap<String, T>,
    instances: IndexMap<String, T>,
}

#[derive(Default, Deserialize)]
struct BreakerKeys {
    base_config: Option<String>,
    minimum_number_of_calls: Option<u32>,
    failure_rate_threshold: Option<f32>,
    wait_duration_in_open_state: Option<Duration>,
    permitted_number_of_calls_in_half_open_state: Option<u32>,
}

#[derive(Default, Deserialize)]
struct TimeLimiterKeys {
    base_config: Option<String>,
    timeout_duration: Option<Duration>,
}

/// Hystrix's keys, by the name of the command.
#[derive(Default)]
pub(super) struct Commands(IndexMap<String, Command>);

/// Hystrix's keys for one command.
#[derive(Deserialize)]
struct Command {
    #[serde(rename = "execution.isolation.thread.timeoutInMilliseconds")]
    timeout: Option<Duration>,
    #[serde(rename = "execution.timeout.enabled")]
    times_out: Option<bool>,
    #[serde(rename = "circuitBreaker.requestVolumeThreshold")]
    min_calls: Option<u32>,
    #[serde(rename = "circuitBreaker.errorThresholdPercentage")]
    failure_percent: Option<u8>,
    #[serde(rename = "circuitBreaker.sleepWindowInMilliseconds")]
    open_for: Option<Duration>,
}

impl<T> Sections<T> {
    /// Those that apply to `name`, the strongest first.
    fn of(&self, name: &str, base: fn(&T) -> Option<&str>) -> Vec<&T> {
        let own = self.instances.get(name).or(self.configs.get(name));
        let base = own.and_then(base).and_then(|base| self.configs.get(base));
        [own, base, self.configs.get("default")].into_iter().flatten().collect()
    }
}

impl Commands {
    pub(super) fn read(reader: &Reader<'_>) -> anyhow::Result<Self> {
        Ok(Self(reader.bind("hystrix.command")?))
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str).filter(|name| *name != "default")
    }

    /// Those that apply to `name`, the strongest first.
    fn of(&self, name: &str) -> impl Iterator<Item = &Command> {
        [name, "default"].map(|name| self.0.get(name)).into_iter().flatten()
    }

    pub(super) fn time_limit(&self, name: &str) -> Option<Duration> {
        let times_out = self.of(name).find_map(|it| it.times_out) != Some(false);
        self.of(name).find_map(|it| it.timeout).filter(|limit| times_out && !limit.is_zero())
    }
}

impl Policies {
    pub(super) fn read(reader: &Reader<'_>) -> anyhow::Result<Self> {
        Ok(Self {
            breakers: reader.bind("resilience4j.circuitbreaker")?,
            time_limiters: reader.bind("resilience4j.timelimiter")?,
            commands: Commands::read(reader)?,
            rate_limits: RateLimitKeys::read(reader)?,
        })
    }

    fn tuning(&self, name: &str) -> BreakerTuning {
        let keys = self.breakers.of(name, |keys| keys.base_config.as_deref());
        let limiters = self.time_limiters.of(name, |keys| keys.base_config.as_deref());
        let (keys, commands) = (|| keys.iter(), || self.commands.of(name));
        BreakerTuning {
            time_limit: (limiters.iter().find_map(|it| it.timeout_duration))
                .or(self.commands.time_limit(name)),
            min_calls: (keys().find_map(|it| it.minimum_number_of_calls))
                .or(commands().find_map(|it| it.min_calls)),
            failure_percent: (keys()
                .find_map(|it| it.failure_rate_threshold)
                .map(|it| it.ceil() as u8))
            .or(commands().find_map(|it| it.failure_percent)),
            open_for: (keys().find_map(|it| it.wait_duration_in_open_state))
                .or(commands().find_map(|it| it.open_for)),
            trials: keys().find_map(|it| it.permitted_number_of_calls_in_half_open_state),
        }
    }
}

pub(super) fn breaker(given: &mut Arguments<'_>) -> anyhow::Result<CircuitBreaker> {
    arguments!(given, ["name"], {
        #[serde(alias = "id")] name: Option<String>,
        fallback_uri: Option<String>,
        fallback_path: Option<String>,
        #[serde(default)] status_codes: Vec<Status>,
        #[serde(default)] resume_without_error: bool,
    });
    let fallback_uri = fallback_uri.or(fallback_path.map(|path| format!("forward:{path}")));
    let fallback = match fallback_uri.as_deref().map(uri::read).transpose()? {
        None => None,
        Some(Uri::Forward(path)) => Some(Template::path(&path, given.conditions)?),
        Some(_) => bail!("a fallbackUri must be like forward:/fallback"),
    };
    let name = name.as_deref().unwrap_or(given.route);
    let tuning = given.policies.tuning(name);
    tuning.builder(name).build()?;
    let statuses = status_codes.into_iter().map(|it| it.0).collect();
    Ok(CircuitBreaker {
        name: name.into(),
        tuning,
        statuses,
        fallback,
        resumes_without_error: resume_without_error,
        shared: OnceLock::new(),
    })
}

pub(super) fn retry(given: &mut Arguments<'_>) -> anyhow::Result<Retry> {
    #[derive(Clone, Copy, Deserialize)]
    #[serde(rename_all = "SCREAMING_SNAKE_CASE")]
    enum Series {
        ClientError = 4,
        ServerError = 5,
    }
    #[derive(Deserialize)]
    struct Backoff {
        first_backoff: Option<Duration>,
        max_backoff: Option<Duration>,
        factor: Option<u16>,
        /// Either way, each wait is the one before times the factor.
        #[serde(rename = "based_on_previous_value")]
        _from_previous: Option<bool>,
    }
    #[derive(Deserialize)]
    struct Jitter {
        random_factor: f64,
    }
    let order = [
        "retries",
        "statuses",
        "methods",
        "backoff.firstBackoff",
        "backoff.maxBackoff",
        "backoff.factor",
        "backoff.basedOnPreviousValue",
        "jitter.randomFactor",
        "timeout",
    ];
    arguments!(given, order, {
        retries: Option<u16>,
        #[serde(default)] statuses: Vec<Status>,
        series: Option<Vec<Series>>,
        methods: Option<Vec<Verb>>,
        exceptions: Option<Vec<String>>,
        backoff: Option<Backoff>,
        jitter: Option<Jitter>,
        timeout: Option<Duration>,
    });
    if exceptions.is_some() {
        given.warnings.push(
            "`exceptions` is ignored: broken connections and timeouts are retried".to_owned(),
        );
    }
    let series =
        series.unwrap_or(vec![Series::ServerError]).into_iter().map(|series| series as u16 * 100);
    let in_series = series
        .flat_map(|first| first..first + 100)
        .filter_map(|code| StatusCode::from_u16(code).ok());
    let mut statuses: Vec<_> = statuses.into_iter().map(|it| it.0).chain(in_series).collect();
    // Retries at each step of a loop of gateways would multiply.
    statuses.retain(|status| *status != StatusCode::LOOP_DETECTED);
    ensure!(
        statuses.iter().all(|status| status.as_u16() >= 400),
        "only statuses from 400 to 599 can be retried"
    );
    let backoff = backoff.map_or((Duration::ZERO, 1, Duration::ZERO), |it| {
        let first = it.first_backoff.unwrap_or(Duration::from_millis(5));
        (first, it.factor.unwrap_or(2), it.max_backoff.unwrap_or(LONGEST_BACKOFF))
    });
    ensure!(
        backoff.0 <= backoff.2 && backoff.2 <= LONGEST_BACKOFF,
        "maxBackoff must be from firstBackoff to 1h"
    );
    let methods =
        methods.map_or(vec![Method::GET], |methods| methods.into_iter().map(|it| it.0).collect());
    let jitter = jitter.map_or(0.0, |it| it.random_factor);
    ensure!((0.0..=1.0).contains(&jitter), "jitter.randomFactor must be from 0 to 1");
    let (retries, jitter_percent) = (retries.unwrap_or(3), (jitter * 100.0).round() as u8);
    Ok(Retry { retries, methods, statuses, backoff, jitter_percent, time_limit: timeout })
}

pub(super) fn forward_auth(given: &mut Arguments<'_>) -> anyhow::Result<ForwardAuth> {
    arguments!(given, ["uri", "headers[]"], {
        uri: String,
        #[serde(default)] headers: Vec<Parsed<HeaderName>>,
        timeout: Option<Limit>,
    });
    let Uri::Remote(backend, path) = uri::read(&uri)? else {
        bail!("its uri must be lb://, http:// or https://")
    };
    let transport = Transport {
        response: timeout.map_or(Some(AUTH_TIMEOUT), |it| it.0),
        ..Transport::default()
    };
    Ok(ForwardAuth {
        service: Upstream::new(ClientPlan { backend, transport, retry: None }),
        path: format!("/{}", path.trim_start_matches('/')).try_into()?,
        copied: headers.into_iter().map(|it| it.0).collect(),
    })
}
