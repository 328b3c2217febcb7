//! Which processes there are.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Registry,
    Config,
    Aggregator,
    Dashboard,
    Gateway,
    Backend,
    Caller,
    /// An application on the SDK whose commits go out in steps.
    Shop,
    /// A Spring application with the starter.
    Starter,
    XdsClient,
    /// Where browsers log in.
    Provider,
}

impl Kind {
    /// Those that faults are done to, and that the last release has too.
    pub(crate) const CORE: [Self; 7] = [
        Self::Registry,
        Self::Config,
        Self::Aggregator,
        Self::Dashboard,
        Self::Gateway,
        Self::Backend,
        Self::Caller,
    ];
    pub(crate) const APPS: [Self; 2] = [Self::Backend, Self::Caller];
    pub(crate) const GUESTS: [Self; 4] =
        [Self::Provider, Self::Starter, Self::Shop, Self::XdsClient];

    pub(crate) fn count(self) -> usize {
        match self {
            Self::Registry => 3,
            // One more than a round has faults, so that a healthy one always exists.
            Self::Backend => 4,
            Self::Shop => 4,
            Self::Starter | Self::XdsClient | Self::Provider => 1,
            _ => 2,
        }
    }

    pub(crate) fn members(self) -> impl Iterator<Item = Member> + Clone {
        (0..self.count()).map(move |index| Member { kind: self, index })
    }

    /// The one that is never killed or stopped, so that a leak has time to show.
    pub(crate) fn elder(self) -> Member {
        Member { kind: self, index: 0 }
    }

    /// The name that it registers under. For a server it is also the program's.
    pub(crate) fn service(self) -> &'static str {
        match self {
            Self::Registry => "muster-registry",
            Self::Config => "muster-config",
            Self::Aggregator => "muster-turbine",
            Self::Dashboard => "muster-dashboard",
            Self::Gateway => "muster-gateway",
            Self::Backend => "backend",
            Self::Caller => "caller",
            Self::Shop => "shop",
            Self::Starter => "starter",
            Self::XdsClient => "xds-client",
            Self::Provider => "provider",
        }
    }
}

/// One process, across its restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Member {
    pub(crate) kind: Kind,
    pub(crate) index: usize,
}

impl Member {
    pub(crate) fn all_of(kinds: &[Kind]) -> impl Iterator<Item = Self> {
        kinds.iter().flat_map(|kind| kind.members())
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.kind.service().trim_start_matches("muster-"), self.index)
    }
}
