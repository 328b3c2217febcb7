//! Clients and backends that are slow, hung or unusual.
