//! Muster's gRPC contracts, their generated code, and the small types and rules that both ends must agree on.
//!
//! The `.proto` files under `muster/` are the reference, and serve to generate clients in other languages.

#![allow(missing_docs, clippy::allow_attributes_without_reason, reason = "the code is generated")]

mod codec;
pub mod config;
pub mod eureka;
pub mod events;
pub mod histogram;
pub mod hystrix;
pub mod intervals;
pub mod journal;
pub mod rollout;
mod service_name;

pub use codec::Codec;
pub use service_name::ServiceName;

/// Who a caller is: `muster.access.v1`.
pub mod access {
    include!("../generated/muster.access.v1.rs");
}

/// The registry's cluster: `muster.cluster.v1`.
pub mod cluster {
    pub use self::generated::v1::*;

    // The generated code looks for other packages' messages at paths such as `super::super::registry::v1`.
    mod generated {
        pub(super) mod v1 {
            include!("../generated/muster.cluster.v1.rs");
        }
    }
    mod journal {
        pub(super) use crate::journal as v1;
    }
    mod registry {
        pub(super) use crate::registry as v1;
    }
}

/// The service registry: `muster.registry.v1`.
pub mod registry {
    include!("../generated/muster.registry.v1.rs");
}

/// Merged breaker figures: `muster.turbine.v1`.
pub mod turbine {
    include!("../generated/muster.turbine.v1.rs");

    impl Counts {
        /// The calls that count against the callee.
        pub fn errors(&self) -> u64 {
            self.failure + self.timeout + self.rejected
        }

        /// The calls that count at all: successes and errors.
        pub fn calls(&self) -> u64 {
            self.success + self.errors()
        }

        /// The calls and the failures as a caller feels them: those that an open breaker refused are among both.
        pub fn total(&self) -> Total {
            let refused = self.short_circuited;
            Total { calls: self.calls() + refused, failures: self.errors() + refused }
        }
    }

    impl Total {
        /// Zero without calls.
        pub fn error_percent(&self) -> f64 {
            self.failures as f64 * 100.0 / self.calls.max(1) as f64
        }
    }

    impl std::ops::AddAssign for Total {
        fn add_assign(&mut self, other: Self) {
            self.calls += other.calls;
            self.failures += other.failures;
        }
    }

    impl States {
        /// The breakers in any state. It is 0 for calls that go through no breaker.
        pub fn total(&self) -> u32 {
            self.closed + self.open + self.half_open + self.forced_open + self.forced_closed
        }
    }
}

/// The encoded `FileDescriptorSet` of every contract, for gRPC reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!("../generated/descriptors.bin");

/// The metadata key that marks an instance as one of Muster's own servers, whatever name it registers under. Its value is
/// the program's name, such as `muster-config`.
pub const SERVER_MARK: &str = "muster.server";
