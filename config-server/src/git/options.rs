//! What libgit2 keeps for the whole process: its settings and its heap.

#![allow(unsafe_code, reason = "libgit2's options are unsynchronised globals")]

use std::{
    env,
    ffi::CString,
    fs::{self, DirBuilder},
    os::unix::{ffi::OsStrExt, fs::DirBuilderExt},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use git2::{ObjectType, opts};
use muster_server_kit::default_data_root;
use parking_lot::Mutex;

use super::Remote;
use crate::settings::{GitSettings, Settings};

/// Whether a server has started, and so may be using libgit2 on some thread.
static SEALED: Mutex<bool> = Mutex::new(false);

pub(crate) fn seal_options() {
    *SEALED.lock() = true;
}

/// Applies what libgit2 can only set for the whole process: timeouts, private CAs, known SSH hosts and
/// cache sizes. A `main` calls it before [`start`](crate::start), and before any other use of `git2`.
///
/// # Errors
///
/// If a CA or `known_hosts` file cannot be read, or a server has already started in this process.
pub fn configure_git(settings: &Settings) -> anyhow::Result<()> {
    const MIB: usize = 1 << 20;
    let sealed = SEALED.lock();
    ensure!(!*sealed, "git must be configured before a configuration server starts");
    let repositories = settings.own.repositories()?;
    // A server of plain folders never starts libgit2, which would load OpenSSL and every CA.
    let Some(timeout) = repositories.iter().map(|git| git.timeout).max() else { return Ok(()) };
    let timeout = i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX);
    // SAFETY: no server has started and the lock keeps one from starting, so libgit2 is not in use.
    unsafe {
        opts::set_server_connect_timeout_in_milliseconds(timeout)?;
        opts::set_server_timeout_in_milliseconds(timeout)?;
        // A mounted repository often belongs to another user, and nothing in it is ever run.
        opts::set_verify_owner_validation(false)?;
        // Objects were hashed when they were fetched, and their compression has a checksum that shows later damage.
        opts::strict_hash_verification(false);
        // A folder of thousands of files is one large tree, which every load looks into.
        opts::set_cache_object_limit(ObjectType::Tree, MIB)?;
        opts::set_cache_max_size(4 * MIB as isize)?;
        for file in repositories.iter().filter_map(|git| git.ca_file.as_ref()) {
            opts::set_ssl_cert_file(file.as_path())
                .with_context(|| format!("cannot load the CA file {}", file.display()))?;
        }
    }
    if let Some(known_hosts) = known_hosts(&repositories)? {
        let home = write_home(
            settings.server.data_dir.clone().map_or_else(default_data_root, Ok)?,
            &known_hosts,
        )?;
        // SAFETY: as above. The option takes one C string, which libgit2 copies.
        let status = unsafe {
            libgit2_sys::git_libgit2_opts(libgit2_sys::GIT_OPT_SET_HOMEDIR as _, home.as_ptr())
        };
        ensure!(status == 0, "cannot point libgit2 at the known SSH hosts");
    }
    Ok(())
}

/// The host keys that the settings name, if they name any.
///
/// libgit2 reads only `~/.ssh/known_hosts`, and that also decides which of its keys a host is asked
/// for. So a pinned key works only from such a file, and libgit2 is given a home that has one.
fn known_hosts(repositories: &[GitSettings]) -> anyhow::Result<Option<String>> {
    let mut lines = Vec::new();
    let mut needs_own = false;
    for git in repositories {
        let Some(host) = Remote::parse(git.uri.expose())?.ssh_host() else { continue };
        if let Some(key) = git.ssh.pinned_key() {
            let kind = key_kind(key).context("ssh.host_key is not an SSH public key")?;
            lines.push(format!("{host} {kind} {key}"));
        } else if let Some(file) = &git.ssh.known_hosts_file {
            let text = fs::read_to_string(file);
            lines.push(text.with_context(|| format!("cannot read {}", file.display()))?);
        } else {
            needs_own = true;
        }
    }
    if lines.is_empty() {
        return Ok(None);
    }
    if needs_own {
        let own = env::home_dir().unwrap_or_default().join(".ssh/known_hosts");
        lines.extend(fs::read_to_string(own));
    }
    Ok(Some(lines.iter().flat_map(|text| text.lines()).flat_map(|line| [line, "\n"]).collect()))
}

/// The algorithm's name, which is the first field of an SSH key.
fn key_kind(key: &str) -> Option<String> {
    let key = BASE64_STANDARD.decode(key).ok()?;
    let (length, rest) = key.split_first_chunk()?;
    String::from_utf8(rest.get(..u32::from_be_bytes(*length) as usize)?.to_vec()).ok()
}

fn write_home(data_dir: PathBuf, known_hosts: &str) -> anyhow::Result<CString> {
    // Named after its content, since servers with other settings may share the data folder.
    let home = data_dir.join("ssh").join(super::clone::short_hash(known_hosts));
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(home.join(".ssh"))
        .and_then(|()| fs::write(home.join(".ssh/known_hosts"), known_hosts))
        .with_context(|| format!("cannot write to {}", home.display()))?;
    Ok(CString::new(home.as_os_str().as_bytes())?)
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
