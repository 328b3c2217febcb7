//! The timeout and retries that a service asks for in its instances' metadata, as the routes of an xDS listener.
//!
//! Instances disagree during a deploy, and a call may reach any of them. So a method is retried only if all of them say
//! that it is idempotent, and the longest timeout holds.

use std::{collections::BTreeSet, time::Duration};

use super::messages::{
    ApiListener, HttpConnectionManager, HttpFilter, Listener, MaxStreamDuration, RetryPolicy,
    Route, RouteAction, RouteConfiguration, RouteMatch, Router, Typed, VirtualHost, duration,
};
use crate::edge::Listing;

const TIMEOUT: &str = "muster.timeout";
const ATTEMPTS: &str = "muster.attempts";
const IDEMPOTENT: &str = "muster.idempotent";
const STREAMING: &str = "muster.streaming";
const ERRORS: &str = "muster.errors";

const DEFAULT_ATTEMPTS: u32 = 3;
/// gRPC makes no more than this, whatever it is told.
const MAX_ATTEMPTS: u32 = 5;
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_METHODS: usize = 256;

/// Paths of methods, such as `/shop.Stock/Get`. One that ends with `/` stands for all that begin with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Methods(BTreeSet<String>);

impl Methods {
    fn parse(list: &str) -> Result<Self, String> {
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c))
        };
        let path = |method: &str| match method.trim_start_matches('/').split_once('/') {
            None if method == "*" => Ok("/".to_owned()),
            Some((service, "*")) if is_name(service) => Ok(format!("/{service}/")),
            Some((service, name)) if is_name(service) && is_name(name) => {
                Ok(format!("/{service}/{name}"))
            }
            _ => Err(format!("{method:?} is not like shop.Stock/Get, shop.Stock/* or *")),
        };
        let methods = list.split(',').map(str::trim).filter(|method| !method.is_empty());
        let paths: BTreeSet<_> = methods.map(path).collect::<Result<_, _>>()?;
        if paths.len() > MAX_METHODS {
            return Err(format!("it has over {MAX_METHODS} methods"));
        }
        Ok(Self(paths))
    }

    fn cover(&self, path: &str) -> bool {
        let service = path.rfind('/').map_or(path, |end| &path[..=end]);
        [path, service, "/"].iter().any(|path| self.0.contains(*path))
    }

    /// Those that both cover.
    fn shared_with(&self, other: &Self) -> Self {
        let shared = self.0.union(&other.0).filter(|path| self.cover(path) && other.cover(path));
        Self(shared.cloned().collect())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Policy {
    timeout: Option<Duration>,
    attempts: u32,
    idempotent: Methods,
    streaming: Methods,
    /// Its errors say nothing of its health. A client counts `NOT_FOUND` as it counts `INTERNAL`, and reports only the sum.
    pub(super) expects_errors: bool,
}

impl Policy {
    /// What suits all the instances. One with a bad value asks for nothing, and `fault` is told why.
    pub(super) fn of(listings: &[Listing], mut fault: impl FnMut(&Listing, String)) -> Self {
        let mut seen = BTreeSet::new();
        let policies = listings.iter().filter_map(|listing| {
            let metadata = listing.metadata();
            let texts = [TIMEOUT, ATTEMPTS, IDEMPOTENT, STREAMING, ERRORS]
                .map(|key| metadata.get(key).copied());
            let is_new = seen.insert(texts);
            is_new
                .then(|| Self::parse(texts).map_err(|why| fault(listing, why)).unwrap_or_default())
        });
        policies.reduce(Self::merged).unwrap_or_default()
    }

    fn parse(
        [timeout, attempts, idempotent, streaming, errors]: [Option<&str>; 5],
    ) -> Result<Self, String> {
        let timeout = timeout.map(|text| {
            let span = humantime_serde::re::humantime::parse_duration(text.trim()).ok();
            span.filter(|span| !span.is_zero() && *span <= MAX_TIMEOUT)
                .ok_or(format!("{TIMEOUT}: {text:?} is not a time of up to 24h, such as 2s"))
        });
        let attempts = attempts.map_or(Ok(DEFAULT_ATTEMPTS), |text| {
            let count = text.trim().parse().ok().filter(|count| (1..=MAX_ATTEMPTS).contains(count));
            count.ok_or(format!("{ATTEMPTS}: {text:?} is not a number from 1 to {MAX_ATTEMPTS}"))
        });
        let methods = |key, list: Option<&str>| {
            Methods::parse(list.unwrap_or_default()).map_err(|why| format!("{key}: {why}"))
        };
        let expects_errors = match errors.map(str::trim) {
            None | Some("count") => false,
            Some("ignore") => true,
            Some(text) => return Err(format!("{ERRORS}: {text:?} is neither count nor ignore")),
        };
        Ok(Self {
            expects_errors,
            timeout: timeout.transpose()?,
            attempts: attempts?,
            idempotent: methods(IDEMPOTENT, idempotent)?,
            streaming: methods(STREAMING, streaming)?,
        })
    }

    fn merged(mut self, other: Self) -> Self {
        self.streaming.0.extend(other.streaming.0);
        if self.streaming.0.len() > MAX_METHODS {
            self.streaming = Methods(["/".to_owned()].into());
        }
        Self {
            timeout: self.timeout.zip(other.timeout).map(|(one, other)| one.max(other)),
            attempts: self.attempts.min(other.attempts),
            idempotent: self.idempotent.shared_with(&other.idempotent),
            streaming: self.streaming,
            expects_errors: self.expects_errors && other.expects_errors,
        }
    }

    /// The listener of this name, which sends every call to `cluster`.
    pub(super) fn listener(&self, name: &str, cluster: &str) -> Listener {
        let routes = self.routes(cluster);
        let host = VirtualHost { name: cluster.into(), domains: vec!["*".into()], routes };
        let manager = HttpConnectionManager {
            route_config: RouteConfiguration { name: cluster.into(), virtual_hosts: vec![host] },
            http_filters: vec![HttpFilter {
                name: "router".into(),
                typed_config: Router {}.to_any(),
            }],
        };
        Listener { name: name.into(), api_listener: ApiListener { api_listener: manager.to_any() } }
    }

    fn routes(&self, cluster: &str) -> Vec<Route> {
        let named = self.idempotent.0.iter().chain(&self.streaming.0).map(String::as_str);
        let paths: BTreeSet<_> = named.chain(["/"]).collect();
        // The first route that matches is taken, and a prefix sorts before all that it covers.
        let routes = paths.into_iter().rev().map(|path| {
            let (is_prefix, retries) = (path.ends_with('/'), self.attempts.saturating_sub(1));
            let timeout = self.timeout.filter(|_| !self.streaming.cover(path));
            Route {
                r#match: RouteMatch {
                    prefix: is_prefix.then(|| path.into()),
                    path: (!is_prefix).then(|| path.into()),
                },
                route: RouteAction {
                    cluster: cluster.into(),
                    retry_policy: (retries > 0 && self.idempotent.cover(path)).then(|| {
                        RetryPolicy { retry_on: "unavailable".into(), num_retries: retries }
                    }),
                    max_stream_duration: timeout
                        .map(|span| MaxStreamDuration { max_stream_duration: duration(span) }),
                },
            }
        });
        routes.collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The retries and the timeout in seconds that a client gives a call.
    fn applied(policy: &Policy, path: &str) -> (u32, Option<i64>) {
        let matches = |route: &Route| {
            route.r#match.path.as_deref() == Some(path)
                || route.r#match.prefix.as_ref().is_some_and(|prefix| path.starts_with(prefix))
        };
        let route = policy.routes("stock").into_iter().find(matches).unwrap().route;
        let timeout = route.max_stream_duration.map(|it| it.max_stream_duration.seconds);
        (route.retry_policy.map_or(0, |policy| policy.num_retries), timeout)
    }

    #[test]
    fn only_named_methods_are_retried_and_streams_have_no_timeout() {
        let texts = [Some(" 2s"), None, Some("a.B/*, /a.C/Get,"), Some("a.B/Watch"), None];
        let policy = Policy::parse(texts).unwrap();
        assert_eq!(applied(&policy, "/a.B/Get"), (2, Some(2)));
        assert_eq!(applied(&policy, "/a.B/Watch"), (2, None));
        assert_eq!(applied(&policy, "/a.C/Get"), (2, Some(2)));
        assert_eq!(applied(&policy, "/a.C/GetAndDelete"), (0, Some(2)));
        assert_eq!(applied(&policy, "/a.Bb/Get"), (0, Some(2)));
        assert_eq!(applied(&Policy::default(), "/a.B/Get"), (0, None));
    }

    #[test]
    fn a_bad_value_is_named() {
        for (texts, key) in [
            ([Some("2"), None, None, None, None], TIMEOUT),
            ([Some("0s"), None, None, None, None], TIMEOUT),
            ([None, Some("6"), None, None, None], ATTEMPTS),
            ([None, None, Some("Get"), None, None], IDEMPOTENT),
            ([None, None, None, Some("a.B/Wat*"), None], STREAMING),
            ([None, None, None, None, Some("no")], ERRORS),
        ] {
            assert!(Policy::parse(texts).unwrap_err().starts_with(key), "{texts:?}");
        }
    }

    fn policies() -> impl Strategy<Value = Policy> {
        let methods = || {
            let all = vec!["*", "a.B/*", "a.B/Get", "a.B/Put", "a.C/*", "a.C/Get"];
            prop::sample::subsequence(all, 0..3).prop_map(|methods| methods.join(","))
        };
        (prop::option::of("[1-3]s"), "[1-5]", methods(), methods()).prop_map(|(time, n, a, b)| {
            Policy::parse([time.as_deref(), Some(&n), Some(&a), Some(&b), None]).unwrap()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_merge_gives_each_call_the_fewest_retries_and_the_longest_timeout(
            one in policies(),
            other in policies(),
        ) {
            let merged = one.clone().merged(other.clone());
            for path in ["/a.B/Get", "/a.B/Put", "/a.B/Other", "/a.C/Get", "/a.D/Get"] {
                let (one, other) = (applied(&one, path), applied(&other, path));
                let timeout = one.1.zip(other.1).map(|(one, other)| one.max(other));
                prop_assert_eq!(applied(&merged, path), (one.0.min(other.0), timeout));
            }
        }
    }
}
