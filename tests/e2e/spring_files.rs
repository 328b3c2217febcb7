//! Servers that start from a Spring server's file.
