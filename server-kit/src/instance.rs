//! Calling an instance that the registry lists.
