//! Compiles the contracts with `protox`, so that a build needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const CONTRACTS: &[&str] = &[
    "muster/cluster/v1/cluster.proto",
    "muster/cluster/v1/state.proto",
    "muster/config/v1/config.proto",
    "muster/config/v1/environment.proto",
    "muster/events/v1/events.proto",
    "muster/registry/v1/instance.proto",
    "muster/registry/v1/registry.proto",
    "muster/turbine/v1/figures.proto",
    "muster/turbine/v1/turbine.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=muster");
    let descriptors = protox::compile(CONTRACTS, ["."])?;
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("descriptors.bin"), descriptors.encode_to_vec())?;
    // Ordered maps give equal values equal bytes, which lets servers compare and cache what they encode.
    tonic_prost_build::configure()
        .btree_map(".")
        .bytes(".")
        .codec_path("crate::Codec")
        .compile_fds(descriptors)?;
    Ok(())
}
