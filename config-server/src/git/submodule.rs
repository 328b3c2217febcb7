//! Where a submodule is, by `.gitmodules`, and which credentials go there.

use anyhow::{Context, ensure};

use super::{CommitId, Handle, Remote};
use crate::{
    settings::{GitSettings, SshSettings},
    tree::TreeError,
};

pub(super) const GITMODULES: &str = ".gitmodules";

/// What a commit's tree needs in order to enter its submodules.
pub(crate) trait Submodules {
    /// The repository that the commit is in, or `None` if its submodules are not read.
    fn superproject(&self) -> Option<&Remote>;

    /// A handle on `remote` that has `commit`. It may wait for a fetch. If the commit is missing, it refuses.
    fn open(&self, remote: &Remote, commit: CommitId) -> Result<Handle, TreeError>;
}

/// The URL of the submodule at `path`.
pub(super) fn url_of(gitmodules: &str, path: &str) -> Option<String> {
    let mut sections: Vec<[Option<String>; 2]> = Vec::new();
    for line in gitmodules.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if line.starts_with('[') {
            sections.push([None, None]);
        } else if let (Some((key, text)), Some([path, url])) =
            (line.split_once('='), sections.last_mut())
        {
            match &*key.trim().to_lowercase() {
                "path" => *path = Some(value(text)),
                "url" => *url = Some(value(text)),
                _ => {}
            }
        }
    }
    let is_at_path =
        |at: &Option<String>| at.as_ref().is_some_and(|at| at.trim_end_matches('/') == path);
    sections.into_iter().rev().find_map(|[at, url]| url.filter(|_| is_at_path(&at)))
}

/// A value of git's settings files, without its quotes, escapes and comment.
fn value(text: &str) -> String {
    let (mut value, mut is_quoted, mut characters) = (String::new(), false, text.chars());
    while let Some(character) = characters.next() {
        match character {
            '"' => is_quoted = !is_quoted,
            '\\' => value.extend(characters.next()),
            '#' | ';' if !is_quoted => break,
            other => value.push(other),
        }
    }
    value.trim().to_owned()
}

impl Remote {
    /// The repository that `url` names in this one's `.gitmodules`.
    pub(super) fn submodule(&self, url: &str) -> anyhow::Result<Self> {
        if !url.starts_with("./") && !url.starts_with("../") {
            let remote = Self::parse(url)?;
            // Otherwise whoever may push could have any repository on the server's disk served.
            let is_allowed = remote.local_path().is_none() || self.local_path().is_some();
            ensure!(is_allowed, "a remote repository's submodule cannot be on this machine");
            return remote.endpoint().map(|_| remote);
        }
        let start = match self.uri.split_once("://") {
            Some((_, rest)) => self.uri.len() - rest.len() + rest.find('/').unwrap_or(rest.len()),
            None if self.local_path().is_some() => 0,
            None => {
                self.uri.find("]:").map(|at| at + 1).or(self.uri.find(':')).map_or(0, |at| at + 1)
            }
        };
        let (host, path) = self.uri.split_at(start);
        let root = if path.starts_with('/') || host.contains("://") { "/" } else { "" };
        let mut parts = Vec::new();
        for part in path.split('/').chain(url.split('/')) {
            match part {
                "" | "." => {}
                ".." => _ = parts.pop().context("its URL leads above the host's root")?,
                part => parts.push(part),
            }
        }
        Ok(self.at(&format!("{host}{root}{}", parts.join("/"))))
    }

    fn has_host_of(&self, other: &Self) -> bool {
        let address = |remote: &Self| remote.endpoint().ok()?.address();
        address(self).is_some_and(|own| Some(own) == address(other))
    }
}

impl GitSettings {
    /// The settings for a submodule of `superproject`, which has these. Credentials, and leave to skip a check of the
    /// host, count only for the host and port that they were given for.
    pub(crate) fn for_submodule(&self, superproject: &Remote, submodule: &Remote) -> Self {
        let others = self.submodule_hosts.iter();
        let others = others.filter_map(|it| Some((it, Remote::parse(it.uri.expose()).ok()?)));
        let mut given = others.chain([(self, superproject.clone())]);
        let known_hosts_file = self.ssh.known_hosts_file.clone();
        let mut settings = Self {
            timeout: self.timeout,
            proxy: self.proxy.clone(),
            ssh: SshSettings {
                known_hosts_file: known_hosts_file.clone(),
                ..SshSettings::default()
            },
            ..Self::default()
        };
        if let Some((given, remote)) = given.find(|(_, remote)| remote.has_host_of(submodule)) {
            settings.username = given.username.clone().or(remote.username);
            settings.password = given.password.clone().or(remote.password);
            settings.skip_tls_verification = given.skip_tls_verification;
            settings.ssh = given.ssh.clone();
            settings.ssh.known_hosts_file = settings.ssh.known_hosts_file.or(known_hosts_file);
        }
        settings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_is_read_as_people_save_it() {
        let file = "\u{feff}[submodule \"a\"]\r\n\tpath = a\r\n\turl = ../a.git\r\n\r\n# path = b\r\n\
                    [submodule \"b\"]\r\nURL=\"../b#1\" ; moved\r\nPath = my b/\r\n";
        assert_eq!(url_of(file, "a").as_deref(), Some("../a.git"));
        assert_eq!(url_of(file, "my b").as_deref(), Some("../b#1"));
        assert_eq!(url_of(file, "b"), None);
    }

    #[test]
    fn a_relative_url_stays_on_its_host() {
        let join = |base, url| Remote::parse(base).unwrap().submodule(url).map(|it| it.uri).ok();
        for (base, url, expected) in [
            ("https://git.test/org/a.git/", "../b.git", Some("https://git.test/org/b.git")),
            ("https://git.test", "./@evil.test/b", Some("https://git.test/@evil.test/b")),
            ("git@git.test:org/a", "../../team/b", Some("git@git.test:team/b")),
            ("[git@git.test:2222]:/srv/a", "../b", Some("[git@git.test:2222]:/srv/b")),
            ("file:///srv/a", "../b", Some("file:///srv/b")),
            ("/srv/a", "/srv/b", Some("/srv/b")),
            ("https://git.test/a", "../../evil.test/b", None),
            ("https://git.test/a", "/srv/b", None),
            ("https://git.test/a", "file:///srv/b", None),
        ] {
            assert_eq!(join(base, url).as_deref(), expected, "{base} and {url}");
        }
    }

    #[test]
    fn credentials_go_only_to_their_own_host() {
        let other =
            GitSettings { uri: "https://bob:b@other.test".into(), ..GitSettings::default() };
        let settings = GitSettings { submodule_hosts: vec![other], ..GitSettings::default() };
        let superproject = Remote::parse("https://ann:a@git.test/a").unwrap();
        for (url, password) in [
            ("https://GIT.test:443/b", Some("a")),
            ("https://other.test/b", Some("b")),
            ("http://git.test/b", None),
            ("http://git.test:443/b", None),
            ("https://git.test:8443/b", None),
            ("https://git.test.evil.test/b", None),
            ("git@git.test:b", None),
        ] {
            let given = settings.for_submodule(&superproject, &Remote::parse(url).unwrap());
            assert_eq!(given.password.as_ref().map(|it| it.expose()), password, "{url}");
        }
    }
}
