use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};

/// The clock that times calls, in nanoseconds from an arbitrary start.
///
/// Its two readings are most of what a call through a breaker costs, and the processor's counter is
/// read in under half the time of the system clock. Only a current-thread runtime can be paused, so
/// a breaker built on one reads tokio's clock and follows a test's.
pub(super) enum Clock {
    Processor(quanta::Clock),
    Tokio(tokio::time::Instant),
}

impl Clock {
    pub(super) fn new() -> Self {
        match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            Ok(RuntimeFlavor::CurrentThread) => Self::Tokio(tokio::time::Instant::now()),
            _ => Self::Processor(quanta::Clock::new()),
        }
    }

    #[inline]
    pub(super) fn now(&self) -> u64 {
        match self {
            Self::Processor(clock) => clock.delta_as_nanos(0, clock.raw()),
            Self::Tokio(start) => nanos(start.elapsed()),
        }
    }
}

pub(super) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
