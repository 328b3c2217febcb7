//! Real processes, repositories, certificates and faulty links for tests and benchmarks.
