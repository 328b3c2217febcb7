//! The conditions under which a route takes a request.
//!
//! Most are a [`Predicate`]: a test of the request alone. The others are those that the table must look into, to index
//! the routes, capture variables or compare weights.

use std::{borrow::Cow, net::IpAddr, ops::Range};

use http::{Extensions, HeaderMap, Method};
use muster_proto::ServiceName;
use wildmatch::WildMatch;

use crate::{
    pattern::{Pattern, Variable},
    regex::Budget,
    services::Services,
};

/// A test that a request must pass for a route to take it. A closure is one too.
///
/// It may be called several times for one request, so it should be quick and have no side effects.
pub trait Predicate: Send + Sync + 'static {
    /// Whether the request passes.
    fn matches(&self, request: &RequestHead<'_>) -> bool;
}

impl<F: Fn(&RequestHead<'_>) -> bool + Send + Sync + 'static> Predicate for F {
    fn matches(&self, request: &RequestHead<'_>) -> bool {
        self(request)
    }
}

/// A request, as predicates see it.
#[derive(Clone, Copy)]
#[expect(missing_debug_implementations, reason = "its headers may be secret")]
pub struct RequestHead<'a> {
    /// For a CORS preflight, the method that it asks about.
    pub method: &'a Method,
    /// In lower case, with its port.
    pub host: &'a str,
    /// The decoded segments.
    pub path: &'a [Cow<'a, str>],
    /// Still encoded, and empty if there is none.
    pub query: &'a str,
    /// Without hop-by-hop headers, or forwarding headers from an untrusted peer.
    pub headers: &'a HeaderMap,
    /// The peer's address, or the one that a trusted proxy reports.
    pub client: IpAddr,
    /// The values that filters attached before a `forward:` or a fallback.
    pub extensions: &'a Extensions,
    pub(crate) services: &'a Services,
    pub(crate) budget: &'a Budget,
    /// Seeds this request's draw in each group of weights.
    pub(crate) random_seed: u64,
}

pub(crate) enum Condition {
    Path {
        patterns: Vec<Pattern>,
        any_ending: bool,
    },
    Host(Vec<Pattern>),
    Weight(Weight),
    /// The variable that was captured last names a registered service.
    Service(ServiceNames),
    Predicate(Box<dyn Predicate>),
    Capturing(Box<Capture>),
}

/// A test that also captures variables, whose names are not known beforehand.
type Capture = dyn Fn(&RequestHead<'_>, &mut Vec<Variable>) -> bool + Send + Sync;

pub(crate) struct Weight {
    pub(crate) group: String,
    weight: u32,
    /// Makes the draws of different groups independent.
    salt: u64,
    share: Range<f64>,
}

/// Which services get a route, and how its path spells them.
pub(crate) struct ServiceNames {
    pub(crate) upper_case: bool,
    pub(crate) ignored: Vec<WildMatch>,
}

impl Condition {
    pub(crate) fn path(pattern: &str) -> anyhow::Result<Self> {
        Ok(Self::Path { patterns: vec![Pattern::path(pattern)?], any_ending: true })
    }

    pub(crate) fn path_patterns(&self) -> Option<&[Pattern]> {
        if let Self::Path { patterns, .. } = self { Some(patterns) } else { None }
    }

    pub(crate) fn host_patterns(&self) -> Option<&[Pattern]> {
        if let Self::Host(patterns) = self { Some(patterns) } else { None }
    }

    pub(crate) fn captures(&self, name: &str) -> bool {
        let patterns = self.path_patterns().or(self.host_patterns()).unwrap_or_default();
        patterns.iter().any(|pattern| pattern.captures(name))
    }

    pub(crate) fn matches(&self, request: &RequestHead<'_>, variables: &mut Vec<Variable>) -> bool {
        match self {
            Self::Path { patterns, any_ending } => patterns.iter().any(|pattern| {
                pattern.matches_path(request.path, *any_ending, variables, request.budget)
            }),
            Self::Host(patterns) => {
                let labels: Vec<_> = request.host.split('.').collect();
                patterns.iter().any(|pattern| pattern.matches(&labels, variables, request.budget))
            }
            Self::Weight(Weight { salt, share, .. }) => {
                share.contains(&fastrand::Rng::with_seed(request.random_seed ^ salt).f64())
            }
            Self::Service(names) => variables.last_mut().is_some_and(|last| {
                last.service = names.find(&last.text, request.services);
                last.service.is_some()
            }),
            Self::Predicate(predicate) => predicate.matches(request),
            Self::Capturing(capture) => capture(request, variables),
        }
    }
}

impl Weight {
    pub(crate) fn new(group: String, weight: u32) -> Self {
        Self { group, weight, salt: 0, share: 0.0..0.0 }
    }

    /// Divides the range from 0 to 1 among the routes of one group.
    pub(crate) fn share_out(group: Vec<&mut Self>) {
        let total: f64 = group.iter().map(|member| f64::from(member.weight)).sum();
        let (salt, mut given) = (fastrand::u64(..), 0.0);
        for member in group {
            let start = given;
            given += f64::from(member.weight);
            (member.salt, member.share) = (salt, start / total..given / total);
        }
    }
}

impl ServiceNames {
    /// Only one spelling counts, or another would bypass a route that guards the first.
    fn find(&self, segment: &str, services: &Services) -> Option<ServiceName> {
        let name = ServiceName::new(segment);
        let spelt =
            if self.upper_case { segment == name.to_uppercase() } else { segment == &*name };
        let is_ignored = || self.ignored.iter().any(|glob| glob.matches(&name));
        (spelt && services.contain(&name) && !is_ignored()).then_some(name)
    }
}
