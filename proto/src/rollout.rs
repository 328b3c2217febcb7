//! Rollouts and holds of configuration: `muster.rollout.v1`.

use std::fmt;

pub use self::generated::v1::*;

// The generated code looks for the configuration's messages at `super::super::config::v1`.
#[allow(clippy::large_enum_variant, reason = "the code is generated")]
mod generated {
    pub(super) mod v1 {
        include!("../generated/muster.rollout.v1.rs");
    }
}
mod config {
    pub(super) use crate::config as v1;
}

impl Pin {
    /// The commit's id.
    pub fn id(&self) -> &str {
        self.commit.as_ref().map_or("", |commit| &commit.id)
    }
}

/// As in `9d1c07a2e4 "Raise the limit" by Ada`.
impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.id().get(..10).unwrap_or(self.id()))?;
        let known = self.commit.as_ref().filter(|commit| !commit.author.is_empty());
        known.map_or(Ok(()), |commit| write!(f, " \"{}\" by {}", commit.subject, commit.author))
    }
}

impl Step {
    /// The last step of every rollout.
    pub const ALL: Self = Self { size: 100, percent: true };

    /// How many of `instances` it covers. A share is rounded up.
    pub fn of(self, instances: usize) -> usize {
        let size = self.size as usize;
        instances.min(if self.percent { (instances * size).div_ceil(100) } else { size })
    }
}

/// As a policy writes it: `1`, or `25%`.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.size, if self.percent { "%" } else { "" })
    }
}

impl RolloutState {
    /// Whether some instances have the commit and the rest do not.
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Rolling | Self::Paused)
    }

    /// The words for it in pages and commands.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rolling => "rolling",
            Self::Paused => "paused",
            Self::Done => "done",
            Self::TakenBack => "taken back",
            Self::NotPossible => "not possible",
            Self::Withdrawn => "withdrawn",
            Self::Unspecified => "unknown",
        }
    }
}

impl Action {
    /// Whether it does anything to a rollout in `state`.
    pub fn applies_to(self, state: RolloutState) -> bool {
        match self {
            Self::Pause => state == RolloutState::Rolling,
            Self::Resume => state == RolloutState::Paused,
            Self::Finish => state.is_under_way() || state == RolloutState::TakenBack,
            Self::Unspecified => false,
        }
    }
}

impl Rollout {
    /// The commit that is on trial: the first of `to` that is not in `from`.
    pub fn candidate(&self) -> Option<&Pin> {
        let is_new = |pin: &&Pin| self.from.iter().all(|old| old.id() != pin.id());
        self.to.iter().find(is_new).or(self.to.first())
    }
}
