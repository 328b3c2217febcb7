//! What the targets in `tests/fuzz/` call. It is no part of the crate's API.

use super::{Remote, submodule::url_of};

/// Finds the submodule at `shared` for remote repositories of each kind. Panics if that leads onto this machine, or if
/// a relative URL takes the repository's credentials to another host.
pub fn gitmodules(text: &str) {
    let Some(url) = url_of(text, "shared") else { return };
    let address = |remote: &Remote| remote.endpoint().ok().map(|endpoint| endpoint.address());
    for uri in [
        "https://ann:secret@localhost/team/config.git",
        "git@localhost:team/config.git",
        "ssh://[::1]:2222/config",
    ] {
        let superproject = Remote::parse(uri).expect("it is valid");
        let Ok(submodule) = superproject.submodule(&url) else { continue };
        assert!(submodule.local_path().is_none(), "{url} from {uri}");
        if url.starts_with("./") || url.starts_with("../") {
            let is_at_home =
                address(&submodule).is_none_or(|it| Some(it) == address(&superproject));
            assert!(is_at_home, "{url} from {uri} leads to {}", submodule.uri);
        }
    }
}
