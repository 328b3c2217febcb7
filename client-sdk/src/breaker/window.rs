//! A rolling window, which lets a breaker judge by recent calls without keeping each of them.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

/// One `T` for each step of the window, oldest first, with the time at which the step began.
pub(super) struct Window<T> {
    steps: VecDeque<(Instant, T)>,
    max_steps: u32,
    /// When the step began that was last dropped.
    dropped: Option<Instant>,
}

impl<T: Default> Window<T> {
    pub(super) fn new(max_steps: u32) -> Self {
        Self { steps: VecDeque::new(), max_steps, dropped: None }
    }

    /// The step to record in. The window's `length` is passed each time, because configuration can change it.
    pub(super) fn current(&mut self, now: Instant, length: Duration) -> &mut T {
        if self.steps.back().is_none_or(|(began, _)| now - *began >= length / self.max_steps) {
            if self.steps.len() == self.max_steps as usize {
                self.dropped = self.steps.pop_front().map(|(began, _)| began);
            }
            // Only the first step allocates.
            self.steps.reserve_exact(self.max_steps as usize - self.steps.len());
            self.steps.push_back((now, T::default()));
        }
        &mut self.steps.back_mut().expect("there is a step").1
    }

    /// The steps that began within the last `length`.
    pub(super) fn recent(&self, now: Instant, length: Duration) -> impl Iterator<Item = &T> {
        self.steps.iter().filter(move |(began, _)| now - *began < length).map(|(_, step)| step)
    }

    /// The time of which [`recent`](Self::recent) has every call. A step leaves whole, so that is up to a step short of
    /// `length`.
    pub(super) fn covered(&self, now: Instant, length: Duration) -> Duration {
        let ages = self.dropped.iter().chain(self.steps.iter().map(|(began, _)| began));
        let newest_left_out = ages.map(|began| now - *began).rfind(|age| *age >= length);
        newest_left_out.map_or(length, |age| length.min(age - length / self.max_steps))
    }

    pub(super) fn steps_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.steps.iter_mut().map(|(_, step)| step)
    }
}
