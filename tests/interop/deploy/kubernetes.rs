use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};
use muster_harness::installed;
use serde_json::{Deserializer, Value};
use tempfile::TempDir;

use super::{
    PASSWORD, USER, Workload, deploy_folder, image, items, output_of, pairs, run_and_use, text,
};

#[tokio::test]
async fn the_manifests_make_a_working_fleet() -> Result<()> {
    // Of the commands that need no cluster, `annotate` is one that prints JSON.
    let mut kubectl = Command::new(installed("deploy/conda/bin/kubectl")?);
    kubectl.args(["annotate", "--local", "--output=json", "read=yes", "--kustomize"]);
    let printed = output_of(kubectl.arg(deploy_folder().join("kubernetes")))?;
    let objects = Deserializer::from_str(&printed).into_iter().collect::<Result<_, _>>()?;
    let cluster = Cluster { objects };

    let volumes = TempDir::new()?;
    let mut pods = Vec::new();
    for owner in cluster.all("StatefulSet").chain(cluster.all("Deployment")) {
        for replica in 0..owner["spec"]["replicas"].as_u64().context("no replicas")? {
            let name = format!("{}-{replica}", text(&owner["metadata"]["name"]));
            pods.push(cluster.pod(owner, &name, &volumes.path().join(&name))?);
        }
    }
    run_and_use(&pods).await
}

struct Cluster {
    objects: Vec<Value>,
}

impl Cluster {
    fn all(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |object| object["kind"] == kind)
    }

    /// Nothing, if `reference` names no ConfigMap.
    fn config_map(&self, reference: &Value) -> Vec<(String, String)> {
        let named = self.all("ConfigMap").filter(|it| it["metadata"]["name"] == reference["name"]);
        named.flat_map(|map| pairs(&map["data"])).collect()
    }

    fn pod(&self, owner: &Value, name: &str, folder: &Path) -> Result<Workload> {
        let template = &owner["spec"]["template"];
        let spec = &template["spec"]["containers"][0];
        let namespace = text(&owner["metadata"]["namespace"]);
        let image = text(&spec["image"]);
        let target = image.rsplit(['/', ':']).nth(1).context("the image has no tag")?;
        let mut pod = image::container(target, &spec["args"])?;

        pod.names.push(name.into());
        for service in self.all("Service") {
            if service["spec"]["selector"] == template["metadata"]["labels"] {
                let service = text(&service["metadata"]["name"]);
                if owner["spec"]["serviceName"] == *service {
                    pod.names.push(format!("{name}.{service}.{namespace}.svc"));
                }
                pod.names.push(service);
            }
        }

        for source in items(&spec["envFrom"]) {
            pod.variables.extend(self.config_map(&source["configMapRef"]));
            if source["secretRef"]["name"] == "muster" {
                let secret = [("MUSTER_USER", USER), ("MUSTER_PASSWORD", PASSWORD)];
                pod.variables.extend(secret.map(|(key, value)| (key.into(), value.into())));
            }
        }
        for variable in items(&spec["env"]) {
            let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                Some("metadata.name") => name.into(),
                Some("metadata.namespace") => namespace.clone(),
                _ => expand(&text(&variable["value"]), &pod),
            };
            pod.variables.insert(text(&variable["name"]), value);
        }
        pod.command = pod.command.iter().map(|word| expand(word, &pod)).collect();

        for mount in items(&spec["volumeMounts"]) {
            let folder = folder.join(text(&mount["name"]));
            fs::create_dir_all(&folder)?;
            let volumes =
                items(&template["spec"]["volumes"]).filter(|it| it["name"] == mount["name"]);
            for (file, content) in volumes.flat_map(|it| self.config_map(&it["configMap"])) {
                fs::write(folder.join(file), content)?;
            }
            pod.mounts.push((text(&mount["mountPath"]), folder));
        }
        pod.seal();

        for probe in ["livenessProbe", "readinessProbe"] {
            let request = &spec[probe]["httpGet"];
            let port = items(&spec["ports"]).find(|port| port["name"] == request["port"]);
            let port = &port.context("the probe names no port")?["containerPort"];
            pod.probes.push(format!("curl -fsS http://localhost:{port}{}", text(&request["path"])));
        }
        Ok(pod)
    }
}

fn expand(word: &str, pod: &Workload) -> String {
    let variables = pod.variables.iter();
    variables.fold(word.into(), |word, (key, value)| word.replace(&format!("$({key})"), value))
}
