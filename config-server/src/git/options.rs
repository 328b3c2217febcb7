//! Sets what is global to the process, before any server starts: libgit2's limits, its heap, and the private CAs.

#![allow(unsafe_code, reason = "libgit2's options are unsynchronised globals")]

use anyhow::{Context, ensure};
use git2::{ObjectType, opts};
use parking_lot::Mutex;

use super::{
    Remote,
    transport::{HostCheck, trust_authorities},
};
use crate::settings::Settings;

/// Whether a server has started, and so may be using libgit2 on some thread.
static SEALED: Mutex<bool> = Mutex::new(false);

pub(crate) fn seal_options() {
    *SEALED.lock() = true;
}

/// Applies the settings of the whole process: private CAs, and libgit2's limits and cache sizes. A `main` calls it before
/// [`start`](crate::start), and before any other use of `git2`.
///
/// # Errors
///
/// If a CA or `known_hosts` file cannot be read, or a server has already started in this process.
pub fn configure_git(settings: &Settings) -> anyhow::Result<()> {
    const MIB: usize = 1 << 20;
    let sealed = SEALED.lock();
    ensure!(!*sealed, "git must be configured before a configuration server starts");
    let repositories = super::repositories(&settings.own)?;
    // A server of plain folders never starts libgit2.
    if repositories.is_empty() {
        return Ok(());
    }
    for git in &repositories {
        if let Some(file) = &git.ca_file {
            trust_authorities(file)
                .with_context(|| format!("cannot load the CA file {}", file.display()))?;
        }
        // Each fetch reads the host keys again. This shows a mistake at the start.
        if let Some(address) = Remote::parse(git.uri.expose())?.ssh_address() {
            HostCheck::load(&git.ssh, &address)?;
        }
    }
    // SAFETY: no server has started and the lock keeps one from starting, so libgit2 is not in use.
    unsafe {
        // A mounted repository often belongs to another user, and nothing in it is ever run.
        opts::set_verify_owner_validation(false)?;
        // Objects were hashed when they were fetched, and their compression has a checksum that shows later damage.
        opts::strict_hash_verification(false);
        // A folder of thousands of files is one large tree, which every load looks into.
        opts::set_cache_object_limit(ObjectType::Tree, MIB)?;
        opts::set_cache_max_size(4 * MIB as isize)?;
        // A few bytes of a pack can stand for an object of any size, which libgit2 would build in memory.
        let option = libgit2_sys::GIT_OPT_SET_PACK_MAX_OBJECT_SIZE;
        let status = libgit2_sys::git_libgit2_opts(option as _, 256 * MIB);
        ensure!(status == 0, "cannot limit the size of git's objects");
    }
    // Once glibc has freed one large buffer of libgit2's, it would keep later ones for good, in each thread's arena.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use std::ffi::c_int;
        unsafe extern "C" {
            safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        }
        const M_TRIM_THRESHOLD: c_int = -1;
        const M_MMAP_THRESHOLD: c_int = -3;
        mallopt(M_MMAP_THRESHOLD, MIB as c_int);
        // Setting either stops glibc from raising both, and this one's default would shrink the heap at every turn.
        mallopt(M_TRIM_THRESHOLD, 2 * MIB as c_int);
    }
    Ok(())
}

/// Hands the memory that a clone used back to the system. libgit2 allocates from the C library, and glibc would
/// keep it for good.
pub(super) fn release_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        unsafe extern "C" {
            safe fn malloc_trim(keep: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
