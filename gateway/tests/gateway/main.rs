//! A real gateway between real clients and backends, on loopback.

mod own_filters;
mod reload;
mod route_files;
mod spring_file;
mod streams;
mod support;
