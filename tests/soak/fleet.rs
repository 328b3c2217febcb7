//! The processes, and the links and disks that can be made to fail.

use std::{
    collections::BTreeMap,
    env, fs,
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicBool},
};

use anyhow::{Context, Result, bail};
use muster_harness::{GitDaemon, Launch, Proxy, Server, free_port};

use crate::{
    disk::Disk,
    member::{Kind, Member},
};

/// Each process's limit, which is low enough for a crowd to reach.
pub(crate) const OPEN_FILES: usize = 1024;
/// How many services a client may follow, which is few enough for short-lived ones to pass.
pub(crate) const SUBSCRIPTIONS: usize = 20;

const LOG_LINES_SHOWN: usize = 12;
const MOST_WARNINGS_A_SECOND: usize = 100;

pub(crate) struct Fleet {
    servers: BTreeMap<Member, Server>,
    /// The way from clients to each registry node, config server and aggregator, which advertises it.
    pub(crate) fronts: BTreeMap<Member, Proxy>,
    /// The way from one registry node to another.
    pub(crate) peer_links: BTreeMap<(Member, Member), Proxy>,
    pub(crate) git_link: Proxy,
    /// A backend of the gateways that takes connections and never answers.
    pub(crate) hung_backend: Proxy,
    pub(crate) disks: BTreeMap<Member, Disk>,
    pub(crate) entrances: BTreeMap<Member, Arc<Entrance>>,
}

/// A gateway's public port. Its `Server` has the admin port.
pub(crate) struct Entrance {
    pub(crate) addr: SocketAddr,
    /// Whether calls through it must succeed: not from when it is ended until the fleet has converged again.
    pub(crate) open: AtomicBool,
}

impl Entrance {
    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.addr)
    }
}

impl Fleet {
    /// Starts every process from the folder `programs` at once, as after a power cut, and waits for none.
    pub(crate) async fn spawn(programs: &Path, remote: &GitDaemon) -> Result<Self> {
        let mut fleet = Self {
            servers: BTreeMap::new(),
            fronts: BTreeMap::new(),
            peer_links: BTreeMap::new(),
            git_link: Proxy::to(remote.addr()).await?,
            hung_backend: Proxy::to(free_addr()?).await?,
            disks: BTreeMap::new(),
            entrances: BTreeMap::new(),
        };
        let addrs = Member::all_of(&Kind::ALL).map(|member| Ok((member, free_addr()?)));
        let addrs: BTreeMap<_, _> = addrs.collect::<Result<_>>()?;
        for member in Member::all_of(&[Kind::Registry, Kind::Config, Kind::Aggregator]) {
            fleet.fronts.insert(member, Proxy::to(addrs[&member]).await?);
        }
        for from in Kind::Registry.members() {
            for to in Kind::Registry.members().filter(|to| *to != from) {
                fleet.peer_links.insert((from, to), Proxy::to(addrs[&to]).await?);
            }
        }
        for member in Member::all_of(&[Kind::Registry, Kind::Config]) {
            fleet.disks.insert(member, Disk::mount(&member.to_string())?);
        }
        for member in Kind::Gateway.members() {
            let entrance = Entrance { addr: free_addr()?, open: false.into() };
            fleet.entrances.insert(member, entrance.into());
        }
        for (member, addr) in addrs {
            let mut server = fleet.launch(member, programs)?.port(addr.port()).spawn()?;
            server.keep_quiet();
            fleet.servers.insert(member, server);
        }
        Ok(fleet)
    }

