//! A real gateway between real clients and backends, on loopback.

mod backends;
mod own_filters;
mod reload;
mod route_files;
mod service_routes;
mod spring_file;
mod streams;
mod support;
