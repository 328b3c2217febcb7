//! Whom a command calls. A Java application does not say, but its names often give that away.

use std::collections::{HashMap, HashSet};

use muster_proto::ServiceName;

use crate::{reading::Group, snapshot::Snapshot};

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

    /// `groups` are those of the command's instances.
    pub(super) fn callee<'a>(
        &self,
        command: &str,
        mut groups: impl Iterator<Item = &'a Group>,
    ) -> Option<ServiceName> {
        match groups.find(|group| **group != Group::None)? {
            Group::Callee(service) => Some(service.clone()),
            Group::Label(label) => self.named(label).or_else(|| self.named(command)),
            Group::Client(client) => self.at_host(client).or_else(|| self.of_class(client)),
            Group::None => None,
        }
    }

    fn named(&self, name: &str) -> Option<ServiceName> {
        self.names.get(&ServiceName::new(name)).cloned()
    }

    /// A balanced client's host is the service's name. So is the first label of a Kubernetes or Consul name, but not
    /// that of `api.example.com`.
    fn at_host(&self, host: &str) -> Option<ServiceName> {
        self.named(host).or_else(|| {
            let (first, rest) = host.split_once('.')?;
            let is_internal =
                rest.split('.').take(2).any(|label| matches!(label, "svc" | "service"));
            self.named(first).filter(|_| is_internal)
        })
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
            let found = known.callee("", [Group::Client(client.into())].iter());
            assert_eq!(found.as_deref(), callee, "{client}");
        }
    }
}
