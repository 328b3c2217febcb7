//! Limits retries to a share of recent calls, so that an outage does not multiply the load on a service.

use std::{sync::Arc, time::Duration};

use tower::{
    BoxError,
    retry::budget::{Budget as _, TpsBudget},
};

use crate::policies::{PolicyError, Section, require};

const WINDOW: Duration = Duration::from_secs(10);

/// Caps retries at a share of recent calls, so that they cannot overload a struggling service. Clones
/// share it.
#[derive(Clone, Debug)]
pub struct Budget {
    ratio: f32,
    min_per_second: u32,
    tokens: Arc<TpsBudget>,
}

impl Budget {
    /// Within any 10 s, allows `ratio` retries for each call (0.2 is one in five), plus
    /// `min_per_second` so that a quiet caller can still retry.
    ///
    /// Fails unless `ratio` is 0 or from 0.001 to 10, and `min_per_second` at most 100,000.
    pub fn new(ratio: f32, min_per_second: u32) -> Result<Self, PolicyError> {
        Self::checked(ratio, min_per_second)
            .map_err(|problem| PolicyError::new("retry", "budget", problem))
    }

    /// A new budget like `base`, if any key under `budget` is set.
    pub(crate) fn read(
        base: Option<&Self>,
        section: &Section<'_, '_>,
    ) -> Result<Option<Self>, BoxError> {
        let (ratio, min) = (section.get("budget.ratio")?, section.get("budget.min-per-second")?);
        if ratio.is_none() && min.is_none() {
            return Ok(None);
        }
        let base = base.cloned().unwrap_or_default();
        let budget = Self::checked(ratio.unwrap_or(base.ratio), min.unwrap_or(base.min_per_second));
        Ok(Some(budget.map_err(|problem| section.locate(problem))?))
    }

    fn checked(ratio: f32, min_per_second: u32) -> Result<Self, &'static str> {
        require(
            ratio == 0.0 || (0.001..=10.0).contains(&ratio),
            "budget.ratio must be 0 or from 0.001 to 10",
        )?;
        require(min_per_second <= 100_000, "budget.min-per-second must be at most 100,000")?;
        Ok(Self {
            ratio,
            min_per_second,
            tokens: Arc::new(TpsBudget::new(WINDOW, min_per_second, ratio)),
        })
    }

    /// Counts one call, which allows more retries. Its own retries do not count.
    pub fn deposit(&self) {
        self.tokens.deposit();
    }

    /// Takes one retry from the budget, if it has one left.
    #[must_use]
    pub fn try_withdraw(&self) -> bool {
        self.tokens.withdraw()
    }
}

/// One retry for every five calls, plus ten a second.
impl Default for Budget {
    fn default() -> Self {
        Self::checked(0.2, 10).expect("the defaults are in range")
    }
}
