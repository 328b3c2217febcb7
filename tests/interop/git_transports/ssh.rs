//! OpenSSH's server, with each type of user key and host key.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Result, ensure};
use muster_harness::{GitRepo, Process, eventually, free_port};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{assert_follows, assert_refuses, assert_shown, follows, repository, run, start};

const KEY_TYPES: [&str; 3] = ["ed25519", "ecdsa", "rsa"];

/// An `sshd` on loopback that has a host key of each type, and lets the current user in with a key of each type.
struct Sshd {
    process: Process,
    keys: TempDir,
    port: u16,
    repo: GitRepo,
}

impl Sshd {
    /// Each option is a line of `sshd_config`. `{keys}` stands for the folder of the keys.
    async fn start(options: &[&str]) -> Result<Self> {
        let (keys, port) = (TempDir::new()?, free_port()?);
        let at = |name: &str| keys.path().join(name);
        let mut authorized = generate(&at("locked"), "rsa", &["-m", "PEM", "-N", "hunter2"])?;
        authorized += &generate(&at("short"), "rsa", &["-N", "", "-b", "1024"])?;
        generate(&at("stranger"), "ed25519", &["-N", ""])?;
        let mut sshd = Command::new("/usr/sbin/sshd");
        sshd.args(["-D", "-e", "-f", "/dev/null"]);
        for kind in KEY_TYPES {
            authorized += &generate(&at(&format!("user-{kind}")), kind, &["-N", ""])?;
            generate(&at(&format!("host-{kind}")), kind, &["-N", ""])?;
            sshd.arg("-h").arg(at(&format!("host-{kind}")));
        }
        fs::write(at("authorized"), authorized)?;
        generate(&at("ca"), "ed25519", &["-N", ""])?;
        run(keys.path(), "ssh-keygen -s ca -I good -h -n 127.0.0.1 host-ed25519.pub")?;
        run(keys.path(), "ssh-keygen -s ca -I other -h -n 127.0.0.2 host-ecdsa.pub")?;
        run(keys.path(), "ssh-keygen -s ca -I expired -h -V -2d:-1d -n 127.0.0.1 host-rsa.pub")?;
        for option in options {
            sshd.args(["-o", &option.replace("{keys}", &keys.path().to_string_lossy())]);
        }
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
        Ok(Self { process, keys, port, repo: repository()? })
    }

    fn git(&self, ssh: Value) -> Result<Value> {
        let user = String::from_utf8(Command::new("id").arg("-un").output()?.stdout)?;
        let uri =
            format!("ssh://{}@127.0.0.1:{}{}", user.trim(), self.port, self.repo.path().display());
        Ok(json!({ "uri": uri, "ssh": ssh }))
    }

