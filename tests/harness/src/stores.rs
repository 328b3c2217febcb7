//! Real Redis and ZooKeeper servers, and a Java program that takes locks in them.
//! `tests/interop/install locks` installs all three.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    process::Command,
    time::Duration,
};

use anyhow::{Result, ensure};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::{Launch, Process, eventually, free_port, installed, spring::Jvm};

const QUICK_JVM: [&str; 3] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"];

/// One `redis-server`, which keeps nothing on disk.
#[derive(Debug)]
pub struct Redis {
    /// Its process.
    pub process: Process,
    /// Where it listens.
    pub addr: SocketAddr,
    _dir: TempDir,
}

impl Redis {
    /// Starts it with these further lines in its `redis.conf`.
    pub async fn start(settings: &[&str]) -> Result<Self> {
        let (dir, addr) = (TempDir::new()?, loopback(free_port()?));
        let port = addr.port();
        let mut file = format!("bind 127.0.0.1\nport {port}\n");
        let mut command = Command::new("redis-server");
        command.current_dir(&dir).arg(dir.path().join("redis.conf"));
        if settings.iter().any(|line| line.starts_with("sentinel ")) {
            command.arg("--sentinel");
        } else {
            file += "save \"\"\nrepl-diskless-sync-delay 0\n";
        }
        fs::write(dir.path().join("redis.conf"), file + &settings.join("\n"))?;
        let process = Process::spawn(format!("Redis on port {port}"), command)?;
        eventually("Redis to listen", async || Ok(TcpStream::connect(addr).await?)).await?;
        Ok(Self { process, addr, _dir: dir })
    }

    /// Starts a replica of this server, and waits until it has caught up.
    pub async fn start_replica(&self) -> Result<Self> {
        let replica = Self::start(&[&format!("replicaof 127.0.0.1 {}", self.addr.port())]).await?;
        self.reports("INFO replication", &format!("port={},state=online", replica.addr.port()))
            .await?;
        replica.reports("INFO replication", "master_link_status:up").await?;
        Ok(replica)
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("redis://{}", self.addr)
    }

    /// What `redis-cli` prints for a command, whose words are split at spaces.
    pub fn cli(&self, command: &str) -> Result<String> {
        let mut cli = Command::new("redis-cli");
        cli.args(["-e", "-h", "127.0.0.1", "-p", &self.addr.port().to_string()]);
        let output = cli.args(command.split(' ')).output()?;
        ensure!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }

    /// Waits until the output of `command` contains `text`.
    pub async fn reports(&self, command: &str, text: &str) -> Result<()> {
        eventually(&format!("{command} to show {text}"), async || {
            let output = self.cli(command)?;
            ensure!(output.contains(text), "{output}");
            Ok(())
        })
        .await
    }

    /// How many times it has read from its clients. For one client that waits for each reply, that
    /// is the number of round trips.
    pub fn reads(&self) -> Result<u64> {
        let stats = self.cli("INFO stats")?;
        let reads = stats.lines().find_map(|line| line.strip_prefix("total_reads_processed:"));
        Ok(reads.unwrap_or_default().parse()?)
    }
}

/// One ZooKeeper server.
#[derive(Debug)]
pub struct ZooKeeper {
    /// Its process.
    pub process: Process,
    /// Where it listens for clients.
    pub addr: SocketAddr,
    _dir: TempDir,
}

impl ZooKeeper {
    /// Starts an ensemble, which takes sessions of one second to a minute, and waits until it serves.
    pub async fn start<const N: usize>() -> Result<[Self; N]> {
        let mut peers = String::new();
        for id in (1..=N).filter(|_| N > 1) {
            peers += &format!("server.{id}=127.0.0.1:{}:{}\n", free_port()?, free_port()?);
        }
        let servers = (1..=N).map(|id| Self::spawn(id, &peers)).collect::<Result<Vec<_>>>()?;
        for server in &servers {
            eventually("ZooKeeper to serve", async || server.report("srvr", "Mode: ").await)
                .await?;
        }
        Ok(servers.try_into().expect("there are N"))
    }

    fn spawn(id: usize, peers: &str) -> Result<Self> {
        let (dir, addr) = (TempDir::new()?, loopback(free_port()?));
        let port = addr.port();
        let settings = format!(
            "tickTime=200\ninitLimit=300\nsyncLimit=100\nmaxSessionTimeout=60000\nforceSync=no\n\
             preAllocSize=1024\nadmin.enableServer=false\n4lw.commands.whitelist=srvr,mntr\n\
             dataDir={}\nclientPortAddress=127.0.0.1\nclientPort={port}\n{peers}",
            dir.path().display()
        );
        fs::write(dir.path().join("zoo.cfg"), settings)?;
        fs::write(dir.path().join("myid"), id.to_string())?;
        let mut command = Command::new("java");
        command.current_dir(&dir).args(QUICK_JVM).args(["-cp", "/usr/share/java/zookeeper.jar"]);
        command.args(["org.apache.zookeeper.server.quorum.QuorumPeerMain", "./zoo.cfg"]);
        let process = Process::spawn(format!("ZooKeeper on port {port}"), command)?;
        Ok(Self { process, addr, _dir: dir })
    }

    /// The rest of the line that starts with `label` in the reply to `srvr` or `mntr`.
    pub async fn report(&self, command: &str, label: &str) -> Result<String> {
        let (mut connection, mut reply) = (TcpStream::connect(self.addr).await?, String::new());
        connection.write_all(command.as_bytes()).await?;
        // A server that is still starting may never answer.
        timeout(Duration::from_secs(2), connection.read_to_string(&mut reply)).await??;
        let value = reply.lines().find_map(|line| line.strip_prefix(label));
        value.map(|value| value.trim().to_owned()).ok_or_else(|| anyhow::anyhow!("{reply}"))
    }
}

/// The program in `tests/interop/lock-worker`, on Redisson or Curator.
///
/// `layout` is `single`, `sentinel` (of a primary called `main`), `cluster` or `zookeeper`.
pub fn lock_worker(jvm: Jvm, layout: &str, store: SocketAddr, lease: Duration) -> Result<Launch> {
    let target = installed("locks/target")?.canonicalize()?;
    let class_path = format!("{0}/classes:{0}/dependency/*", target.display());
    let flags = if jvm == Jvm::QuickStart { &QUICK_JVM[..] } else { &[] };
    Ok(Launch::program("the Java lock worker", "java")
        .args(flags)
        .args(["-Djava.io.tmpdir={dir}", "-cp", &class_path, "Worker", "{port}", layout])
        .args([store.to_string(), lease.as_millis().to_string()])
        .ready_path("/ready"))
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}
