//! The chain of causes behind an error.

use std::{error::Error, fmt, io, iter};

/// An error, or one of its causes.
pub type Cause = dyn Error + 'static;

/// An error, then its cause, and so on.
pub fn causes(error: &Cause) -> impl Iterator<Item = &Cause> {
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        // Its `source` skips the error that it wraps.
        Some(io) => io.get_ref().map(|inner| inner as &Cause),
        None => error.source(),
    })
}

/// Prints an error and its causes on one line.
#[derive(Debug)]
pub struct WithCauses<'a>(pub &'a Cause);

impl fmt::Display for WithCauses<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        // An `io::Error` prints as the error that it wraps, so `source` is right to skip that one.
        iter::successors(self.0.source(), |&cause| cause.source())
            .try_for_each(|cause| write!(f, ": {cause}"))
    }
}
