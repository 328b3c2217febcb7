//! The clients that a [`Muster`](super::Muster) starts.
