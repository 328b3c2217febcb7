//! The `muster` command, run as a user runs it.

mod up;
