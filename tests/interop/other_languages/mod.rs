//! Programs that link nothing of Muster's: gRPC's own xDS clients, `dig`, nginx and Prometheus.

mod prometheus;

/// These need the part `xds`, which takes minutes to install.
mod full {
    mod dns;
    mod fleet;
    mod xds;
}
