//! Parses a repository's URI and removes its credentials, so that the URI can be shown in messages and logs.

use std::{net::Ipv6Addr, path::PathBuf};

use anyhow::{Context, bail, ensure};
use muster_net::{Address, Secret};
use percent_encoding::percent_decode_str;
use url::Url;

/// Where a repository is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Remote {
    /// Holds no secret. Messages quote it, and its hash names the clone's folder.
    pub(crate) uri: String,
    pub(super) username: Option<String>,
    pub(super) password: Option<Secret>,
}

/// What a URI leads to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Endpoint {
    Local(PathBuf),
    Http(Url),
    Ssh { user: Option<String>, address: Address, path: String },
    Git { address: Address, path: String },
}

impl Endpoint {
    pub(super) fn address(&self) -> Option<Address> {
        match self {
            Self::Local(_) => None,
            Self::Http(url) => Some(address_of(url)),
            Self::Ssh { address, .. } | Self::Git { address, .. } => Some(address.clone()),
        }
    }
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

    /// The host and port, if the repository is reached over SSH.
    pub(crate) fn ssh_address(&self) -> Option<Address> {
        self.endpoint().ok().filter(|endpoint| matches!(endpoint, Endpoint::Ssh { .. }))?.address()
    }

    pub(super) fn endpoint(&self) -> anyhow::Result<Endpoint> {
        if let Some(path) = self.local_path() {
            return Ok(Endpoint::Local(path));
        }
        let (url, path) = match self.uri.split_once("://") {
            Some((_, rest)) => {
                let path = decode(&rest[rest.find('/').unwrap_or(rest.len())..]);
                (Url::parse(&self.uri), path)
            }
            None => {
                let (authority, path) = split_scp(&self.uri).context("the git URI is malformed")?;
                (Url::parse(&format!("ssh://{authority}")), path.to_owned())
            }
        };
        let url = url.ok().filter(Url::has_host).context("the git URI has no valid host")?;
        // `/~ann/config` is in Ann's home folder.
        let path = path.strip_prefix('/').filter(|path| path.starts_with('~')).unwrap_or(&path);
        ensure!(!path.starts_with('-'), "the git URI's path would be taken for an option");
        let (address, path) = (address_of(&url), path.to_owned());
        Ok(match url.scheme() {
            "ssh" => {
                let user = Some(decode(url.username())).filter(|user| !user.is_empty());
                Endpoint::Ssh { user, address, path }
            }
            "git" => Endpoint::Git { address, path },
            _ => Endpoint::Http(url),
        })
    }
}

/// Splits `user@host:path`. Brackets go around an IPv6 address, or around a host with its port.
fn split_scp(uri: &str) -> Option<(String, &str)> {
    let (start, rest) = uri.split_once(':')?;
    let Some((user, _)) = start.split_once('[') else { return Some((start.to_owned(), rest)) };
    let (inside, path) = uri[user.len() + 1..].split_once("]:")?;
    let is_ipv6 = inside.parse::<Ipv6Addr>().is_ok();
    Some((if is_ipv6 { format!("{user}[{inside}]") } else { [user, inside].concat() }, path))
}

pub(super) fn address_of(url: &Url) -> Address {
    let default = if url.scheme() == "ssh" { 22 } else { 9418 };
    let port = url.port_or_known_default().unwrap_or(default);
    Address::new(url.host_str().unwrap_or_default(), port, url.scheme() == "https")
}

pub(super) fn decode(text: &str) -> String {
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
            assert_eq!(parse(uri).ssh_address(), None);
        }
        assert_eq!(parse("https://git.test/a").ssh_address(), None);
    }

    #[test]
    fn each_form_of_an_ssh_uri_gives_its_user_host_and_path() {
        for (uri, user, host, port, path) in [
            ("git@git.test:a/b.git", Some("git"), "git.test", 22, "a/b.git"),
            ("git.test:/srv/a%20[1]", None, "git.test", 22, "/srv/a%20[1]"),
            ("git@[::1]:a", Some("git"), "::1", 22, "a"),
            ("[git@git.test:2222]:a", Some("git"), "git.test", 2222, "a"),
            ("ann@corp.test@git.test:a", Some("ann@corp.test"), "git.test", 22, "a"),
            ("ssh://git@git.test:2222/my%20a", Some("git"), "git.test", 2222, "/my a"),
            ("ssh://git.test/~ann/a", None, "git.test", 22, "~ann/a"),
        ] {
            let (user, address) = (user.map(Into::into), Address::new(host, port, false));
            let expected = Endpoint::Ssh { user, address, path: path.into() };
            assert_eq!(Remote::parse(uri).unwrap().endpoint().unwrap(), expected);
        }
        assert!(Remote::parse("git.test:--help").unwrap().endpoint().is_err());
    }
}
