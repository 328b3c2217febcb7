//! The processes, and the links and disks that can be made to fail.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicBool},
};

use anyhow::{Result, bail};
use muster_harness::{GitDaemon, Launch, Proxy, Server, binary, free_port};

use crate::{
    disk::Disk,
    guests,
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
    addrs: BTreeMap<Member, SocketAddr>,
    /// The folder of the last release's programs, in an upgrade, and who runs one of them.
    last_release: Option<PathBuf>,
    old: BTreeSet<Member>,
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
    /// Starts every process but the guests at once, as after a power cut, and waits for none.
    pub(crate) async fn spawn(last_release: Option<PathBuf>, remote: &GitDaemon) -> Result<Self> {
        let members = Member::all_of(&Kind::CORE).chain(Member::all_of(&Kind::GUESTS));
        let addrs: BTreeMap<_, _> =
            members.map(|it| Ok((it, free_addr()?))).collect::<Result<_>>()?;
        let mut fleet = Self {
            servers: BTreeMap::new(),
            addrs: addrs.clone(),
            last_release,
            old: BTreeSet::new(),
            fronts: BTreeMap::new(),
            peer_links: BTreeMap::new(),
            git_link: Proxy::to(remote.addr()).await?,
            hung_backend: Proxy::to(free_addr()?).await?,
            disks: BTreeMap::new(),
            entrances: BTreeMap::new(),
        };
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
        for member in Member::all_of(&Kind::CORE) {
            fleet.install(member, fleet.last_release.is_some())?;
            fleet.start(member, fleet.launch(member)?)?;
        }
        Ok(fleet)
    }

    /// Starts guests, and waits for them. They need a config server to start.
    pub(crate) async fn invite(&mut self, kinds: &[Kind]) -> Result<()> {
        for member in Kind::Config.members() {
            self.get_mut(member).ready().await?;
        }
        for member in Member::all_of(kinds) {
            self.start(member, guests::launch(member, self)?)?;
        }
        for member in Member::all_of(kinds).filter(|it| it.kind != Kind::XdsClient) {
            self.get_mut(member).ready().await?;
        }
        Ok(())
    }

    fn start(&mut self, member: Member, launch: Launch) -> Result<()> {
        let mut server = launch.port(self.addrs[&member].port()).spawn()?;
        server.keep_quiet();
        self.servers.insert(member, server);
        Ok(())
    }

    /// Chooses the program that a member's next start runs: the last release's, or today's.
    pub(crate) fn install(&mut self, member: Member, is_old: bool) -> Result<()> {
        let name = if Kind::APPS.contains(&member.kind) { "soak" } else { member.kind.service() };
        let program = match self.last_release.as_ref().filter(|_| is_old) {
            Some(folder) => folder.join(name),
            None => binary(name)?,
        };
        let next = program_of(member).with_extension("next");
        symlink(program, &next)?;
        fs::rename(next, program_of(member))?;
        self.old.retain(|it| *it != member);
        self.old.extend(is_old.then_some(member));
        Ok(())
    }

    /// Those of a kind that have been started, and run today's program.
    pub(crate) fn current(&self, kind: Kind) -> impl Iterator<Item = Member> {
        kind.members().filter(|it| self.servers.contains_key(it) && !self.old.contains(it))
    }

    pub(crate) fn has(&self, kind: Kind) -> bool {
        self.current(kind).next().is_some()
    }

    fn launch(&self, member: Member) -> Result<Launch> {
        // The last release would refuse the settings that it does not know.
        let is_upgrade = self.last_release.is_some();
        let launch = Launch::program(member.to_string(), "prlimit")
            .arg(format!("--nofile={OPEN_FILES}"))
            .arg(program_of(member))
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
                let issuer = self.addrs[&Kind::Provider.elder()];
                let urls = format!(
                    "soak: {{ hung: '{hung}', dead: 'http://{dead}', own: '{own}', issuer: 'http://{issuer}' }}\n"
                );
                let (launch, more) = match is_upgrade {
                    true => (launch, ""),
                    false => (
                        launch.env("MUSTER_SESSION_KEYS", "soak".repeat(8)),
                        include_str!("guests.yml"),
                    ),
                };
                fs::write(&routes, urls + include_str!("routes.yml") + more)?;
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
                // A journal that is still filling would look like a leak.
                let launch =
                    if is_upgrade { launch } else { launch.env("MUSTER_JOURNAL_MAX_MIB", "1") };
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
        Vec::from_iter(self.servers.keys().copied())
            .into_iter()
            .try_for_each(|it| self.ensure_running(it))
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

/// The link that a member is started through.
fn program_of(member: Member) -> PathBuf {
    env::temp_dir().join(format!("{member}.program"))
}

fn free_addr() -> Result<SocketAddr> {
    Ok((Ipv4Addr::LOCALHOST, free_port()?).into())
}

fn log_end(server: &Server) -> String {
    let log = server.log();
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
}
