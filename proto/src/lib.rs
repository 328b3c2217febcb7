//! Muster's gRPC contracts and their generated code.
