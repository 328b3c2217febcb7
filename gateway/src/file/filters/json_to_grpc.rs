//! The arguments of `JsonToGrpc`, and the method that they name in a file of descriptors.

use std::fs;

use anyhow::{Context, bail, ensure};
use prost_reflect::{DescriptorPool, ServiceDescriptor};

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
    // This pool has Google's well-known types, which a file made without `--include_imports` lacks.
    let mut pool = DescriptorPool::global();
    pool.decode_file_descriptor_set(&*content).with_context(|| {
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
