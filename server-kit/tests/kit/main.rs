//! A small server on the kit, driven over real sockets.

mod access;
mod accounts;
mod lifecycle;
mod limits;
mod sample;
mod tls;