    /// Whether OpenSSH's own client accepts this server, by the given `known_hosts` file.
    fn is_known_to_ssh(&self, known_hosts: &Path) -> bool {
        let options = "-F none -o BatchMode=yes -o UpdateHostKeys=no -o GlobalKnownHostsFile=none";
        let (file, port) = (known_hosts.display(), self.port);
        let target = format!("-o UserKnownHostsFile={file} -i user-ed25519 -p {port} 127.0.0.1");
        run(self.keys.path(), &format!("ssh {options} {target} true")).is_ok()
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
    if kind == "rsa" {
        keygen.args(["-b", "2048"]);
    }
    keygen.args(["-q", "-t", kind]).args(options).arg("-f").arg(file);
    ensure!(keygen.status()?.success(), "ssh-keygen failed");
    Ok(fs::read_to_string(file.with_extension("pub"))?)
}

#[tokio::test]
async fn ssh_works_with_each_type_of_key() -> Result<()> {
    let (sshd, home) = (Sshd::start(&[]).await?, TempDir::new()?);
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
    let (sshd, home) = (Sshd::start(&[]).await?, TempDir::new()?);
    let (key, known_hosts) = (sshd.key("user-ed25519"), home.path().join("hosts"));
    sshd.write_known_hosts(&known_hosts, "stranger")?;
    for (ssh, cause) in [
        (json!({ "private_key_file": key }), "host key"),
        (json!({ "private_key_file": key, "known_hosts_file": known_hosts }), "host key"),
        (json!({ "private_key_file": key, "host_key": sshd.public_key("stranger")? }), "host key"),
        (
            json!({ "private_key_file": sshd.key("stranger"), "skip_host_key_check": true }),
            "authentication failed",
        ),
    ] {
        assert_refuses(home.path(), sshd.git(ssh)?, cause).await?;
    }
    Ok(())
}

#[tokio::test]
async fn ssh_reads_keys_in_every_format() -> Result<()> {
    let (sshd, home) = (Sshd::start(&[]).await?, TempDir::new()?);
    let keys = sshd.keys.path();
    run(keys, "ssh-keygen -p -m PEM -N '' -f user-rsa")?;
    run(keys, "ssh-keygen -p -m PEM -N '' -f user-ecdsa")?;
    run(keys, "ssh-keygen -p -a 1 -N hunter2 -f user-ed25519")?;
    let git = |key: &str| {
        sshd.git(
            json!({ "private_key": key, "passphrase": "hunter2", "skip_host_key_check": true }),
        )
    };
    for name in ["user-rsa", "user-ecdsa", "user-ed25519", "short"] {
        let saved =
            format!("\u{feff}{}", fs::read_to_string(sshd.key(name))?.replace('\n', " \r\n"));
        assert_follows(home.path(), &sshd.repo, git(&saved)?).await?;
    }
    for conversion in [
        "rsa -in user-rsa -traditional -des3",
        "rsa -in user-rsa -traditional -aes256",
        "ec -in user-ecdsa -aes128",
        "ec -in user-ecdsa -aes192",
        "pkcs8 -in user-ecdsa -topk8 -nocrypt",
        "pkcs8 -in user-ecdsa -topk8",
        "pkcs8 -in user-ecdsa -topk8 -v2 des3 -v2prf hmacWithSHA1",
    ] {
        run(keys, &format!("openssl {conversion} -passout pass:hunter2 -out converted"))?;
        let key = fs::read_to_string(sshd.key("converted"))?;
        assert_follows(home.path(), &sshd.repo, git(&key)?).await?;
    }
    let wrong = json!({ "private_key_file": sshd.key("locked"), "passphrase": "hunter22" });
    assert_refuses(home.path(), sshd.git(wrong)?, "passphrase is wrong").await
}

#[tokio::test]
async fn ssh_uses_the_agent() -> Result<()> {
    let (sshd, home) = (Sshd::start(&[]).await?, TempDir::new()?);
    let socket = home.path().join("agent").display().to_string();
    let mut agent = Command::new("ssh-agent");
    agent.args(["-D", "-a", &socket]);
    let _agent = Process::spawn("ssh-agent", agent)?;
    let add = format!("env SSH_AUTH_SOCK={socket} ssh-add stranger user-rsa");
    eventually("the agent to take the keys", async || run(sshd.keys.path(), &add)).await?;
    let git = sshd.git(json!({ "skip_host_key_check": true }))?;
    follows(&start(home.path(), &git, &[("SSH_AUTH_SOCK", &socket)]).await?, &sshd.repo).await
}

#[tokio::test]
async fn ssh_works_with_hosts_that_have_few_algorithms() -> Result<()> {
    let home = TempDir::new()?;
    for options in [
        &["KexAlgorithms=ecdh-sha2-nistp256", "Ciphers=aes256-gcm@openssh.com"][..],
        &["KexAlgorithms=diffie-hellman-group-exchange-sha256", "Ciphers=aes128-ctr"],
        &["HostKeyAlgorithms=ssh-rsa", "MACs=hmac-sha2-256", "Ciphers=aes256-ctr"],
    ] {
        let sshd = Sshd::start(options).await?;
        let ssh =
            json!({ "private_key_file": sshd.key("user-ed25519"), "skip_host_key_check": true });
        assert_follows(home.path(), &sshd.repo, sshd.git(ssh)?).await?;
    }
    Ok(())
}

#[tokio::test]
async fn known_hosts_means_what_it_means_to_openssh() -> Result<()> {
    let certificates =
        KEY_TYPES.map(|kind| format!("HostCertificate={{keys}}/host-{kind}-cert.pub"));
    let [good, for_another_host, expired] = certificates.each_ref().map(String::as_str);
    let home = TempDir::new()?;
    let file = home.path().join("hosts");
    let mut differences = Vec::new();
    for (options, cases) in [
        (
            &[][..],
            &[
                ("HOST KEY\n@revoked HOST KEY", false),
                ("@revoked * KEY\nHOST KEY", false),
                ("HOST KEY\n@revoked HOST stranger", true),
                ("[127.0.?.*]:* KEY", true),
                ("*,!HOST,!127.0.0.1 KEY", false),
                ("nonsense\nHOST ssh-rsa !!\n@what HOST stranger\n\nHOST KEY", true),
                ("HOST stranger\nHOST KEY", true),
                ("HOST host-rsa", true),
                ("127.0.0.1 KEY", true),
                ("127.0.0.1 KEY\nHOST stranger", false),
                ("[127.0.0.1]:1 KEY", false),
                ("@cert-authority * ca", false),
            ][..],
        ),
        (
            &[good],
            &[
                ("@cert-authority * ca", true),
                ("@cert-authority * stranger", false),
                ("@cert-authority * stranger\nHOST KEY", true),
                ("@cert-authority 127.0.0.2 ca", false),
                ("@cert-authority * ca\n@revoked * ca", false),
                ("@cert-authority * ca\n@revoked * KEY", false),
                ("HOST ca", false),
            ],
        ),
        (&[for_another_host], &[("@cert-authority * ca", false)]),
        (&[expired], &[("@cert-authority * ca", false)]),
    ] {
        let sshd = Sshd::start(options).await?;
        let ssh = json!({ "private_key_file": sshd.key("user-ed25519"), "known_hosts_file": file });
        for &(lines, expected) in cases {
            let mut text = String::new();
            for line in lines.replace("KEY", "host-ed25519").lines() {
                let (start, name) = line.rsplit_once(' ').unwrap_or(("", line));
                let key = sshd.public_key(name).unwrap_or_else(|_| format!("{name}\n"));
                text += &format!(
                    "{} {key}",
                    start.replace("HOST", &format!("[127.0.0.1]:{}", sshd.port))
                );
            }
            fs::write(&file, text)?;
            assert_eq!(sshd.is_known_to_ssh(&file), expected, "OpenSSH, with {lines:?}");
            let server = start(home.path(), &sshd.git(ssh.clone())?, &[]).await?;
            let body = server.get("/shop/default").send().await?.text().await?;
            if !body.contains(if expected { "propertySources" } else { "host key" }) {
                differences.push((lines, body));
            }
        }
    }
    assert_eq!(differences, []);
    Ok(())
}

#[tokio::test]
async fn entries_may_pin_different_types_of_key_for_one_host() -> Result<()> {
    let (sshd, home) = (Sshd::start(&[]).await?, TempDir::new()?);
    let key = sshd.key("user-ed25519");
    let pinned = |kind: &str| {
        let host_key = sshd.public_key(&format!("host-{kind}"))?;
        sshd.git(json!({ "private_key_file": key, "host_key": host_key }))
    };
    let mut git = pinned("ed25519")?;
    git["repos"] = json!([pinned("rsa")?, sshd.git(json!({ "private_key_file": key }))?]);
    git["repos"][0]["patterns"] = json!(["rsa"]);
    git["repos"][1]["patterns"] = json!(["inherits"]);
    let server = start(home.path(), &git, &[]).await?;
    for application in ["shop", "rsa", "inherits"] {
        server.get_text(&format!("/{application}/default")).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_profile_without_a_repository_gives_way_on_any_host() -> Result<()> {
    let (sshd, home) = (Sshd::start(&["ForceCommand=sh {keys}/host"]).await?, TempDir::new()?);
    let script = r#"case "$SSH_ORIGINAL_COMMAND" in
        *gitea*) echo "Gitea: Cannot find repository: config/gitea" >&2; exit 1;;
        *azure*) echo "remote: TF401019: The Git repository does not exist" >&2; exit 1;;
        *broken*) echo "Gitea: Internal Server Error" >&2; exit 1;;
        *) eval "$SSH_ORIGINAL_COMMAND";;
    esac"#;
    fs::write(sshd.key("host"), script)?;
    symlink(".git", sshd.repo.path().join("it's-eu"))?;
    let ssh = json!({ "private_key_file": sshd.key("user-ed25519"), "skip_host_key_check": true });
    let mut git = sshd.git(ssh)?;
    let uri = format!("{}/it's-{{profile}}", git["uri"].as_str().unwrap_or_default());
    git["repos"] = json!([{ "patterns": ["*"], "uri": uri }]);
    let server = start(home.path(), &git, &[]).await?;
    assert!(server.get_text("/shop/eu,plain,gitea,azure").await?.contains("it's-eu"));

    // An outage would be tried again within this time.
    let logins = || sshd.process.log().matches("Accepted publickey").count();
    let before = logins();
    tokio::time::sleep(Duration::from_secs(7)).await;
    assert_eq!(logins(), before);
    assert_eq!(server.get("/shop/eu,broken").send().await?.status(), 503);
    Ok(())
}

#[tokio::test]
async fn the_dashboard_shows_an_ssh_remote_and_its_outage() -> Result<()> {
    let (sshd, home) = (Sshd::start(&[]).await?, TempDir::new()?);
    let key = fs::read_to_string(sshd.key("locked"))?;
    let host_key = sshd.public_key("host-ed25519")?;
    let git =
        sshd.git(json!({ "private_key": key, "passphrase": "hunter2", "host_key": host_key }))?;
    // A session that is open outlives the listener, so the repository is what goes away.
    let lose = || fs::remove_file(sshd.repo.path().join(".git/HEAD")).expect("it has a head");
    assert_shown(home.path(), &sshd.repo, git, lose).await
}
