use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};

/// The clock that times calls, in nanoseconds from an arbitrary start.
///
/// Its two readings are most of what a call through a breaker costs, and the processor's counter is
/// read in about half the time of the system clock. Only a current-thread runtime can be paused, so
/// a breaker built on one reads tokio's clock and follows a test's.
pub(super) enum Clock {
    /// With the nanoseconds in 2^32 ticks, so that converting a reading is one inlined product.
    Processor(quanta::Clock, u64),
    Tokio(tokio::time::Instant),
}

impl Clock {
    pub(super) fn new() -> Self {
        match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            Ok(RuntimeFlavor::CurrentThread) => Self::Tokio(tokio::time::Instant::now()),
            _ => {
                let clock = quanta::Clock::new();
                let scale = clock.delta_as_nanos(0, 1 << 32);
                Self::Processor(clock, scale)
            }
        }
    }

    #[inline]
    pub(super) fn now(&self) -> u64 {
        match self {
            Self::Processor(clock, scale) => {
                ((u128::from(clock.raw()) * u128::from(*scale)) >> 32) as u64
            }
            Self::Tokio(start) => nanos(start.elapsed()),
        }
    }
}

pub(super) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
