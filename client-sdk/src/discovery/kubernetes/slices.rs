//! From a Service's EndpointSlices to its instances.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::discovery::v1::{Endpoint, EndpointPort, EndpointSlice};
use muster_net::Address;

use crate::discovery::{Instance, Status, target::KubernetesTarget};

/// Of several ports, the one with such a name is meant, if there is only one.
const USUAL_PORTS: [&str; 3] = ["grpc", "http", "https"];

pub(super) struct Slices {
    pub(super) target: KubernetesTarget,
    by_name: BTreeMap<String, EndpointSlice>,
    /// The port that was chosen while the target named none. A port that is added later does not unsettle it.
    chosen_port: Option<String>,
}

impl Slices {
    pub(super) fn new(target: KubernetesTarget) -> Self {
        Self { target, by_name: BTreeMap::new(), chosen_port: None }
    }

    pub(super) fn reset(&mut self, slices: Vec<EndpointSlice>) {
        self.by_name.clear();
        slices.into_iter().for_each(|slice| drop(self.put(slice)));
    }

    /// This and [`remove`](Self::remove) return the version of the change.
    pub(super) fn put(&mut self, mut slice: EndpointSlice) -> Option<String> {
        let metadata = std::mem::take(&mut slice.metadata);
        self.by_name.insert(metadata.name.unwrap_or_default(), slice);
        metadata.resource_version
    }

    pub(super) fn remove(&mut self, slice: EndpointSlice) -> Option<String> {
        self.by_name.remove(&slice.metadata.name.unwrap_or_default());
        slice.metadata.resource_version
    }

    /// Fails with the reason if it is not clear what to call.
    pub(super) fn instances(&mut self) -> Result<Vec<Instance>, String> {
        if self.by_name.is_empty() {
            let KubernetesTarget { service, namespace, .. } = &self.target;
            let namespace = namespace.as_deref().unwrap_or("the application's namespace");
            return Err(format!("Kubernetes has no EndpointSlice of {service} in {namespace}"));
        }
        let Some(name) = self.port_name()? else { return Ok(Vec::new()) };
        let mut found = Vec::new();
        for slice in self.by_name.values() {
            // Each slice has the number at which its own pods listen, which differs while a deploy changes it.
            let Some(port) = ports(slice).find(|port| name_of(port) == name) else { continue };
            let Some(number) = port.port.and_then(|it| it.try_into().ok()) else { continue };
            let is_https = name == "https" || port.app_protocol.as_deref() == Some("https");
            let read = |endpoint| read(endpoint, number, self.target.tls || is_https);
            found.extend(slice.endpoints.iter().filter_map(read));
        }
        // As with kube-proxy, pods that are stopping but still serve are better than none.
        if found.iter().all(|(instance, _)| instance.status != Status::Up) {
            let serving = found.iter_mut().filter(|(_, is_last_resort)| *is_last_resort);
            serving.for_each(|(instance, _)| instance.status = Status::Up);
        }
        // A pod is in two slices while it moves between them, and in one of each family with a dual stack.
        let mut instances: Vec<_> = found.into_iter().map(|(instance, _)| instance).collect();
        let rank = |it: &Instance| (it.status != Status::Up, it.address.host().contains(':'));
        instances.sort_by(|a, b| (&a.id, rank(a)).cmp(&(&b.id, rank(b))));
        instances.dedup_by(|a, b| a.id == b.id);
        Ok(instances)
    }

