//! A repository's URI, with its credentials set apart.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use muster_sdk::net::Secret;
use percent_encoding::percent_decode_str;
use url::Url;

/// Where a repository is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Remote {
    /// Holds no secret. This is all that libgit2 sees, so its messages hold none either.
    pub(crate) uri: String,
    pub(super) username: Option<String>,
    pub(super) password: Option<Secret>,
}

impl Remote {
    /// Takes a URL, `user@host:path` or a path. Placeholders may stand anywhere after the host.
    pub(crate) fn parse(uri: &str) -> anyhow::Result<Self> {
        let uri = uri.trim();
        ensure!(!uri.is_empty(), "a git repository needs a `uri`");
        let mut remote = Self { uri: uri.to_owned(), username: None, password: None };
        if remote.local_path().is_some() {
            return Ok(remote);
        }
        let (mut host, _) = uri.split_once(':').unwrap_or_default();
        if let Some((scheme, rest)) = uri.split_once("://") {
            // From here on the URI may hold a password, so no message quotes it.
            let url = Url::parse(uri).context("the git URI is malformed")?;
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            host = authority.rsplit('@').next().unwrap_or_default();
            remote.username = Some(decode(url.username())).filter(|name| !name.is_empty());
            remote.password = url.password().map(|password| decode(password).into());
            remote.uri = match (url.scheme(), url.username()) {
                // Over HTTP a lone user name is a token.
                ("http" | "https" | "git", _) | ("ssh", "") => format!("{scheme}://{host}{path}"),
                ("ssh", user) => format!("{scheme}://{user}@{host}{path}"),
                (other, _) => {
                    bail!("the git URI's scheme is {other}; use https, http, ssh, git or file")
                }
            };
        }
        ensure!(!host.contains('{'), "a placeholder cannot stand in the host of a git URI");
        Ok(remote)
    }

    /// The same credentials for the URI that filling in the placeholders gave.
    pub(crate) fn at(&self, uri: &str) -> Self {
        Self { uri: uri.to_owned(), ..self.clone() }
    }

    /// The path, if the repository is on this machine.
    pub(crate) fn local_path(&self) -> Option<PathBuf> {
        if let Some(path) = self.uri.strip_prefix("file:") {
            let path = path.strip_prefix("//localhost/").map_or_else(
                || path.strip_prefix("//").unwrap_or(path).to_owned(),
                |path| format!("/{path}"),
            );
            return Some(decode(&path).into());
        }
        // As in git, a colon before the first slash marks a remote.
        let first_part = self.uri.split('/').next().unwrap_or_default();
        (!first_part.contains(':')).then(|| self.uri.clone().into())
    }

    /// The host as `known_hosts` names it, if the repository is reached over SSH.
    pub(super) fn ssh_host(&self) -> Option<String> {
        if self.uri.contains("://") {
            let url = Url::parse(&self.uri).ok().filter(|url| url.scheme() == "ssh")?;
            let host = url.host_str()?.trim_matches(['[', ']']);
            return Some(match url.port() {
                None | Some(22) => host.to_owned(),
                Some(port) => format!("[{host}]:{port}"),
            });
        }
        let (authority, _) = self.uri.split_once(':').filter(|_| self.local_path().is_none())?;
        authority.rsplit('@').next().map(str::to_owned)
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_leave_the_uri() {
        for (uri, shown) in [
            (
                "https://ci:p%40ss@git.test/a/{application}.git",
                "https://git.test/a/{application}.git",
            ),
            ("https://token@git.test:8443/a", "https://git.test:8443/a"),
            ("ssh://git:p%40ss@git.test/a", "ssh://git@git.test/a"),
            ("git@git.test:a.git", "git@git.test:a.git"),
        ] {
            assert_eq!(Remote::parse(uri).unwrap().uri, shown);
        }
        let remote = Remote::parse("https://ci:p%40ss@git.test/a").unwrap();
        assert_eq!(remote.password.unwrap().expose(), "p@ss");
    }

    #[test]
    fn a_refused_uri_is_not_quoted() {
        for uri in ["https://ci:hunter2/x@git.test/a", "svn://ci:hunter2@git.test/a"] {
            assert!(!format!("{:#}", Remote::parse(uri).unwrap_err()).contains("hunter2"));
        }
    }

    #[test]
    fn a_placeholder_cannot_choose_the_host() {
        for uri in ["ssh://{application}.test/a", "git@{profile}:a", "https://git.test{label}/a"] {
            assert!(Remote::parse(uri).is_err(), "{uri}");
        }
    }

    #[test]
    fn paths_and_hosts_are_told_apart() {
        let parse = |uri| Remote::parse(uri).unwrap();
        for uri in [
            "/srv/my repo",
            "file:/srv/my repo",
            "file:///srv/my%20repo",
            "file://localhost/srv/my repo",
        ] {
            assert_eq!(parse(uri).local_path(), Some("/srv/my repo".into()), "{uri}");
            assert_eq!(parse(uri).ssh_host(), None);
        }
        assert_eq!(parse("git@git.test:a").ssh_host().unwrap(), "git.test");
        assert_eq!(parse("ssh://git@git.test:2222/a").ssh_host().unwrap(), "[git.test]:2222");
        assert_eq!(parse("https://git.test/a").ssh_host(), None);
    }
}
