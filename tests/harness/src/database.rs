//! Debian's PostgreSQL and MariaDB. `tests/interop/install databases` installs them.

use std::{
    fs::{self, Permissions},
    io::Write,
    net::{Ipv4Addr, SocketAddr},
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{Ca, Process, Signal, eventually, free_port};

/// Neither server runs as root.
const NOBODY: u32 = 65534;

/// A database server's program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// PostgreSQL.
    Postgres,
    /// MariaDB.
    MariaDb,
}

/// A server with the database `config`, in which the user `config` may read Spring's table, `PROPERTIES`.
#[derive(Debug)]
pub struct Database {
    /// Its process.
    pub process: Process,
    /// Where it listens.
    pub addr: SocketAddr,
    engine: Engine,
    dir: TempDir,
}

impl Database {
    /// The password of the user `config`.
    pub const PASSWORD: &str = "hunter2";

    /// Starts it. With an authority it offers TLS, and trusts that authority's clients.
    pub async fn start(engine: Engine, ca: Option<&Ca>) -> Result<Self> {
        let (dir, port) = (TempDir::new()?, free_port()?);
        let mut files = Vec::new();
        if let Some(ca) = ca {
            let identity = ca.issue("localhost", &["localhost"])?;
            files.extend([
                ("ca", ca.cert_pem()),
                ("cert", identity.cert_pem),
                ("key", identity.key_pem),
            ]);
        }
        let owner = rustix::process::geteuid().is_root().then_some(NOBODY);
        chown(&dir, owner, owner)?;
        for (name, content) in &files {
            let path = dir.path().join(name);
            fs::write(&path, content)?;
            fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            chown(path, owner, owner)?;
        }
        let at = dir.path().display();
        let command = |program: &Path, args: &str| {
            let mut command = Command::new(program);
            command.current_dir(&dir).args(args.split_whitespace());
            owner.into_iter().for_each(|id| _ = command.uid(id).gid(id));
            command
        };
        let (mut init, mut server) = match engine {
            Engine::Postgres => {
                let tls = ca.map(|_| format!("--ssl=on --ssl_ca_file={at}/ca --ssl_cert_file={at}/cert --ssl_key_file={at}/key"));
                (
                    command(
                        &postgres("initdb")?,
                        "data --no-sync --username=root --auth-local=trust --auth-host=scram-sha-256 --encoding=UTF8 --no-locale",
                    ),
                    command(
                        &postgres("postgres")?,
                        &format!(
                            "-D data -F -h 127.0.0.1 -p {port} -k {at} {}",
                            tls.unwrap_or_default()
                        ),
                    ),
                )
            }
            Engine::MariaDb => {
                let common = format!(
                    "--no-defaults --datadir={at}/data --tmpdir={at} --innodb-log-file-size=4M --skip-name-resolve"
                );
                let tls =
                    ca.map(|_| format!("--ssl-ca={at}/ca --ssl-cert={at}/cert --ssl-key={at}/key"));
                (
                    command(
                        "mariadb-install-db".as_ref(),
                        &format!(
                            "{common} --auth-root-authentication-method=normal --skip-test-db"
                        ),
                    ),
                    command(
                        "/usr/sbin/mariadbd".as_ref(),
                        &format!(
                            "{common} --bind-address=127.0.0.1 --port={port} --socket={at}/socket --character-set-server=utf8mb4 {}",
                            tls.unwrap_or_default()
                        ),
                    ),
                )
            }
        };
        server.env("HOME", dir.path());
        init.env("HOME", dir.path());
        let output = tokio::process::Command::from(init).output().await;
        let output = output
            .with_context(|| format!("no {engine:?}: run `tests/interop/install databases`"))?;
        ensure!(output.status.success(), "cannot set {engine:?} up: {output:?}");
        let process = Process::spawn(format!("{engine:?} on port {port}"), server)?;
        let database = Self { process, addr: (Ipv4Addr::LOCALHOST, port).into(), engine, dir };
        let first = if engine == Engine::Postgres { "postgres" } else { "mysql" };
        eventually("the database to start", async || database.run(first, "CREATE DATABASE config"))
            .await?;
        let login = if engine == Engine::Postgres { "PASSWORD" } else { "IDENTIFIED BY" };
        database.execute(&format!(
            r#"CREATE TABLE PROPERTIES (APPLICATION varchar(100), PROFILE varchar(100), LABEL varchar(100), "KEY" varchar(200), "VALUE" text);
               CREATE USER config {login} '{}'; GRANT SELECT ON PROPERTIES TO config"#,
            Self::PASSWORD
        ))?;
        Ok(database)
    }

    /// Its JDBC URL, for a connection through `addr`.
    pub fn url_at(&self, addr: SocketAddr) -> String {
        let driver = if self.engine == Engine::Postgres { "postgresql" } else { "mariadb" };
        format!("jdbc:{driver}://{addr}/config")
    }

    /// Its JDBC URL.
    pub fn url(&self) -> String {
        self.url_at(self.addr)
    }

    /// Runs statements as the administrator, and returns what they print. Double quotes go around names.
    pub fn execute(&self, statements: &str) -> Result<String> {
        self.run("config", statements)
    }

    /// Adds rows of application, profile, label, key and value. An empty profile is null.
    pub fn insert(&self, rows: &[[&str; 5]]) -> Result<()> {
        let values = rows.iter().map(|row| {
            let [application, profile, label, key, value] =
                row.map(|it| format!("'{}'", it.replace('\'', "''")));
            format!("({application}, NULLIF({profile}, ''), {label}, {key}, {value})")
        });
        self.execute(&format!("INSERT INTO PROPERTIES VALUES {}", Vec::from_iter(values).join(",")))
            .map(drop)
    }

    /// The engine's own client, which reads statements from its input.
    pub fn client(&self, database: &str) -> Result<Command> {
        let (at, port) = (self.dir.path().display(), self.addr.port());
        let mut client;
        if self.engine == Engine::Postgres {
            client = Command::new(postgres("psql")?);
            client.args(format!("-XqAt -v ON_ERROR_STOP=1 -U root -h {at} -p {port}").split(' '));
            client.env("PGCLIENTENCODING", "UTF8");
        } else {
            client = Command::new("mariadb");
            client.args(
                format!(
                    "--no-defaults -BNn -uroot --default-character-set=utf8mb4 --socket={at}/socket"
                )
                .split(' '),
            );
            client.arg("--init-command=SET sql_mode='ANSI_QUOTES,NO_BACKSLASH_ESCAPES'");
        }
        client.arg(database).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(client)
    }

    fn run(&self, database: &str, statements: &str) -> Result<String> {
        let mut client = self.client(database)?.spawn()?;
        // A client that has already failed says why below.
        _ = client.stdin.take().context("no input")?.write_all(statements.as_bytes());
        let output = client.wait_with_output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }
}

/// A PostgreSQL that is killed leaves its shared memory behind.
impl Drop for Database {
    fn drop(&mut self) {
        if self.engine == Engine::Postgres && self.process.signal(Signal::QUIT).is_ok() {
            for _ in 0..500 {
                if !matches!(self.process.status(), Ok(None)) {
                    break;
                }
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

fn postgres(program: &str) -> Result<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folders = versions.map(|version| version.path().join("bin"));
    let folder = folders.filter(|folder| folder.join("postgres").exists()).max();
    Ok(folder.context("no PostgreSQL: run `tests/interop/install databases`")?.join(program))
}
