//! Discovery from DNS: a name's A and AAAA records, or its SRV records, resolved again as their lifetimes end.

use std::{
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::BoxFuture, stream};
use hickory_resolver::{
    TokioResolver,
    config::{NameServerConfig, ResolverConfig},
    net::{NetError, runtime::TokioRuntimeProvider},
    proto::rr::{RData, RecordType, rdata::SRV},
};
use muster_net::{Address, ReconnectBackoff};

use super::{
    Discovery, Instance, Problem, Roster, Update,
    feeds::Feeds,
    names::spread,
    target::{DnsTarget, fill},
};

/// Consul's records live for 0 s.
const MIN_LIFETIME: Duration = Duration::from_secs(1);
const MAX_LIFETIME: Duration = Duration::from_secs(300);
/// A zone may say to remember a missing name for hours, and its service would be unreachable for as long.
const MAX_ABSENCE: Duration = Duration::from_secs(5);
const LOOKUPS_AT_ONCE: usize = 16;

pub(super) struct Dns {
    target: DnsTarget,
    resolver: OnceLock<Result<TokioResolver, String>>,
    feeds: Feeds,
}

impl Dns {
    pub(super) fn new(target: DnsTarget) -> Self {
        Self { target, resolver: OnceLock::new(), feeds: Feeds::default() }
    }

    fn resolver(&self) -> Result<TokioResolver, NetError> {
        let mut builder = match self.target.server {
            None => TokioResolver::builder_tokio()?,
            Some(address) => {
                let mut server = NameServerConfig::udp_and_tcp(address.ip());
                server.connections.iter_mut().for_each(|it| it.port = address.port());
                let config = ResolverConfig::from_name_servers(vec![server]);
                TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
            }
        };
        builder.options_mut().positive_max_ttl = Some(MAX_LIFETIME);
        builder.options_mut().negative_max_ttl = Some(MAX_ABSENCE);
        builder.build()
    }
}

