//! What Kubernetes would make of a list of objects.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};
use serde_json::Value;

use super::{PASSWORD, USER, Workload, image, items, output_for, pairs, text};

pub(super) struct Cluster {
    pub(super) objects: Vec<Value>,
}

impl Cluster {
    /// Every pod, with its volumes in `folder`. The registry's come first.
    pub(super) fn pods(&self, folder: &Path) -> Result<Vec<Workload>> {
        let mut owners: Vec<_> = self.all("StatefulSet").chain(self.all("Deployment")).collect();
        owners.sort_by_key(|owner| owner["metadata"]["name"] != "registry");
        let mut pods = Vec::new();
        for owner in owners {
            for replica in 0..owner["spec"]["replicas"].as_u64().context("no replicas")? {
                let name = format!("{}-{replica}", text(&owner["metadata"]["name"]));
                pods.push(self.pod(owner, &name, &folder.join(&name))?);
            }
        }
        Ok(pods)
    }

    pub(super) fn named(&self, kind: &'static str, name: &str) -> Result<&Value> {
        let found = self.all(kind).find(|it| it["metadata"]["name"] == name);
        found.with_context(|| format!("there is no {kind} {name}"))
    }

    pub(super) fn all(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |object| object["kind"] == kind)
    }

    /// The names and contents of the files that a volume starts with.
    fn files(&self, volume: &Value) -> Result<Vec<(String, String)>> {
        if let Some(name) = volume["configMap"]["name"].as_str() {
            return Ok(pairs(&self.named("ConfigMap", name)?["data"]).collect());
        }
        let secret = self.named("Secret", &text(&volume["secret"]["secretName"]))?;
        let decoded = |data: &str| output_for(Command::new("base64").arg("--decode"), data);
        pairs(&secret["data"]).map(|(file, data)| Ok((file, decoded(&data)?))).collect()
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
                pod.names.push(format!("{service}.{namespace}.svc"));
            }
        }

        pod.variables.insert("KUBERNETES_SERVICE_HOST".into(), "127.0.0.1".into());
        for source in items(&spec["envFrom"]) {
            if source["secretRef"]["name"] == "muster" {
                let secret = [("MUSTER_USER", USER), ("MUSTER_PASSWORD", PASSWORD)];
                pod.variables.extend(secret.map(|(key, value)| (key.into(), value.into())));
            }
        }
        for variable in items(&spec["env"]) {
            let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                Some("metadata.name") => name.into(),
                _ => expand(&text(&variable["value"]), &pod),
            };
            pod.variables.insert(text(&variable["name"]), value);
        }
        pod.command = pod.command.iter().map(|word| expand(word, &pod)).collect();

        for mount in items(&spec["volumeMounts"]) {
            let folder = folder.join(text(&mount["name"]));
            fs::create_dir_all(&folder)?;
            let volume = items(&template["spec"]["volumes"]).find(|it| it["name"] == mount["name"]);
            for (file, content) in volume.map_or(Ok(Vec::new()), |it| self.files(it))? {
                fs::write(folder.join(file), content)?;
            }
            pod.mounts.push((text(&mount["mountPath"]), folder));
        }
        pod.seal();

        for probe in ["livenessProbe", "readinessProbe"] {
            let request = &spec[probe]["httpGet"];
            let port = items(&spec["ports"]).find(|port| port["name"] == request["port"]);
            let port = &port.context("the probe names no port")?["containerPort"];
            let (scheme, path) = (text(&request["scheme"]), text(&request["path"]));
            // Kubernetes' probes do not check a certificate either.
            pod.probes.push(format!("curl -fsS --insecure {scheme}://localhost:{port}{path}"));
        }
        Ok(pod)
    }
}

fn expand(word: &str, pod: &Workload) -> String {
    let variables = pod.variables.iter();
    variables.fold(word.into(), |word, (key, value)| word.replace(&format!("$({key})"), value))
}
