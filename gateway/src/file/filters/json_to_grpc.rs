//! The arguments of `JsonToGrpc`, and the method that they name in a file of descriptors.

use std::fs;

use anyhow::{Context, bail, ensure};
use prost::Message;
use prost_reflect::{DescriptorPool, ServiceDescriptor, prost_types::FileDescriptorSet};

use crate::{
    file::{definition::arguments, factories::Arguments},
    filter::json_to_grpc::JsonToGrpc,
};

pub(super) fn read(given: &mut Arguments<'_>) -> anyhow::Result<JsonToGrpc> {
    // Spring Cloud Gateway 5 dropped `protoFile`.
    let order = match given.raw.positional.len() {
        4 => &["protoDescriptor", "protoFile", "service", "method"][..],
        _ => &["protoDescriptor", "service", "method"],
    };
    arguments!(given, *order, {
        proto_descriptor: String,
        proto_file: Option<String>,
        service: String,
        method: String,
    });
    // Spring looks on the classpath for a location with no scheme.
    let scheme = if proto_descriptor.contains(':') { "" } else { "classpath:" };
    let file = given.options.classpath.locate(&[scheme, &proto_descriptor].concat());
    let content = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let pool = pool_of(&content).with_context(|| {
        format!("{} is not from `protoc --include_imports --descriptor_set_out`", file.display())
    })?;

    let is_named = |it: &ServiceDescriptor| [it.name(), it.full_name()].contains(&&*service);
    let found = match &pool.services().filter(is_named).collect::<Vec<_>>()[..] {
        [only] => only.methods().find(|it| it.name() == method),
        [] => bail!("{} has no service `{service}`", file.display()),
        _ => bail!("several services are named `{service}`; write its package too"),
    };
    let found = found.with_context(|| format!("`{service}` has no method `{method}`"))?;
    ensure!(
        !found.is_client_streaming() && !found.is_server_streaming(),
        "`{method}` streams, which one JSON body cannot"
    );
    JsonToGrpc::new(found, proto_file.is_some(), given.options.max_json)
}

fn pool_of(content: &[u8]) -> anyhow::Result<DescriptorPool> {
    // `prost-reflect` panics on any other syntax, editions included.
    for syntax in FileDescriptorSet::decode(content)?.file.into_iter().filter_map(|it| it.syntax) {
        if syntax != "proto2" && syntax != "proto3" {
            bail!("only the syntaxes proto2 and proto3 can be read, and it has {syntax:?}");
        }
    }
    // This pool has Google's well-known types, which a file made without `--include_imports` lacks.
    let mut pool = DescriptorPool::global();
    pool.decode_file_descriptor_set(content)?;
    Ok(pool)
}

#[cfg(test)]
mod tests {
    use prost_reflect::prost_types::FileDescriptorProto;

    use super::*;

    #[test]
    fn a_descriptor_of_an_edition_is_refused() {
        let file = FileDescriptorProto { syntax: Some("editions".into()), ..Default::default() };
        let refusal = pool_of(&FileDescriptorSet { file: vec![file] }.encode_to_vec()).unwrap_err();
        assert!(refusal.to_string().contains("editions"), "{refusal}");
    }
}