impl Discovery for Dns {
    fn roster(&self, service: &str) -> Roster {
        let target = match fill(&self.target.name, service) {
            Ok(name) => DnsTarget { name, ..self.target.clone() },
            Err(problem) => return Roster::unknown(problem),
        };
        self.feeds.roster(&target.name.clone(), |roster| {
            let resolver =
                self.resolver.get_or_init(|| self.resolver().map_err(|it| it.to_string()));
            let resolver = resolver.clone();
            async move {
                match resolver {
                    Ok(resolver) => Follower { resolver, target, roster }.run().await,
                    Err(error) => {
                        roster.report(Problem::Failed(format!("cannot use DNS: {error}")));
                    }
                }
            }
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.feeds.close()
    }
}

/// What was found, and when to ask again.
type Found<T> = Result<(Vec<T>, Instant), NetError>;

struct Follower {
    resolver: TokioResolver,
    target: DnsTarget,
    roster: Roster,
}

impl Follower {
    async fn run(self) {
        let (name, mut failing) = (&self.target.name, None);
        loop {
            let found = match self.target.port {
                Some(port) => self.instances_at(name, port).await,
                None => self.instances_of_srv().await,
            };
            let wait = match found {
                Ok((instances, expiry)) => {
                    failing = None;
                    self.publish(instances);
                    expiry.saturating_duration_since(Instant::now())
                }
                Err(error) => {
                    self.roster.report(Problem::Failed(format!("cannot resolve {name}: {error}")));
                    let backoff = failing.get_or_insert_with(|| {
                        tracing::warn!(name, %error, "cannot resolve; keeping the last known instances");
                        ReconnectBackoff::default()
                    });
                    backoff.next_wait()
                }
            };
            tokio::time::sleep(wait.clamp(MIN_LIFETIME, MAX_LIFETIME)).await;
        }
    }

    fn publish(&self, instances: Vec<Instance>) {
        let view = self.roster.view();
        if !instances.is_empty() {
            self.roster.replace_if_changed(instances);
        } else if view.is_empty() {
            let name = &self.target.name;
            self.roster.fail(Problem::Failed(format!("DNS has no address for {name}")));
        } else {
            // A server that has just restarted may know no name yet, so instances stay for as long as they answer.
            drop(self.roster.apply(Update { snapshot: true, ..Update::default() }));
        }
    }

    /// A name that has no such records is no failure.
    async fn records(&self, name: &str, kind: RecordType) -> Found<RData> {
        match self.resolver.lookup(name, kind).await {
            Ok(found) => {
                let records = found.answers().iter().map(|record| record.data.clone());
                Ok((records.collect(), found.valid_until()))
            }
            Err(error) if error.is_no_records_found() => {
                Ok((Vec::new(), Instant::now() + MAX_ABSENCE))
            }
            Err(error) => Err(error),
        }
    }

    async fn instances_at(&self, name: &str, port: u16) -> Found<Instance> {
        let (v4, v6) =
            tokio::join!(self.records(name, RecordType::A), self.records(name, RecordType::AAAA));
        let (records, expiry) = match (v4?, v6) {
            ((v4, _), v6) if v4.is_empty() => v6?,
            ((v4, expiry), Ok((v6, other))) if !v6.is_empty() => {
                ([v4, v6].concat(), expiry.min(other))
            }
            // Some servers fail every question about IPv6.
            (v4, _) => v4,
        };
        let mut ips: Vec<IpAddr> = records.iter().filter_map(RData::ip_addr).collect();
        ips.sort();
        let address = Address::new(name.trim_end_matches('.'), port, self.target.tls);
        Ok((spread(&address, &ips), expiry))
    }

    /// The instances of the best priority that has any.
    async fn instances_of_srv(&self) -> Found<Instance> {
        let (records, mut expiry) = self.records(&self.target.name, RecordType::SRV).await?;
        let mut servers: Vec<SRV> = Vec::new();
        for record in records {
            // The target `.` says that there is no such service.
            match record {
                RData::SRV(server) if !server.target.is_root() => servers.push(server),
                _ => {}
            }
        }
        servers.sort_by_key(|server| server.priority);
        let (mut instances, mut failure) = (Vec::new(), None);
        for group in servers.chunk_by(|a, b| a.priority == b.priority) {
            let lookups: Vec<_> = group.iter().map(|server| self.instances_of(server)).collect();
            let mut lookups = stream::iter(lookups).buffered(LOOKUPS_AT_ONCE);
            while let Some(found) = lookups.next().await {
                match found {
                    Ok((found, until)) => {
                        instances.extend(found);
                        expiry = expiry.min(until);
                    }
                    Err(error) => {
                        (failure, expiry) = (Some(error), expiry.min(Instant::now() + MAX_ABSENCE));
                    }
                }
            }
            if !instances.is_empty() {
                return Ok((instances, expiry));
            }
        }
        failure.map_or(Ok((instances, expiry)), Err)
    }

    /// A target that cannot be resolved just now keeps the addresses that it had.
    async fn instances_of(&self, server: &SRV) -> Found<Instance> {
        let name = server.target.to_ascii().to_ascii_lowercase();
        let (mut instances, expiry) =
            self.instances_at(&name, server.port).await.or_else(|error| {
                let (view, place) = (self.roster.view(), (name.trim_end_matches('.'), server.port));
                let known = view.instances().iter();
                let known = known.filter(|it| (it.address.host(), it.address.port()) == place);
                let known: Vec<_> = known.cloned().map(Arc::unwrap_or_clone).collect();
                if known.is_empty() {
                    Err(error)
                } else {
                    Ok((known, Instant::now() + MAX_ABSENCE))
                }
            })?;
        // In SRV records, 0 is the usual weight where none is meant. Here it would mean no calls.
        instances.iter_mut().for_each(|it| it.weight = server.weight.max(1).into());
        Ok((instances, expiry))
    }
}
