//! Runs all Muster servers in one process.
