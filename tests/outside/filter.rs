//! A filter that the gateway does not have.
