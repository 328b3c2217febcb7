//! Key stores that Java's `keytool` wrote.
