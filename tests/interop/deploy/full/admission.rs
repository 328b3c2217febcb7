//! Helm and kubectl against an API server, in a namespace that enforces the restricted pod security level.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;
use muster_harness::installed;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    api_server::ApiServer,
    deploy::{
        chart::{helm, serving},
        deploy_folder, items, output_for, output_of, text,
    },
};

/// The last commit whose manual had users apply plain manifests.
const BEFORE_THE_CHART: &str = "e8a9615";

struct Namespace {
    _server: ApiServer,
    folder: TempDir,
}

impl Namespace {
    async fn start() -> Result<Self> {
        let folder = TempDir::new()?;
        // With no Service for the API server itself, it may stay on loopback.
        let alone = ["--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"];
        let server = ApiServer::start(folder.path(), &alone).await?;
        let cluster =
            json!({"server": server.api.url(), "certificate-authority": server.ca.cert_path()});
        let config = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin", "namespace": "muster"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": ApiServer::TOKEN}}],
        });
        let namespace = Self { _server: server, folder };
        fs::write(namespace.path("kubeconfig"), config.to_string())?;
        for command in [
            "create namespace muster",
            "label namespace muster pod-security.kubernetes.io/enforce=restricted",
            "create secret generic muster --from-literal=MUSTER_USER=admin --from-literal=MUSTER_PASSWORD=choose-one",
            // A controller would make the first, and the second is in `every-value.yaml`.
            "create serviceaccount default",
            "create serviceaccount gateway",
        ] {
            namespace.kubectl(command, "")?;
        }
        Ok(namespace)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn run(&self, command: &mut Command, input: &str) -> Result<String> {
        command.env("KUBECONFIG", self.path("kubeconfig")).env("HOME", self.folder.path());
        output_for(command.current_dir(self.folder.path()), input)
    }

    fn kubectl(&self, args: &str, input: &str) -> Result<String> {
        let kubectl = installed("deploy/conda/bin/kubectl")?;
        self.run(Command::new(kubectl).args(args.split(' ')), input)
    }

    fn get(&self, what: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(&format!("get --output=json {what}"), "")?)?)
    }

    /// The pods that controllers would make, one of each template.
    fn pods(&self) -> Result<Vec<Value>> {
        let pod_of = |owner: &Value| {
            let mut pod = owner["spec"]["template"].clone();
            (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
            pod["metadata"]["generateName"] = (text(&owner["metadata"]["name"]) + "-").into();
            for claim in items(&owner["spec"]["volumeClaimTemplates"]) {
                let name = &claim["metadata"]["name"];
                let volume = json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
                pod["spec"]["volumes"].as_array_mut().expect("it has settings").push(volume);
            }
            pod
        };
        Ok(items(&self.get("deployments,statefulsets")?["items"]).map(pod_of).collect())
    }

    fn create(&self, object: &Value) -> Result<String> {
        self.kubectl("create --filename=-", &object.to_string())
    }

    fn admits_pods(&self, expected: usize) -> Result<()> {
        let pods = self.pods()?;
        assert_eq!(pods.len(), expected);
        pods.iter().try_for_each(|pod| self.create(pod).map(drop))
    }
}

fn usual_values() -> Result<String> {
    Ok(serving("https://git.example.com/config.git")?.to_string())
}

#[tokio::test]
async fn every_pod_is_admitted_and_an_upgrade_changes_nothing() -> Result<()> {
    let namespace = Namespace::start().await?;
    namespace.run(&mut helm("install")?, &usual_values()?)?;
    let example = fs::read_to_string(deploy_folder().join("kubernetes/example-service.yaml"))?;
    namespace.kubectl("apply --filename=-", &example)?;
    namespace.admits_pods(6)?;

    for mut pod in namespace.pods()? {
        pod["spec"]["containers"][0]["securityContext"]["allowPrivilegeEscalation"] = true.into();
        let refusal = namespace.create(&pod).unwrap_err().to_string();
        assert!(refusal.contains(r#"violates PodSecurity "restricted"#), "{refusal}");
    }

    let state = || -> Result<_> {
        let secrets = namespace.get("secrets --selector=owner!=helm")?;
        let secrets: Vec<_> = items(&secrets["items"]).map(|it| it["data"].clone()).collect();
        assert_eq!(secrets.len(), 6);
        Ok((secrets, namespace.pods()?))
    };
    let before = state()?;
    namespace.run(&mut helm("upgrade")?, &usual_values()?)?;
    assert_eq!(state()?, before);

    namespace.kubectl("delete statefulsets --all", "")?;
    namespace.run(&mut helm("upgrade")?, include_str!("../every-value.yaml"))?;
    namespace.admits_pods(6)
}

#[tokio::test]
async fn the_chart_takes_over_from_the_old_manifests() -> Result<()> {
    let namespace = Namespace::start().await?;
    let mut git = Command::new("git");
    git.current_dir(deploy_folder()).args(["archive", BEFORE_THE_CHART, "kubernetes", "--output"]);
    output_of(git.arg(namespace.path("old.tar")))?;
    namespace.run(Command::new("tar").args(["-xf", "old.tar"]), "")?;
    namespace.kubectl("apply --kustomize=kubernetes", "")?;
    let kept = || -> Result<Vec<Value>> {
        let objects = namespace
            .get("statefulset/registry service/registry service/config service/gateway")?;
        Ok(items(&objects["items"]).map(|it| it["metadata"]["uid"].clone()).collect())
    };
    let before = kept()?;

    // The manual's steps.
    let mut install = helm("install")?;
    namespace.run(install.args(["--take-ownership", "--server-side=false"]), &usual_values()?)?;
    namespace.kubectl("delete deployment config", "")?;

    assert_eq!(kept()?, before);
    namespace.admits_pods(5)?;
    for pod in namespace.pods()? {
        let first = text(&pod["spec"]["containers"][0]["args"][0]);
        assert!(first.starts_with("--listen=[::]"), "{pod}");
    }
    // Later changes need no flags.
    namespace
        .run(helm("upgrade")?.arg("--set=image.tag=v2,registry.replicas=5"), &usual_values()?)
        .map(drop)
}
