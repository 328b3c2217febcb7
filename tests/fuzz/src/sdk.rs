//! What the SDK reads from Eureka, and from an application's descriptors.

#[path = "../../../client-sdk/src/call/descriptor.rs"]
mod descriptor;

use muster_proto::eureka::{Applications, Format, InstanceInfo, Writer};
use prost::Message;
use prost_reflect::DescriptorPool;
use prost_types::FileDescriptorSet;

use self::descriptor::Descriptor;

pub(crate) fn eureka_list(json: &[u8]) {
    let Ok(list) = Applications::read(json) else { return };
    for listed in list.instances.iter().filter_map(|it| InstanceInfo::read_listed(it.get()).ok()) {
        let mut writer = Writer::new(Format::Json);
        writer.instance_document(&listed);
        let document: serde_json::Value = serde_json::from_str(&writer.finish()).unwrap();
        let written = document["instance"].to_string();
        let again = InstanceInfo::read_listed(&written).unwrap();
        assert_eq!(
            (&again.id, &again.host, &again.metadata),
            (&listed.id, &listed.host, &listed.metadata)
        );
        assert_eq!((again.port, again.secure_port), (listed.port, listed.secure_port));
        assert_eq!(again.weight(), listed.weight());
    }
}

/// The gateway's `JsonToGrpc` reads the same bytes with a pool, and the two must agree.
pub(crate) fn descriptors(bytes: &[u8]) {
    let own = Descriptor::decode(bytes);
    // The gateway refuses any other syntax before it makes a pool.
    let files = FileDescriptorSet::decode(bytes).unwrap_or_default().file;
    if files.iter().any(|it| !matches!(it.syntax.as_deref(), None | Some("proto2" | "proto3"))) {
        return;
    }
    let (Some(own), Ok(pool)) = (own, DescriptorPool::decode(bytes)) else { return };
    for method in pool.services().flat_map(|it| Vec::from_iter(it.methods())) {
        let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
        assert!(own.paths().any(|it| it == path), "{path}");
        let (described, options) = (own.of(&path), &method.method_descriptor_proto().options);
        assert_eq!(
            described.streaming,
            method.is_client_streaming() || method.is_server_streaming()
        );
        assert!(!described.idempotent || options.is_some());
    }
}
