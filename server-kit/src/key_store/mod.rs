//! Private keys and certificates from Java's key stores.
