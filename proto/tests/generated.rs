//! Keeps the generated code true to the `.proto` files.
//!
//! The code is checked in, because generating it would add some thirty crates to every application's build.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn files_in(folder: impl Into<PathBuf>) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder.into())? {
        let path = entry?.path();
        files.extend(if path.is_dir() { files_in(path)? } else { vec![path] });
    }
    files.sort();
    Ok(files)
}

#[test]
fn the_generated_code_is_current() -> Result<(), Box<dyn Error>> {
    let (descriptors, fresh) = (protox::compile(files_in("muster")?, ["."])?, tempfile::tempdir()?);
    fs::write(fresh.path().join("descriptors.bin"), descriptors.encode_to_vec())?;
    // Ordered maps give equal values equal bytes, which lets servers compare and cache what they encode.
    tonic_prost_build::configure()
        .btree_map(".")
        .bytes(".")
        .codec_path("crate::Codec")
        .out_dir(&fresh)
        .compile_fds(descriptors)?;
    for file in files_in(fresh.path())? {
        let kept = PathBuf::from("generated").join(file.strip_prefix(&fresh)?);
        if env::var_os("MUSTER_UPDATE_PROTO").is_some() {
            fs::copy(&file, &kept)?;
        }
        assert!(
            fs::read(&kept).ok() == Some(fs::read(&file)?),
            "{} is out of date: run `MUSTER_UPDATE_PROTO=1 cargo test -p muster-proto`",
            kept.display()
        );
    }
    Ok(())
}
