//! The `muster-config` binary, against real git repositories and folders.

mod bad_input;
mod blame;
mod ciphers;
mod files;
mod grants;
mod insight;
mod labels;
mod last_good;
mod outages;
mod problems;
mod refresh;
mod remotes;
mod saves;
mod secret_source;
mod sources;
mod spring_file;
mod submodules;
mod support;
mod truth;
mod vault;
mod watch;
mod webhooks;
mod wildcards;
