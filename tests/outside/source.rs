//! A source that the config server does not have.
