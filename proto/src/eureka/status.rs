//! An instance's status: the five that Eureka has, and Muster's one more.

/// Whether an instance should be called. Only `Up` instances get traffic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Status {
    /// It can take calls.
    #[default]
    Up,
    /// It is unhealthy.
    Down,
    /// It is not ready yet.
    Starting,
    /// It has been taken out of traffic on purpose.
    OutOfService,
    /// An Eureka client reported this.
    Unknown,
    /// It is finishing its calls before it stops.
    Draining,
}

impl Status {
    pub const ALL: [Self; 6] =
        [Self::Up, Self::Down, Self::Starting, Self::OutOfService, Self::Unknown, Self::Draining];

    pub fn name(self) -> &'static str {
        match self {
            Self::Up => "UP",
            Self::Down => "DOWN",
            Self::Starting => "STARTING",
            Self::OutOfService => "OUT_OF_SERVICE",
            Self::Unknown => "UNKNOWN",
            Self::Draining => "DRAINING",
        }
    }

    /// The statuses that Eureka's clients know, in the order of their names, which the registry's hash depends on.
    pub const EUREKA: [Self; 5] =
        [Self::Down, Self::OutOfService, Self::Starting, Self::Unknown, Self::Up];

    /// A status that they do not know would fail Spring clients' whole fetch.
    pub fn for_eureka(self) -> Self {
        if self == Self::Draining { Self::OutOfService } else { self }
    }

    /// Eureka has no separate word for "no override".
    pub fn as_override(self) -> Option<Self> {
        (self != Self::Unknown).then_some(self)
    }

    pub fn from_eureka(name: &str) -> Result<Self, &'static str> {
        let known =
            Self::EUREKA.into_iter().find(|status| status.name().eq_ignore_ascii_case(name));
        known.ok_or("must be UP, DOWN, STARTING, OUT_OF_SERVICE or UNKNOWN")
    }
}