    /// `None` if there are no ports, as in the slice of a Service without pods.
    fn port_name(&mut self) -> Result<Option<String>, String> {
        let names: BTreeSet<_> = self.by_name.values().flat_map(ports).map(name_of).collect();
        if names.is_empty() {
            return Ok(None);
        }
        let has = |name: &&str| names.contains(name);
        let name = match &self.target.port {
            Some(asked) => Some(asked.as_str()).filter(has),
            None => self.chosen_port.as_deref().filter(has).or_else(|| {
                only(names.iter().copied()).or_else(|| only(USUAL_PORTS.into_iter().filter(has)))
            }),
        };
        let Some(name) = name.map(str::to_owned) else {
            let service = &self.target.service;
            return Err(format!(
                "the Service {service} has the TCP ports {names:?}: name one of them, as in \
                 kubernetes://{service}:PORT"
            ));
        };
        self.chosen_port = Some(name.clone());
        Ok(Some(name))
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

fn ports(slice: &EndpointSlice) -> impl Iterator<Item = &EndpointPort> {
    slice
        .ports
        .iter()
        .flatten()
        .filter(|port| port.protocol.as_deref().is_none_or(|it| it == "TCP"))
}

fn name_of(port: &EndpointPort) -> &str {
    port.name.as_deref().unwrap_or_default()
}

/// The instance, and whether it is stopping but still serves.
fn read(endpoint: &Endpoint, port: u16, secure: bool) -> Option<(Instance, bool)> {
    // The API gives no meaning to any address but the first.
    let mut instance = Instance::at(Address::new(endpoint.addresses.first()?, port, secure));
    let conditions = endpoint.conditions.clone().unwrap_or_default();
    let is_terminating = conditions.terminating.unwrap_or(false);
    instance.status = match conditions.ready.unwrap_or(true) {
        _ if is_terminating => Status::Draining,
        true => Status::Up,
        false => Status::Down,
    };
    if let Some(pod) = endpoint.target_ref.as_ref().and_then(|it| it.name.clone()) {
        instance.id = pod;
    }
    instance.zone = endpoint.zone.clone().unwrap_or_default();
    instance.metadata.extend(endpoint.node_name.clone().map(|node| ("node".to_owned(), node)));
    Some((instance, is_terminating && conditions.serving.unwrap_or(true)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::discovery::Target;

    fn slices(target: &str) -> Slices {
        let Ok(Target::Kubernetes(target)) = target.parse() else { panic!("{target}") };
        Slices::new(target)
    }

    /// Puts a slice, and describes the instances.
    fn put(slices: &mut Slices, name: &str, ports: Value, endpoints: Value) -> String {
        let slice = json!({"metadata": {"name": name}, "addressType": "IPv4", "ports": ports, "endpoints": endpoints});
        slices.put(serde_json::from_value(slice).unwrap());
        let describe = |it: &Instance| format!("{} {} {:?}", it.id, it.address, it.status);
        let described =
            |all: Vec<Instance>| all.iter().map(describe).collect::<Vec<_>>().join(", ");
        slices.instances().map_or_else(|reason| reason, described)
    }

    fn pod(name: &str, ip: &str, conditions: Value) -> Value {
        json!({"addresses": [ip], "targetRef": {"name": name}, "conditions": conditions})
    }

    #[test]
    fn a_stopping_pod_is_called_only_when_no_other_is_ready() {
        let (mut slices, ports) = (slices("kubernetes://stock"), json!([{"port": 1}]));
        let stopping = pod("a", "127.0.0.1", json!({"ready": false, "terminating": true}));
        let with = |ready| json!([stopping, pod("b", "127.0.0.2", json!({"ready": ready}))]);
        let listed = put(&mut slices, "x", ports.clone(), with(true));
        assert_eq!(listed, "a 127.0.0.1:1 Draining, b 127.0.0.2:1 Up");
        assert_eq!(
            put(&mut slices, "x", ports, with(false)),
            "a 127.0.0.1:1 Up, b 127.0.0.2:1 Down"
        );
    }

    #[test]
    fn a_pod_in_two_slices_is_one_instance_and_each_slice_has_its_own_number() {
        let mut slices = slices("kubernetes://stock:api");
        let api = |number| json!([{"name": "api", "port": number}]);
        put(&mut slices, "x", api(1), json!([pod("a", "::1", json!({}))]));
        put(&mut slices, "y", api(1), json!([pod("a", "127.0.0.1", json!({}))]));
        let listed = put(&mut slices, "z", api(2), json!([pod("b", "127.0.0.2", json!({}))]));
        assert_eq!(listed, "a 127.0.0.1:1 Up, b 127.0.0.2:2 Up");
    }

    #[test]
    fn a_port_is_chosen_only_where_that_is_clear_and_the_choice_lasts() {
        let with = |slices: &mut Slices, names: &[&str]| {
            let ports =
                names.iter().zip(1..).map(|(name, port)| json!({"name": name, "port": port}));
            put(slices, "x", ports.collect(), json!([pod("a", "127.0.0.1", json!({}))]))
        };
        let any = || slices("kubernetes://stock");
        assert_eq!(with(&mut any(), &["metrics", "http"]), "a 127.0.0.1:2 Up");
        assert!(with(&mut any(), &["grpc", "http"]).contains(r#"{"grpc", "http"}: name one"#));
        assert!(with(&mut slices("kubernetes://stock:web"), &["http"]).contains("name one"));
        assert_eq!(with(&mut any(), &[]), "");
        let mut slices = any();
        with(&mut slices, &["api"]);
        assert_eq!(with(&mut slices, &["http", "api"]), "a 127.0.0.1:2 Up");
    }
}
