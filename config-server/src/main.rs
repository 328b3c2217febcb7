//! The `muster-config` binary.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    muster_server_kit::run_main(async |settings| {
        muster_config::configure_git(&settings)?;
        muster_config::start(settings).await
    })
}