    fn launch(&self, member: Member, programs: &Path) -> Result<Launch> {
        let launch = Launch::program(member.to_string(), "prlimit")
            .arg(format!("--nofile={OPEN_FILES}"))
            .arg(install(member, programs)?)
            // Otherwise the allocator keeps the memory of a burst, and each larger burst looks like a leak.
            .env("MIMALLOC_PURGE_DELAY", "0");
        let registry = self.urls_of(Kind::Registry, member.index).join(",");
        if Kind::APPS.contains(&member.kind) {
            return Ok(launch
                .args(["app", member.kind.service(), &member.to_string(), "{port}"])
                .env("MUSTER_REGISTRY_URL", registry)
                .env("MUSTER_CONFIG_URL", self.urls_of(Kind::Config, member.index).join(","))
                .env("MUSTER_CACHE_DIR", "{dir}"));
        }

        let settings = env::temp_dir().join(format!("{member}-settings.yml"));
        fs::write(&settings, include_str!("users.yml"))?;
        let data_dir = self.disks.get(&member).map_or(Path::new("{dir}"), Disk::path);
        let advertise =
            self.fronts.get(&member).map(|front| format!("--advertise={}", front.url()));
        let launch =
            launch.arg("--data-dir").arg(data_dir).arg("--settings").arg(settings).args(advertise);
        let launch = match self.entrances.get(&member) {
            None => launch.arg("--listen=127.0.0.1:{port}"),
            Some(entrance) => {
                let routes = env::temp_dir().join(format!("{member}.yml"));
                let (hung, dead, own) = (self.hung_backend.url(), free_addr()?, entrance.url());
                let backends =
                    format!("soak: {{ hung: '{hung}', dead: 'http://{dead}', own: '{own}' }}\n");
                fs::write(&routes, backends + include_str!("routes.yml"))?;
                let launch = launch.arg(format!("--listen={}", entrance.addr));
                launch
                    .args(["--admin-listen=127.0.0.1:{port}", "--service-routes", "--routes"])
                    .arg(routes)
            }
        };
        Ok(match member.kind {
            Kind::Registry => {
                let own = self.peer_links.iter().filter(|((from, _), _)| *from == member);
                let peers: Vec<_> = own.map(|(_, link)| link.url()).collect();
                // Views cannot converge while a lapsed instance is kept, which by default is for minutes.
                launch
                    .args(["--peers", &peers.join(",")])
                    .env("MUSTER_SELF_PRESERVATION_HOLD", "40s")
                    .env("MUSTER_CAPACITY_SUBSCRIPTIONS", SUBSCRIPTIONS.to_string())
            }
            Kind::Config => {
                let remote = format!("git://{}/config", self.git_link.addr());
                launch.args(["--registry", &registry, "--git-uri", &remote])
            }
            _ => launch.args(["--registry", &registry]),
        })
    }

    /// The URLs by which clients reach the servers of a kind. Clients are spread by the one that comes first.
    pub(crate) fn urls_of(&self, kind: Kind, first: usize) -> Vec<String> {
        let members = kind.members().cycle().skip(first).take(kind.count());
        members.map(|member| self.fronts[&member].url()).collect()
    }

    /// A process, whose own address bypasses the links that can be cut.
    pub(crate) fn get(&self, member: Member) -> &Server {
        &self.servers[&member]
    }

    pub(crate) fn get_mut(&mut self, member: Member) -> &mut Server {
        self.servers.get_mut(&member).expect("every member was started")
    }

    /// Fails if a process has ended by itself, as an application does when a promise to it is broken.
    pub(crate) fn ensure_running(&mut self, member: Member) -> Result<()> {
        let server = self.get_mut(member);
        match server.status()? {
            Some(status) => bail!("{member} ended, {status}:\n{}", log_end(server)),
            None => Ok(()),
        }
    }

    pub(crate) fn ensure_all_running(&mut self) -> Result<()> {
        Member::all_of(&Kind::ALL).try_for_each(|member| self.ensure_running(member))
    }

    /// Fails if a task has panicked, which ends no process, or if a storm of warnings shows that one has been spinning.
    pub(crate) fn ensure_calm_logs(&self) -> Result<()> {
        for (member, server) in &self.servers {
            let log = server.log();
            if let Some(line) = log.lines().find(|line| line.contains("panicked at")) {
                bail!("{member} logged: {line}");
            }
            let warnings: Vec<_> = log.lines().filter(|line| line.contains(" WARN ")).collect();
            // A line begins with its time, which up to the dot is its second.
            let mut seconds = warnings.chunk_by(|a, b| a.split('.').next() == b.split('.').next());
            if let Some(storm) = seconds.find(|lines| lines.len() > MOST_WARNINGS_A_SECOND) {
                bail!("{member} warned {} times in a second: {}", storm.len(), storm[0]);
            }
        }
        Ok(())
    }

    pub(crate) fn save_logs(&self, folder: &Path) -> Result<()> {
        for (member, server) in &self.servers {
            fs::write(folder.join(format!("{member}.log")), server.log())?;
        }
        Ok(())
    }

    pub(crate) fn print_log_ends(&self) {
        for (member, server) in &self.servers {
            eprintln!("---- end of the log of {member} ----\n{}", log_end(server));
        }
    }
}

/// The folder of today's programs.
pub(crate) fn own_programs() -> Result<PathBuf> {
    Ok(env::current_exe()?.parent().context("this program is in no folder")?.into())
}

/// Chooses the program that a member's next start runs, and returns the link that it is started through.
pub(crate) fn install(member: Member, programs: &Path) -> Result<PathBuf> {
    let name = if Kind::APPS.contains(&member.kind) { "soak" } else { member.kind.service() };
    let link = env::temp_dir().join(format!("{member}.program"));
    let next = link.with_extension("next");
    symlink(programs.join(name), &next)?;
    fs::rename(next, &link)?;
    Ok(link)
}

fn free_addr() -> Result<SocketAddr> {
    Ok((Ipv4Addr::LOCALHOST, free_port()?).into())
}

fn log_end(server: &Server) -> String {
    let log = server.log();
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
}
