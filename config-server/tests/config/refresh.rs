//! Refreshing Spring applications.
