//! What a route asks of a request.

use std::{borrow::Cow, net::IpAddr, ops::Range, str::FromStr};

use http::{HeaderMap, HeaderName, Method, header::COOKIE};
use ipnet::IpNet;
use jiff::Timestamp;
use regex_lite::Regex;
use wildmatch::WildMatch;

use super::{Pattern, Variable};
use crate::{proxy::list_items, services::Services};

/// A request, as predicates see it.
#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub(crate) method: &'a Method,
    /// In lower case, with its port.
    pub(crate) host: &'a str,
    /// Its decoded segments.
    pub(crate) path: &'a [Cow<'a, str>],
    pub(crate) query: &'a str,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) client: IpAddr,
    pub(crate) services: &'a Services,
    /// Random, and the source of this request's draw in each group of weights.
    pub(crate) luck: u64,
}

pub(crate) enum Predicate {
    Path {
        patterns: Vec<Pattern>,
        any_ending: bool,
    },
    Host(Vec<Pattern>),
    Method(Vec<Method>),
    Header(HeaderName, Option<Whole>),
    Query(String, Option<Whole>),
    Cookie(String, Whole),
    RemoteAddr(Vec<IpNet>),
    Time {
        after: Timestamp,
        before: Timestamp,
    },
    Weight(Weight),
    /// The variable that was captured last names a registered service.
    Service(ServiceNames),
}

/// A regular expression that must match all of a value.
pub(crate) struct Whole(Regex);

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

impl Predicate {
    pub(crate) fn path(pattern: &str) -> anyhow::Result<Self> {
        Ok(Self::Path { patterns: vec![Pattern::path(pattern)?], any_ending: true })
    }

    pub(super) fn path_patterns(&self) -> Option<&[Pattern]> {
        if let Self::Path { patterns, .. } = self { Some(patterns) } else { None }
    }

    pub(super) fn host_patterns(&self) -> Option<&[Pattern]> {
        if let Self::Host(patterns) = self { Some(patterns) } else { None }
    }

    pub(crate) fn captures(&self, name: &str) -> bool {
        let patterns = self.path_patterns().or(self.host_patterns()).unwrap_or_default();
        patterns.iter().any(|pattern| pattern.captures(name))
    }

    pub(super) fn holds(&self, facts: &Facts<'_>, variables: &mut Vec<Variable>) -> bool {
        match self {
            Self::Path { patterns, any_ending } => patterns
                .iter()
                .any(|pattern| pattern.matches_path(facts.path, *any_ending, variables)),
            Self::Host(patterns) => {
                let labels: Vec<_> = facts.host.split('.').collect();
                patterns.iter().any(|pattern| pattern.matches(&labels, variables))
            }
            Self::Method(methods) => methods.contains(facts.method),
            Self::Header(name, None) => facts.headers.contains_key(name),
            Self::Header(name, Some(shape)) => {
                list_items(facts.headers, name).any(|item| shape.matches(item))
            }
            Self::Query(name, shape) => {
                form_urlencoded::parse(facts.query.as_bytes()).any(|(key, value)| {
                    key == *name && shape.as_ref().is_none_or(|it| it.matches(&value))
                })
            }
            Self::Cookie(name, shape) => {
                let lines = facts.headers.get_all(COOKIE).into_iter();
                let pairs = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
                pairs
                    .filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='))
                    .any(|(key, value)| key == name && shape.matches(value.trim_matches('"')))
            }
            Self::RemoteAddr(networks) => networks.iter().any(|net| net.contains(&facts.client)),
            Self::Time { after, before } => (*after..*before).contains(&Timestamp::now()),
            Self::Weight(Weight { salt, share, .. }) => {
                share.contains(&fastrand::Rng::with_seed(facts.luck ^ salt).f64())
            }
            Self::Service(names) => {
                variables.last().is_some_and(|last| names.include(&last.text, facts.services))
            }
        }
    }
}

impl Whole {
    pub(crate) fn matches(&self, text: &str) -> bool {
        self.0.is_match(text)
    }
}

impl FromStr for Whole {
    type Err = regex_lite::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // Alone first, so that it cannot close the group that it is put in.
        Regex::new(text)?;
        Regex::new(&format!(r"\A(?:{text})\z")).map(Self)
    }
}

impl Weight {
    pub(crate) fn new(group: String, weight: u32) -> Self {
        Self { group, weight, salt: 0, share: 0.0..0.0 }
    }

    /// Divides the range from 0 to 1 among the routes of one group.
    pub(super) fn share_out(group: Vec<&mut Self>) {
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
    /// Only one spelling counts, or another would lead past a route that guards the first.
    fn include(&self, segment: &str, services: &Services) -> bool {
        let name = segment.to_lowercase();
        let spelt = if self.upper_case { segment == name.to_uppercase() } else { segment == name };
        spelt && services.contain(&name) && !self.ignored.iter().any(|glob| glob.matches(&name))
    }
}
