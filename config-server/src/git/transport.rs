//! Credentials, host checks and the proxy for one remote.

use std::{env, path::PathBuf, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use git2::{
    CertificateCheckStatus, Cred, CredentialType, Direction, Error, FetchOptions, ProxyOptions,
    RemoteCallbacks, RemoteConnection, cert::Cert,
};
use url::Url;

use super::Remote;
use crate::settings::GitSettings;

#[derive(Debug)]
pub(super) struct Transport {
    pub(super) remote: Remote,
    pub(super) settings: Arc<GitSettings>,
}

/// One way to log in. libgit2 asks again after each refusal.
enum Login {
    Password,
    KeyText(String),
    KeyFile(PathBuf),
    Agent,
}

impl Transport {
    pub(super) fn connect<'repo, 'remote>(
        &self,
        remote: &'remote mut git2::Remote<'repo>,
    ) -> Result<RemoteConnection<'repo, 'remote, '_>, Error> {
        remote.connect_auth(Direction::Fetch, Some(self.callbacks()), Some(self.proxy()?))
    }

    pub(super) fn fetch_options(&self) -> Result<FetchOptions<'_>, Error> {
        let mut options = FetchOptions::new();
        options.remote_callbacks(self.callbacks()).proxy_options(self.proxy()?);
        Ok(options)
    }

    fn proxy(&self) -> Result<ProxyOptions<'_>, Error> {
        let mut options = ProxyOptions::new();
        match &self.settings.proxy {
            Some(url) => options.url(url.expose())?,
            None => options.auto(),
        };
        Ok(options)
    }

    fn callbacks(&self) -> RemoteCallbacks<'_> {
        let mut logins = None;
        let mut callbacks = RemoteCallbacks::new();
        callbacks.certificate_check(|certificate, host| self.check_host(certificate, host));
        callbacks.credentials(move |url, user, accepted| {
            let user = user.or(self.username()).unwrap_or("git");
            if accepted.contains(CredentialType::USERNAME) {
                return Cred::username(user);
            }
            if !self.is_own_host(url) {
                return Err(Error::from_str(
                    "redirected to another host, which asks for credentials",
                ));
            }
            match logins.get_or_insert_with(|| self.logins(accepted).into_iter()).next() {
                Some(login) => self.credential(login, user),
                None => Err(Error::from_str(
                    "authentication failed: the credentials are wrong or missing",
                )),
            }
        });
        callbacks
    }

    fn username(&self) -> Option<&str> {
        self.settings.username.as_deref().or(self.remote.username.as_deref())
    }

    fn password(&self) -> Option<&str> {
        self.settings.password.as_ref().or(self.remote.password.as_ref()).map(|text| text.expose())
    }

    fn is_own_host(&self, asking: &str) -> bool {
        let host = |url| Url::parse(url).ok().and_then(|url| url.host_str().map(str::to_owned));
        self.remote.ssh_host().is_some() || host(asking) == host(&self.remote.uri)
    }

    fn logins(&self, accepted: CredentialType) -> Vec<Login> {
        let mut logins = Vec::new();
        if accepted.contains(CredentialType::SSH_KEY) {
            let ssh = &self.settings.ssh;
            logins
                .extend(ssh.private_key.iter().map(|key| Login::KeyText(key.expose().to_owned())));
            logins.extend(ssh.private_key_file.clone().map(Login::KeyFile));
            if logins.is_empty() {
                logins.extend(env::var_os("SSH_AUTH_SOCK").map(|_| Login::Agent));
                let folder = env::home_dir().unwrap_or_default().join(".ssh");
                let files = ["id_ed25519", "id_ecdsa", "id_rsa"].map(|name| folder.join(name));
                logins.extend(files.into_iter().filter(|file| file.exists()).map(Login::KeyFile));
            }
        }
        if accepted.contains(CredentialType::USER_PASS_PLAINTEXT)
            && self.password().or(self.username()).is_some()
        {
            logins.push(Login::Password);
        }
        logins
    }

    fn credential(&self, login: Login, user: &str) -> Result<Cred, Error> {
        let passphrase = self.settings.ssh.passphrase.as_ref().map(|text| text.expose());
        match login {
            Login::Password => Cred::userpass_plaintext(user, self.password().unwrap_or_default()),
            Login::KeyText(key) => Cred::ssh_key_from_memory(user, None, &key, passphrase),
            Login::KeyFile(path) => Cred::ssh_key(user, None, &path, passphrase),
            Login::Agent => Cred::ssh_key_from_agent(user),
        }
    }

    /// Leaves the verdict to libgit2's own checks, unless the settings pin a key or waive the check.
    fn check_host(
        &self,
        certificate: &Cert<'_>,
        host: &str,
    ) -> Result<CertificateCheckStatus, Error> {
        let ssh = &self.settings.ssh;
        let waived = match certificate.as_hostkey() {
            None => self.settings.skip_tls_verification,
            Some(shown) => match ssh.pinned_key() {
                Some(pinned)
                    if shown.hostkey().is_some_and(|key| BASE64_STANDARD.encode(key) == pinned) =>
                {
                    true
                }
                Some(_) => {
                    return Err(Error::from_str(&format!("{host}'s key is not ssh.host_key")));
                }
                None => ssh.skip_host_key_check,
            },
        };
        Ok(if waived {
            CertificateCheckStatus::CertificateOk
        } else {
            CertificateCheckStatus::CertificatePassthrough
        })
    }
}
