//! A real gateway between real clients and backends, on loopback.

mod access_rules;
mod backends;
mod checking;
mod egress;
mod json_to_grpc;
mod login;
mod own_filters;
mod provider;
mod proxies;
mod reload;
mod route_files;
mod separators;
mod spring_file;
mod streams;
mod support;
mod tokens;
