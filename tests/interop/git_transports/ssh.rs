//! OpenSSH's server, with each type of user key and host key.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use muster_harness::{GitRepo, Process, free_port};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{assert_follows, assert_refuses, repository};

const KEY_TYPES: [&str; 3] = ["ed25519", "ecdsa", "rsa"];

/// An `sshd` on loopback that has a host key of each type, and lets the current user in with a key of each type.
struct Sshd {
    _process: Process,
    keys: TempDir,
    port: u16,
    repo: GitRepo,
}

impl Sshd {
    async fn start() -> Result<Self> {
        let (keys, port) = (TempDir::new()?, free_port()?);
        let at = |name: &str| keys.path().join(name);
        let mut authorized = generate(&at("locked"), "rsa", &["-m", "PEM", "-N", "hunter2"])?;
        generate(&at("stranger"), "ed25519", &["-N", ""])?;
        let mut sshd = Command::new("/usr/sbin/sshd");
        sshd.args(["-D", "-e", "-f", "/dev/null"]);
        for kind in KEY_TYPES {
            authorized += &generate(&at(&format!("user-{kind}")), kind, &["-N", ""])?;
            generate(&at(&format!("host-{kind}")), kind, &["-N", ""])?;
            sshd.arg("-h").arg(at(&format!("host-{kind}")));
        }
        fs::write(at("authorized"), authorized)?;
        for option in [
            &format!("ListenAddress=127.0.0.1:{port}"),
            &format!("AuthorizedKeysFile={}", at("authorized").display()),
            "PasswordAuthentication=no",
            "KbdInteractiveAuthentication=no",
            "PidFile=none",
            "StrictModes=no",
        ] {
            sshd.args(["-o", option]);
        }
        // Run by root it insists on this folder; run by anyone else it needs none.
        let _ = fs::create_dir_all("/run/sshd");
        let process = Process::spawn("sshd", sshd)?;
        process.logged("Server listening").await?;
        Ok(Self { _process: process, keys, port, repo: repository()? })
    }

    fn git(&self, ssh: Value) -> Result<Value> {
        let user = String::from_utf8(Command::new("id").arg("-un").output()?.stdout)?;
        let uri =
            format!("ssh://{}@127.0.0.1:{}{}", user.trim(), self.port, self.repo.path().display());
        Ok(json!({ "uri": uri, "ssh": ssh }))
    }

    fn key(&self, name: &str) -> PathBuf {
        self.keys.path().join(name)
    }

    fn public_key(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(self.key(name).with_extension("pub"))?)
    }

    /// Writes a `known_hosts` file that has `key` for this server, under a hashed name.
    fn write_known_hosts(&self, file: &Path, key: &str) -> Result<()> {
        fs::write(file, format!("[127.0.0.1]:{} {}", self.port, self.public_key(key)?))?;
        ensure!(Command::new("ssh-keygen").args(["-H", "-f"]).arg(file).output()?.status.success());
        Ok(())
    }
}

/// Makes a key pair, and returns the public half.
fn generate(file: &Path, kind: &str, options: &[&str]) -> Result<String> {
    let mut keygen = Command::new("ssh-keygen");
    keygen.args(["-q", "-t", kind]).args(options).arg("-f").arg(file);
    if kind == "rsa" {
        keygen.args(["-b", "2048"]);
    }
    ensure!(keygen.status()?.success(), "ssh-keygen failed");
    Ok(fs::read_to_string(file.with_extension("pub"))?)
}

#[tokio::test]
async fn ssh_works_with_each_type_of_key() -> Result<()> {
    let (sshd, home) = (Sshd::start().await?, TempDir::new()?);
    let known_hosts = home.path().join("hosts");
    for kind in KEY_TYPES {
        let (user_key, host_key) = (sshd.key(&format!("user-{kind}")), format!("host-{kind}"));
        sshd.write_known_hosts(&known_hosts, &host_key)?;
        for ssh in [
            json!({ "private_key": fs::read_to_string(&user_key)?, "host_key": sshd.public_key(&host_key)? }),
            json!({ "private_key_file": user_key, "known_hosts_file": known_hosts }),
        ] {
            assert_follows(home.path(), &sshd.repo, sshd.git(ssh)?).await?;
        }
    }
    let locked = json!({ "private_key": fs::read_to_string(sshd.key("locked"))?, "passphrase": "hunter2", "skip_host_key_check": true });
    assert_follows(home.path(), &sshd.repo, sshd.git(locked)?).await?;

    // With no settings, the user's own key and known hosts are used.
    let own = home.path().join(".ssh");
    fs::create_dir(&own)?;
    fs::copy(sshd.key("stranger"), own.join("id_ed25519"))?;
    fs::copy(sshd.key("user-rsa"), own.join("id_rsa"))?;
    sshd.write_known_hosts(&own.join("known_hosts"), "host-ed25519")?;
    assert_follows(home.path(), &sshd.repo, sshd.git(json!({}))?).await
}

#[tokio::test]
async fn ssh_refuses_a_host_that_it_does_not_know() -> Result<()> {
    let (sshd, home) = (Sshd::start().await?, TempDir::new()?);
    let (key, known_hosts) = (sshd.key("user-ed25519"), home.path().join("hosts"));
    sshd.write_known_hosts(&known_hosts, "stranger")?;
    for (ssh, cause) in [
        (json!({ "private_key_file": key }), "hostkey"),
        (json!({ "private_key_file": key, "known_hosts_file": known_hosts }), "hostkey"),
        (json!({ "private_key_file": key, "host_key": sshd.public_key("stranger")? }), "hostkey"),
        (
            json!({ "private_key_file": sshd.key("stranger"), "skip_host_key_check": true }),
            "authentication failed",
        ),
    ] {
        assert_refuses(home.path(), sshd.git(ssh)?, cause).await?;
    }
    Ok(())
}
