//! Finding out which server is the primary for which keys.

use std::{
    collections::{HashMap, VecDeque},
    ops::RangeInclusive,
    time::Duration,
};

use muster_net::{Address, Dialer};
use redis::{Value, cmd};

use super::{
    endpoint::Endpoint,
    keys::SLOTS,
    node::{Node, parse},
    url::RedisUrl,
};
use crate::BackendError;

/// The primary of each range of slots.
pub(super) type Primaries = Vec<(RangeInclusive<u16>, Address)>;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Layout {
    Single,
    /// With the name that the sentinels know the primary by.
    Sentinel(String),
    Cluster,
}

pub(super) struct Topology {
    pub(super) layout: Layout,
    seeds: Vec<Endpoint>,
    /// The servers to ask. The first is the one that last answered.
    servers: VecDeque<Node>,
}

impl Topology {
    /// Asks the servers in the URL what they are.
    pub(super) async fn begin(url: &RedisUrl, dialer: &Dialer) -> Result<Self, BackendError> {
        let login = url.sentinel.as_ref().map_or(&url.login, |sentinel| &sentinel.login);
        let seeds = url.hosts.iter().map(|address| Endpoint {
            address: address.clone(),
            login: login.clone(),
            dialer: dialer.clone(),
            seeds: url.hosts.as_slice().into(),
        });
        let seeds: Vec<_> = seeds.collect();
        let servers = seeds.iter().cloned().map(server_to_ask).collect();
        let mut topology = Self { layout: Layout::Single, seeds, servers };

        let hello: HashMap<String, Value> = topology.ask(cmd("HELLO").arg(2).take(), Ok).await?;
        let server = &topology.servers[0].endpoint;
        let fact = |key| parse::<String>(server, Ok(hello.get(key)?.clone())).ok();
        topology.layout = match (fact("mode").as_deref(), &url.sentinel) {
            (Some("sentinel"), Some(sentinel)) => Ok(Layout::Sentinel(sentinel.primary.clone())),
            (Some("sentinel"), None) => Err("it is a sentinel; use redis+sentinel://HOSTS/PRIMARY"),
            (_, Some(_)) => Err("it is not a sentinel"),
            (Some("cluster"), None) => Ok(Layout::Cluster),
            _ if url.hosts.len() > 1 => Err("it is not part of a cluster, so name it alone"),
            _ if fact("role").as_deref() == Some("replica") => Err("it is a replica"),
            _ => Ok(Layout::Single),
        }
        .map_err(|problem| server.permanent(problem))?;
        Ok(topology)
    }

    pub(super) async fn primaries(&mut self) -> Result<Primaries, BackendError> {
        let first = &self.seeds[0].address;
        let secure = first.is_secure();
        let primary = match &self.layout {
            Layout::Single => first.clone(),
            Layout::Sentinel(name) => {
                let question = cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name).take();
                let known = |primary: Option<(String, u16)>| {
                    primary.ok_or("this sentinel watches no primary of the name in the URL")
                };
                let (host, port) = self.ask(question, known).await?;
                Address::new(&host, port, secure)
            }
            Layout::Cluster => return self.cluster_primaries().await,
        };
        Ok(vec![(0..=SLOTS - 1, primary)])
    }

    async fn cluster_primaries(&mut self) -> Result<Primaries, BackendError> {
        let ranges: Vec<Value> = self.ask(cmd("CLUSTER").arg("SLOTS").take(), Ok).await?;
        let asked = self.servers[0].endpoint.clone();
        let (mut primaries, mut members) = (Primaries::new(), Vec::new());
        for range in ranges {
            let malformed = || asked.permanent("its CLUSTER SLOTS is malformed");
            let Some([Value::Int(first), Value::Int(last), servers @ ..]) = range.as_sequence()
            else {
                return Err(malformed());
            };
            let servers = servers.iter().map(|server| member(server, &asked.address));
            let servers: Vec<_> = servers.collect::<Option<_>>().ok_or_else(malformed)?;
            let primary = servers.first().ok_or_else(malformed)?.clone();
            primaries.push((*first as u16..=*last as u16, primary));
            members.extend(servers);
        }
        // Another node is asked each time, since one that is cut off answers with an old map. The
        // seeds stay, for the day when every address has changed.
        members.extend(self.seeds.iter().map(|seed| seed.address.clone()));
        members.sort();
        members.dedup();
        fastrand::shuffle(&mut members);
        let members = members.into_iter().map(|address| Endpoint { address, ..asked.clone() });
        self.servers = members.map(server_to_ask).collect();
        Ok(primaries)
    }

    /// Asks each server in turn, until one gives an answer that `accept` takes.
    async fn ask<T: redis::FromRedisValue, R>(
        &mut self,
        question: redis::Cmd,
        accept: impl Fn(T) -> Result<R, &'static str>,
    ) -> Result<R, BackendError> {
        let mut failures = Vec::new();
        for _ in 0..self.servers.len() {
            let server = &self.servers[0];
            let refused = |problem| server.endpoint.permanent(problem);
            match server.query(question.clone()).await.and_then(|it| accept(it).map_err(refused)) {
                Ok(answer) => return Ok(answer),
                Err(failure) => failures.push(failure),
            }
            self.servers.rotate_left(1);
        }
        // A server that refused says more than one that is down.
        let failure = failures.into_iter().min_by_key(BackendError::is_transient);
        Err(failure.expect("a URL names at least one server"))
    }
}

fn server_to_ask(endpoint: Endpoint) -> Node {
    Node::new(endpoint, Duration::ZERO)
}

fn member(server: &Value, asked: &Address) -> Option<Address> {
    let [host, Value::Int(port), ..] = server.as_sequence()? else { return None };
    let host = match host {
        Value::BulkString(host) => str::from_utf8(host).ok()?,
        _ => "",
    };
    Some(peer_address(asked, host, u16::try_from(*port).ok()?))
}

/// A server that `asked` named. An empty host means the one that `asked` was reached at.
pub(super) fn peer_address(asked: &Address, host: &str, port: u16) -> Address {
    Address::new(if host.is_empty() { asked.host() } else { host }, port, asked.is_secure())
}
