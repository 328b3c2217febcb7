//! One form for a list of instances, whoever gives it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use muster_proto::registry::{self as proto, Status};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// How the metadata keys that the operator edits begin.
pub(crate) const NOTE: &str = "note-";

/// An instance's `status`, `weight` and notes.
pub(crate) type Fields = BTreeMap<String, String>;

/// Instances by service and id.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Listing(BTreeMap<String, BTreeMap<String, Fields>>);

impl Listing {
    pub(crate) fn insert(
        &mut self,
        service: &str,
        id: &str,
        status: Status,
        weight: u32,
        metadata: &BTreeMap<String, String>,
    ) {
        let mut fields = metadata.clone();
        fields.retain(|key, _| key.starts_with(NOTE));
        fields.insert("status".into(), status.as_str_name().into());
        fields.insert("weight".into(), weight.to_string());
        self.0.entry(service.to_lowercase()).or_default().insert(id.into(), fields);
    }

    pub(crate) fn insert_grpc(&mut self, it: &proto::Instance) {
        self.insert(&it.service, &it.id, it.status(), it.weight.unwrap_or(1), &it.metadata);
    }

    /// Applies the reply to Eureka's `apps` or `apps/delta`.
    pub(crate) fn apply_eureka(&mut self, reply: &Value) -> Result<()> {
        let applications =
            reply["applications"]["application"].as_array().context("no applications")?;
        for instance in applications.iter().filter_map(|it| it["instance"].as_array()).flatten() {
            let text =
                |key| instance[key].as_str().with_context(|| format!("no {key} in {instance}"));
            let (service, id) = (text("app")?, text("instanceId")?);
            if instance["actionType"] == "DELETED" {
                self.0.entry(service.to_lowercase()).or_default().remove(id);
                continue;
            }
            let status = Status::from_str_name(&format!("STATUS_{}", text("status")?));
            let metadata: BTreeMap<String, String> =
                Deserialize::deserialize(&instance["metadata"])?;
            let weight = metadata.get("weight").map_or(Ok(1), |weight| weight.parse())?;
            self.insert(service, id, status.context("an unknown status")?, weight, &metadata);
        }
        Ok(())
    }

    /// What Eureka's `apps__hashcode` is for these instances: how many have each status.
    pub(crate) fn eureka_hash(&self) -> String {
        let mut counts = BTreeMap::<_, usize>::new();
        for fields in self.0.values().flat_map(BTreeMap::values) {
            *counts.entry(fields["status"].trim_start_matches("STATUS_")).or_default() += 1;
        }
        counts.iter().map(|(status, count)| format!("{status}_{count}_")).collect()
    }

    pub(crate) fn get(&self, service: &str, id: &str) -> Option<&Fields> {
        self.0.get(service)?.get(id)
    }

    pub(crate) fn ids(&self, service: &str) -> impl Iterator<Item = &String> {
        self.0.get(service).into_iter().flat_map(BTreeMap::keys)
    }

    pub(crate) fn ensure_equals(&self, truth: &Self) -> Result<()> {
        let mut services = self.0.keys().chain(truth.0.keys());
        services.try_for_each(|service| self.ensure_agrees_on(service, truth))
    }

    pub(crate) fn ensure_agrees_on(&self, service: &str, truth: &Self) -> Result<()> {
        for id in self.ids(service).chain(truth.ids(service)) {
            let (own, other) = (self.get(service, id), truth.get(service, id));
            if own != other {
                bail!("it has {service} {id} as {own:?}, and the first node as {other:?}");
            }
        }
        Ok(())
    }
}
