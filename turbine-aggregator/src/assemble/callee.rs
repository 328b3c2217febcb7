//! Whom a command calls. A Java application does not say, but its names often give that away.

use std::collections::{BTreeMap, HashMap, HashSet};

use muster_proto::ServiceName;

use crate::{reading::Group, snapshot::Snapshot, sources::Key};

/// The names of services that have left are remembered too, so that the calls to a dead service still have a callee.
const MAX_KNOWN: usize = 100_000;
/// What the name of a Feign interface may end in, after that of its service.
const CLIENT_SUFFIXES: [&str; 7] =
    ["FeignClient", "Client", "Feign", "Api", "Proxy", "Service", ""];

/// The names of the fleet's services.
#[derive(Debug, Default)]
pub(crate) struct KnownServices {
    names: HashSet<ServiceName>,
    /// By their letters and digits alone, as in the name of a class.
    by_letters: HashMap<String, ServiceName>,
    hosts_of: HashMap<Key, Vec<String>>,
    /// How many instances each service has at each host.
    at_host: HashMap<String, BTreeMap<ServiceName, usize>>,
}

impl KnownServices {
    /// Returns whether any is new.
    pub(crate) fn learn(
        &mut self,
        mut services: HashSet<ServiceName>,
        snapshot: &Snapshot,
    ) -> bool {
        services.retain(|service| !self.names.contains(service));
        if services.is_empty() {
            return false;
        }
        if self.names.len() > MAX_KNOWN {
            self.names.retain(|service| snapshot.services.contains_key(service));
            self.by_letters.retain(|_, service| self.names.contains(service));
        }
        self.by_letters.extend(services.iter().map(|service| (letters(service), service.clone())));
        self.names.extend(services);
        true
    }

    /// Notes where an instance is now. A caller's own loopback says nothing of which service is there.
    pub(crate) fn place(&mut self, instance: Key, mut hosts: Vec<String>) {
        for host in self.hosts_of.remove(&instance).unwrap_or_default() {
            let services = self.at_host.entry(host.clone()).or_default();
            services.entry(instance.service.clone()).and_modify(|count| *count -= 1);
            services.retain(|_, count| *count > 0);
            if services.is_empty() {
                self.at_host.remove(&host);
            }
        }
        hosts.retain(|host| !matches!(&**host, "" | "localhost" | "127.0.0.1" | "::1"));
        for host in &hosts {
            *self
                .at_host
                .entry(host.clone())
                .or_default()
                .entry(instance.service.clone())
                .or_default() += 1;
        }
        self.hosts_of.extend((!hosts.is_empty()).then_some((instance, hosts)));
    }

    /// `groups` are those of the command's instances, and `earlier` is whom it was last taken to call.
    pub(super) fn callee<'a>(
        &self,
        command: &str,
        mut groups: impl Iterator<Item = &'a Group>,
        earlier: Option<&ServiceName>,
    ) -> Option<ServiceName> {
        match groups.find(|group| **group != Group::None)? {
            Group::Callee(service) => Some(service.clone()),
            Group::Label(label) => self.named(label).or_else(|| self.named(command)),
            Group::Client(client) => {
                let named = self.of_host(client).or_else(|| self.of_class(client));
                named.or_else(|| self.only_one_at(client, earlier))
            }
            Group::None => None,
        }
    }

    fn named(&self, name: &str) -> Option<ServiceName> {
        self.names.get(&ServiceName::new(name)).cloned()
    }

    /// A balanced client's host is the service's name. So is the first label of a Kubernetes or Consul name, but not
    /// that of `api.example.com`.
    fn of_host(&self, host: &str) -> Option<ServiceName> {
        self.named(host).or_else(|| {
            let (first, rest) = host.split_once('.')?;
            let is_internal =
                rest.split('.').take(2).any(|label| matches!(label, "svc" | "service"));
            self.named(first).filter(|_| is_internal)
        })
    }

    /// Some clients name the instance that the balancer chose. Calls to one that has just left stay on their link.
    fn only_one_at(&self, host: &str, earlier: Option<&ServiceName>) -> Option<ServiceName> {
        match self.at_host.get(&host.to_lowercase()) {
            Some(services) => services.keys().next().filter(|_| services.len() == 1).cloned(),
            None => earlier.cloned(),
        }
    }

    /// `shop.PriceListClient` calls `price-list`, or else `price-list-service`.
    fn of_class(&self, class: &str) -> Option<ServiceName> {
        let class =
            class.rsplit(['.', '$']).next().filter(|it| it.starts_with(char::is_uppercase))?;
        let stems = CLIENT_SUFFIXES.iter().filter_map(|suffix| class.strip_suffix(suffix));
        let mut names = stems.map(letters).flat_map(|stem| [stem.clone(), stem + "service"]);
        names.find_map(|name| self.by_letters.get(&name)).cloned()
    }
}

fn letters(name: &str) -> String {
    name.to_lowercase().replace(|it: char| !it.is_alphanumeric(), "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_taken_to_call_the_service_that_its_host_or_class_names() {
        let (mut known, names) = (KnownServices::default(), ["api", "price-list", "stock-service"]);
        known.learn(names.map(ServiceName::new).into(), &Snapshot::default());
        for (client, callee) in [
            ("PRICE-LIST", Some("price-list")),
            ("price-list.shop.svc.cluster.local", Some("price-list")),
            ("api.service.consul", Some("api")),
            ("shop.Main$PriceListClient", Some("price-list")),
            ("shop.StockServiceClient", Some("stock-service")),
            ("shop.StockFeignClient", Some("stock-service")),
            ("api.example.com", None),
            ("example.api", None),
            ("shop.BankClient", None),
        ] {
            let found = known.callee("", [Group::Client(client.into())].iter(), None);
            assert_eq!(found.as_deref(), callee, "{client}");
        }
    }

    #[test]
    fn an_address_stands_for_a_service_while_no_other_is_there() {
        let (mut known, mut callee) = (KnownServices::default(), None);
        for (service, is_there, expected) in [
            ("stock", true, Some("stock")),
            ("bank", true, None),
            ("stock", false, Some("bank")),
            ("bank", false, Some("bank")),
        ] {
            let hosts = if is_there { vec!["127.0.0.9".to_owned(); 2] } else { Vec::new() };
            known.place(Key { service: service.into(), id: "a".into() }, hosts);
            callee = known.callee("", [Group::Client("127.0.0.9".into())].iter(), callee.as_ref());
            assert_eq!(callee.as_deref(), expected);
        }
        assert!(known.at_host.is_empty() && known.hosts_of.is_empty());
    }
}
