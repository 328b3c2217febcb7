//! What a service's `.proto` files say about its methods.

use std::collections::BTreeMap;

use prost::Message;
use prost_types::{FileDescriptorSet, method_options::IdempotencyLevel};

/// Each method, by its path: `/shop.Stock/Get`.
#[derive(Debug)]
pub(super) struct Descriptor(BTreeMap<String, Described>);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Described {
    pub(super) idempotent: bool,
    pub(super) streaming: bool,
}

impl Descriptor {
    /// `None` unless `encoded` is a `FileDescriptorSet` with at least one method.
    pub(super) fn decode(encoded: &[u8]) -> Option<Self> {
        let mut methods = BTreeMap::new();
        for file in FileDescriptorSet::decode(encoded).ok()?.file {
            let dot = if file.package().is_empty() { "" } else { "." };
            for service in &file.service {
                for method in &service.method {
                    let level = method.options.as_ref().map(|it| it.idempotency_level());
                    let described = Described {
                        idempotent: level
                            .is_some_and(|it| it != IdempotencyLevel::IdempotencyUnknown),
                        streaming: method.client_streaming() || method.server_streaming(),
                    };
                    let path =
                        format!("/{}{dot}{}/{}", file.package(), service.name(), method.name());
                    methods.insert(path, described);
                }
            }
        }
        (!methods.is_empty()).then_some(Self(methods))
    }

    pub(super) fn of(&self, path: &str) -> Described {
        self.0.get(path).copied().unwrap_or_default()
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}
