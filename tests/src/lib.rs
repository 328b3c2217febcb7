//! End-to-end tests of real Muster processes.
