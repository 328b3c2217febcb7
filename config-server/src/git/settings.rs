//! Turns git settings as written into those that each repository uses, with inherited values and decrypted credentials.

use muster_net::Address;

use super::Remote;
use crate::{
    cipher::Cipher,
    settings::{ConfigSettings, GitSettings, SshSettings},
};

/// Every git repository, those in `repos` included.
pub(crate) fn repositories(settings: &ConfigSettings) -> anyhow::Result<Vec<GitSettings>> {
    let sources = settings.all_sources()?;
    Ok(sources.iter().flat_map(|source| &source.git).flat_map(GitSettings::with_repos).collect())
}

impl GitSettings {
    pub(crate) fn decrypt_credentials(&mut self, cipher: &Cipher) -> anyhow::Result<()> {
        let secrets = [&mut self.password, &mut self.ssh.passphrase, &mut self.ssh.private_key];
        secrets.into_iter().try_for_each(|secret| cipher.decrypt_setting(secret))?;
        let mut entries = self.repos.iter_mut().chain(&mut self.submodule_hosts);
        entries.try_for_each(|entry| entry.decrypt_credentials(cipher))
    }

    /// Each entry of `repos` with what it inherits, and then this repository.
    pub(crate) fn with_repos(&self) -> impl Iterator<Item = Self> {
        let entries = self.repos.iter().cloned().map(|mut entry| {
            if entry.username.is_none() && entry.password.is_none() {
                (entry.username, entry.password) = (self.username.clone(), self.password.clone());
            }
            if entry.ssh == SshSettings::default() {
                entry.ssh = self.ssh.clone();
            } else if entry.ssh.host_key.is_none()
                && entry.ssh.known_hosts_file.is_none()
                && entry.ssh_address() == self.ssh_address()
            {
                // An entry often has a key of its own for the same host.
                entry.ssh.host_key = self.ssh.host_key.clone();
                entry.ssh.known_hosts_file = self.ssh.known_hosts_file.clone();
            }
            entry.refresh_rate = entry.refresh_rate.or(self.refresh_rate);
            entry.proxy = entry.proxy.or_else(|| self.proxy.clone());
            entry.skip_tls_verification |= self.skip_tls_verification;
            entry.prefer_main |= self.prefer_main;
            if entry.timeout == Self::default().timeout {
                entry.timeout = self.timeout;
            }
            entry
        });
        entries.chain([Self { repos: Vec::new(), ..self.clone() }])
    }

    fn ssh_address(&self) -> Option<Address> {
        Remote::parse(self.uri.expose()).ok()?.ssh_address()
    }
}
