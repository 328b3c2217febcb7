//! Muster's gRPC contracts and their generated code.
//!
//! The `.proto` files under `muster/` are the reference, and serve to generate clients in other languages.

#![allow(missing_docs, clippy::allow_attributes_without_reason, reason = "the code is generated")]

mod codec;

pub use codec::Codec;

/// The registry's cluster: `muster.cluster.v1`.
pub mod cluster {
    pub use self::generated::v1::*;

    // The generated code looks for the registry's messages at `super::super::registry::v1`.
    mod generated {
        pub(super) mod v1 {
            tonic::include_proto!("muster.cluster.v1");
        }
    }
    mod registry {
        pub(super) use crate::registry as v1;
    }
}

/// Configuration: `muster.config.v1`.
pub mod config {
    tonic::include_proto!("muster.config.v1");
}

/// Events: `muster.events.v1`.
pub mod events {
    tonic::include_proto!("muster.events.v1");
}

/// The service registry: `muster.registry.v1`.
pub mod registry {
    tonic::include_proto!("muster.registry.v1");
}

/// Merged breaker figures: `muster.turbine.v1`.
pub mod turbine {
    tonic::include_proto!("muster.turbine.v1");
}

/// The encoded `FileDescriptorSet` of every contract, for gRPC reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// The metadata key that marks an instance as one of Muster's own servers, whatever name it registers under. Its value is
/// the program's name, such as `muster-config`.
pub const SERVER_MARK: &str = "muster.server";
