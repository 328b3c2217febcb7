//! Whether an SSH host is the one that was meant, by OpenSSH's rules for `known_hosts`.

use std::{env, fs};

use anyhow::{Context, ensure};
use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use muster_net::Address;
use russh::keys::{
    Algorithm, Certificate, HashAlg, PublicKey, PublicKeyOrCertificate,
    ssh_key::{certificate::CertType, public::KeyData},
};
use wildmatch::WildMatch;

use crate::settings::SshSettings;

/// What is known of one host's keys.
#[derive(Debug, Default)]
pub(in crate::git) struct HostCheck {
    host: String,
    /// Where the keys came from, for messages. `None` if any key is accepted.
    source: Option<String>,
    keys: Vec<KeyData>,
    authorities: Vec<KeyData>,
    revoked: Vec<KeyData>,
}

impl HostCheck {
    /// Reads the keys that the settings lead to. Blocks.
    pub(in crate::git) fn load(ssh: &SshSettings, address: &Address) -> anyhow::Result<Self> {
        if let Some(key) = ssh.pinned_key() {
            let key = parse_key(key).context("ssh.host_key is not an SSH public key")?;
            return Ok(Self { keys: vec![key], ..Self::parse("", "ssh.host_key", address) });
        }
        if ssh.skip_host_key_check {
            return Ok(Self::default());
        }
        let (text, source) = match &ssh.known_hosts_file {
            Some(file) => {
                let text = fs::read(file);
                (text.with_context(|| format!("cannot read {}", file.display()))?, file.clone())
            }
            None => {
                let own = env::home_dir().unwrap_or_default().join(".ssh/known_hosts");
                let files = [fs::read(&own), fs::read("/etc/ssh/ssh_known_hosts")];
                (files.map(Result::unwrap_or_default).join(&b'\n'), own)
            }
        };
        Ok(Self::parse(&String::from_utf8_lossy(&text), &source.to_string_lossy(), address))
    }

    fn parse(text: &str, source: &str, address: &Address) -> Self {
        let host = address.host().to_lowercase();
        let mut check = Self { host: host.clone(), source: Some(source.into()), ..Self::default() };
        if address.port() != 22 {
            check.add_lines(text, &format!("[{host}]:{}", address.port()));
        }
        // Lines without a port also count for a port that has no key of its own.
        if check.keys.is_empty() {
            check.add_lines(text, &host);
        }
        check
    }

    /// Takes the lines about `name`. One that cannot be read is passed over.
    fn add_lines(&mut self, text: &str, name: &str) {
        for line in text.lines() {
            let mut fields = line.trim_start_matches('\u{feff}').split_whitespace().peekable();
            let list = match fields.next_if(|field| field.starts_with(['@', '#'])) {
                None => &mut self.keys,
                Some("@cert-authority") => &mut self.authorities,
                Some("@revoked") => &mut self.revoked,
                Some(_) => continue,
            };
            if fields.next().is_some_and(|hosts| names(hosts, name)) {
                list.extend(fields.nth(1).and_then(parse_key));
            }
        }
    }

    /// Whether a key of this type is known. A host has several, and must be asked for one that can be checked.
    pub(super) fn knows(&self, algorithm: &Algorithm) -> bool {
        let mut known = self.keys.iter().map(KeyData::algorithm);
        known.any(|known| known == *algorithm || (known.is_rsa() && algorithm.clone().is_rsa()))
    }

    pub(super) fn takes_certificates(&self) -> bool {
        !self.authorities.is_empty()
    }

    pub(super) fn verify(&self, shown: &PublicKeyOrCertificate) -> anyhow::Result<()> {
        let Some(source) = &self.source else { return Ok(()) };
        let (key, certificate) = match shown {
            PublicKeyOrCertificate::PublicKey { key, .. } => (key.key_data(), None),
            PublicKeyOrCertificate::Certificate(signed) => (signed.public_key(), Some(signed)),
        };
        let (host, fingerprint) = (&self.host, key.fingerprint(HashAlg::Sha256));
        let signer = certificate.map(Certificate::signature_key);
        ensure!(
            !self.revoked.iter().any(|revoked| revoked == key || Some(revoked) == signer),
            "the host key of {host}, {fingerprint}, is revoked in {source}"
        );
        ensure!(
            self.keys.contains(key) || certificate.is_some_and(|signed| self.accepts(signed)),
            "the host key of {host}, {fingerprint}, does not match {source}"
        );
        Ok(())
    }

    fn accepts(&self, certificate: &Certificate) -> bool {
        let authorities = self.authorities.iter().map(|key| key.fingerprint(HashAlg::Sha256));
        let hosts = certificate.valid_principals();
        certificate.validate(&authorities.collect::<Vec<_>>()).is_ok()
            && certificate.cert_type() == CertType::Host
            && certificate.critical_options().is_empty()
            && (hosts.is_empty()
                || hosts.iter().any(|host| WildMatch::new(host).matches(&self.host)))
    }
}

fn parse_key(base64: &str) -> Option<KeyData> {
    Some(PublicKey::from_bytes(&BASE64_STANDARD.decode(base64).ok()?).ok()?.key_data().clone())
}

/// Whether a line's first field stands for `name`. It is one hashed name, or patterns, of which any with `!` excludes.
fn names(hosts: &str, name: &str) -> bool {
    if let Some((salt, hash)) = hosts.strip_prefix("|1|").and_then(|rest| rest.split_once('|')) {
        let [salt, hash] =
            [salt, hash].map(|text| BASE64_STANDARD.decode(text).unwrap_or_default());
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt);
        return hmac::verify(&key, name.as_bytes(), &hash).is_ok();
    }
    let matches = |pattern: &str| WildMatch::new(&pattern.to_lowercase()).matches(name);
    hosts.split(',').any(matches)
        && !hosts.split(',').filter_map(|pattern| pattern.strip_prefix('!')).any(matches)
}

#[cfg(test)]
mod tests {
    use russh::keys::ssh_key::private::Ed25519Keypair;

    use super::*;

    fn key(seed: u8) -> PublicKey {
        Ed25519Keypair::from_seed(&[seed; 32]).public.into()
    }

    #[test]
    fn a_key_is_accepted_where_openssh_accepts_it() {
        let shown = PublicKeyOrCertificate::PublicKey { key: key(1), hash_alg: None };
        for (text, port, expected) in [
            ("git.test KEY", 22, true),
            ("\u{feff}a.test,GIT.test\tKEY a comment\r\n", 22, true),
            (
                "nonsense\n@what git.test OTHER\ngit.test ssh-rsa !!\n|1|x|y KEY\n*.te?t KEY",
                22,
                true,
            ),
            ("git.test OTHER\ngit.test KEY", 22, true),
            ("# git.test KEY\n#git.test,git.test KEY", 22, false),
            ("*.test,!git.* KEY", 22, false),
            ("git.test KEY\n@revoked * KEY", 22, false),
            ("git.test KEY\n@revoked other.test KEY", 22, true),
            ("@cert-authority git.test KEY", 22, false),
            ("[git.test]:2222 KEY", 2222, true),
            ("[git.test]:2222 KEY", 22, false),
            ("git.test KEY", 2222, true),
            ("git.test KEY\n[git.test]:2222 OTHER", 2222, false),
        ] {
            let lines = text
                .replace("KEY", &key(1).to_openssh().unwrap())
                .replace("OTHER", &key(2).to_openssh().unwrap());
            let check = HostCheck::parse(&lines, "a file", &Address::new("git.test", port, false));
            assert_eq!(check.verify(&shown).is_ok(), expected, "{text}");
        }
    }
}
