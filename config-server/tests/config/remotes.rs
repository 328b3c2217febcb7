//! Git hosts that misbehave.
