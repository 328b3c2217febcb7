//! How many connections a process can have.

/// The most files that this process may have open, of which each connection takes one.
pub fn open_file_limit() -> usize {
    #[cfg(unix)]
    if let Some(limit) = rustix::process::getrlimit(rustix::process::Resource::Nofile).current {
        return limit.try_into().unwrap_or(usize::MAX);
    }
    usize::MAX
}
