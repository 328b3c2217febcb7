//! A child process that serves HTTP on a port of its own.

use std::{
    env,
    ffi::OsStr,
    fs,
    net::{Ipv4Addr, SocketAddr},
    ops::{Deref, DerefMut},
    path::Path,
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Process, binary, eventually_within, free_port, http, json_of, text_of};

/// Several JVMs that start together on two busy cores need minutes.
const START_LIMIT: Duration = Duration::from_secs(240);

/// How to start a [`Server`].
///
/// In arguments and variables, `{port}` stands for the server's port and `{dir}` for its private
/// folder, which is also its working directory.
#[derive(Debug)]
#[must_use]
pub struct Launch {
    name: String,
    program: Command,
    args: Vec<String>,
    variables: Vec<(String, String)>,
    port: Option<u16>,
    ready_path: String,
    https: Option<Client>,
}

impl Launch {
    /// Any program. It inherits none of the caller's `MUSTER_*` variables.
    pub fn program(name: impl Into<String>, program: impl AsRef<OsStr>) -> Self {
        let mut program = Command::new(program);
        for (key, _) in env::vars_os() {
            if key.as_encoded_bytes().starts_with(b"MUSTER_") {
                program.env_remove(key);
            }
        }
        Self {
            name: name.into(),
            program,
            args: Vec::new(),
            variables: Vec::new(),
            port: None,
            ready_path: "/actuator/health/readiness".into(),
            https: None,
        }
    }

    /// One of Muster's servers, such as `muster-registry`, with `--listen` and `--data-dir` given.
    pub fn muster(name: &str) -> Result<Self> {
        let launch = Self::program(name, binary(name)?);
        Ok(launch.args(["--listen", "127.0.0.1:{port}", "--data-dir", "{dir}"]))
    }

    /// Adds an argument.
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().to_string_lossy().into_owned());
        self
    }

    /// Adds arguments.
    pub fn args(self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// Sets an environment variable.
    pub fn env(mut self, key: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((key.into(), value.as_ref().to_string_lossy().into_owned()));
        self
    }

    /// Uses a port from [`free_port`] that had to be known beforehand, as a peer's has.
    pub fn port(mut self, port: u16) -> Self {
        self.port = Some(port);
        self
    }

    /// The path that answers 2xx once it is ready. The default is `/actuator/health/readiness`.
    pub fn ready_path(mut self, path: &str) -> Self {
        self.ready_path = path.into();
        self
    }

    /// Says that the server speaks TLS, and gives the client to reach it with.
    pub fn https(mut self, client: Client) -> Self {
        self.https = Some(client);
        self
    }

    /// Starts it without waiting, so that several can start together or a start can be seen to fail.
    pub fn spawn(self) -> Result<Server> {
        let Self { name, mut program, args, variables, port, ready_path, https } = self;
        let port = port.map_or_else(free_port, Ok)?;
        let dir = TempDir::new()?;
        let fill = |text: &str| {
            text.replace("{port}", &port.to_string())
                .replace("{dir}", &dir.path().to_string_lossy())
        };
        program
            .current_dir(&dir)
            .args(args.iter().map(|arg| fill(arg)))
            .envs(variables.iter().map(|(key, value)| (key, fill(value))));
        let scheme = if https.is_some() { "https" } else { "http" };
        let client = https.unwrap_or_else(http);
        let process = Process::spawn(format!("{name} on port {port}"), program)?;
        Ok(Server { process, scheme, port, ready_path, client, dir })
    }

    /// Starts it and waits until it is ready.
    pub async fn start(self) -> Result<Server> {
        let mut server = self.spawn()?;
        server.ready().await?;
        Ok(server)
    }
}

/// A running server. It has all the methods of its [`Process`].
#[derive(Debug)]
pub struct Server {
    // Declared before `dir`, so that the process is gone when its folder is removed.
    process: Process,
    scheme: &'static str,
    port: u16,
    ready_path: String,
    client: Client,
    dir: TempDir,
}

impl Server {
    /// Its port, which a restart keeps.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its address on loopback.
    pub fn addr(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    /// Its URL, with no slash at the end.
    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.addr())
    }

    /// Its private folder, which a restart keeps.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Empties its private folder, as a lost disk would.
    pub fn wipe_dir(&self) -> Result<()> {
        fs::remove_dir_all(&self.dir)?;
        Ok(fs::create_dir(&self.dir)?)
    }

    /// Begins a request for `path`, which starts with a slash.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, self.url() + path)
    }

    /// Begins a `GET`.
    pub fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    /// Begins a `POST`.
    pub fn post(&self, path: &str) -> RequestBuilder {
        self.request(Method::POST, path)
    }

    /// The body of a successful `GET`.
    pub async fn get_text(&self, path: &str) -> Result<String> {
        text_of(self.get(path)).await
    }

    /// The body of a successful `GET` that asks for JSON.
    pub async fn get_json(&self, path: &str) -> Result<Value> {
        json_of(self.get(path)).await
    }

    /// A counter's or gauge's value at `/metrics`, by its name with any labels.
    pub async fn metric(&self, name: &str) -> Result<u64> {
        let text = self.get_text("/metrics").await?;
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("{} has no metric {name}", self.name()))?.parse()?)
    }

    /// Waits until it is ready. Fails at once, with its log, if it exits instead.
    pub async fn ready(&mut self) -> Result<()> {
        let what = format!("{} to be ready", self.name());
        eventually_within(START_LIMIT, &what, async || match self.status()? {
            None => self.get_text(&self.ready_path).await.map(|_| Ok(())),
            Some(status) => {
                Ok(Err(anyhow!("{} ended, {status}:\n{}", self.name(), self.log_tail())))
            }
        })
        .await?
    }

    /// Kills it if it still runs, starts it on the same port and folder, and waits until it is ready.
    pub async fn restart(&mut self) -> Result<()> {
        self.respawn()?;
        self.ready().await
    }
}

impl Deref for Server {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Server {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
