//! On a real `kube-apiserver` with its `etcd`, and on Eureka's own slow clock.
//!
//! The first needs the part `kubernetes` of `tests/interop/install`, and programs that were built with the cargo feature
//! `muster-gateway/kubernetes`.

use std::{fs, path::Path, time::Duration};

use anyhow::{Result, ensure};
use muster_harness::{
    Launch, Server, eventually, eventually_within, http,
    spring::{self, App, Jvm, Release},
    text_of,
};
use muster_tests::{Ledgers, Traffic};
use reqwest::Method;
use serde_json::{Value, json};

use super::{counts, gateway, spreads_over, stock};
use crate::{api_server::ApiServer, own_network::is_in_own_network};

/// Kubernetes refuses loopback addresses in an EndpointSlice. This one exists only in the test's own network.
const POD_IP: &str = "192.0.2.1";
const SETUP: &str = "
    ip address add 192.0.2.1/32 dev lo
    mount -t tmpfs none /var/run
    mkdir -p /var/run/secrets/kubernetes.io/serviceaccount";
const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/shop/endpointslices";

impl ApiServer {
    async fn send(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        let request = self.api.request(method, path).bearer_auth(Self::TOKEN).json(&body);
        Ok(serde_json::from_str(&text_of(request).await?)?)
    }

    async fn create(&self, path: &str, name: &str, mut object: Value) -> Result<Value> {
        object["metadata"]["name"] = name.into();
        self.send(Method::POST, path, object).await
    }

    /// Gives every process of the test what a pod of the service account `stock` in the namespace `shop` has.
    async fn make_account(&self) -> Result<()> {
        let accounts = "/api/v1/namespaces/shop/serviceaccounts";
        self.create("/api/v1/namespaces", "shop", json!({})).await?;
        self.create(accounts, "stock", json!({})).await?;
        let token = self.send(Method::POST, &format!("{accounts}/stock/token"), json!({})).await?;
        let token = token["status"]["token"].as_str().unwrap_or_default();
        for (file, text) in
            [("token", token), ("namespace", "shop"), ("ca.crt", &self.ca.cert_pem())]
        {
            fs::write(Path::new(ACCOUNT).join(file), text)?;
        }
        Ok(())
    }

    /// The grants that the manual asks for.
    async fn grant(&self) -> Result<()> {
        let rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/shop";
        let rule = json!({"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]});
        self.create(&format!("{rbac}/roles"), "discovery", json!({"rules": [rule]})).await?;
        let binding = json!({
            "roleRef": {"kind": "Role", "name": "discovery"},
            "subjects": [{"kind": "ServiceAccount", "name": "stock"}],
        });
        self.create(&format!("{rbac}/rolebindings"), "discovery", binding).await.map(drop)
    }

    /// Writes a slice of the Service `stock` with one pod, as Kubernetes' controller would.
    async fn put(&self, pod: &Server, zone: &str, conditions: Value) -> Result<()> {
        let name = format!("stock-{}", pod.port());
        let slice = json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": "stock"}},
            "addressType": "IPv4",
            "ports": [{"name": "admin", "port": 1}, {"name": "api", "port": pod.port()}],
            "endpoints": [{"addresses": [POD_IP], "zone": zone, "conditions": conditions, "targetRef": {"name": name}}],
        });
        match self.send(Method::PUT, &format!("{SLICES}/{name}"), slice.clone()).await {
            Ok(_) => Ok(()),
            Err(_) => self.create(SLICES, &name, slice).await.map(drop),
        }
    }

    fn pod(&self, launch: Launch) -> Launch {
        launch
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", self.api.port().to_string())
            .env("KUBECONFIG", "{dir}/absent")
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_binary_and_the_gateway_follow_kubernetes() -> Result<()> {
    if !is_in_own_network(module_path!(), "one_binary_and_the_gateway_follow_kubernetes", SETUP)? {
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let address = format!("--advertise-address={POD_IP}");
    // It forgets each change within seconds, so a watch that is resumed after a quiet time has expired.
    let flags = [&address, "--watch-cache=false", "--etcd-compaction-interval=2s"];
    let mut cluster = ApiServer::start(folder.path(), &flags).await?;
    cluster.make_account().await?;
    let start = async |zone: &str| {
        let alone =
            stock("0.0.0.0")?.env("MUSTER_REGISTRY_URL", "none").env("MUSTER_CONFIG_URL", "none");
        let found = alone.env("MUSTER_CLIENT_DEFAULT_DISCOVERY", "kubernetes://*:api");
        let found = found.env("MUSTER_CLIENT_DEFAULT_RULE", "round-robin").env("MUSTER_ZONE", zone);
        cluster.pod(found.env("STOCK_ITEMS_HAT", "7")).start().await
    };
    let (a, b, c) = (start("").await?, start("west").await?, start("east").await?);
    let file = "
        muster.client:
          default.rule: round-robin
          stock.discovery: kubernetes://stock.shop:api
          vague.discovery: kubernetes://stock
        spring.cloud.gateway.routes:
        - {id: a, uri: 'lb://stock', predicates: [Path=/hello]}
        - {id: b, uri: 'lb://vague', predicates: [Path=/vague]}";
    let gateway = cluster.pod(gateway(&folder, file)?).spawn()?;
    let calls = async |caller: &Server, pods: &[&Server]| {
        spreads_over(counts(7, "0.0.0.0", pods), async || caller.get_text("/count/hat").await).await
    };
    let all_call = async |pods: &[&Server]| {
        calls(&a, pods).await?;
        let hellos = pods.iter().map(|it| format!("stock at 0.0.0.0:{}", it.port()));
        spreads_over(hellos, async || gateway.get_text("/hello").await).await
    };

    a.logged("cannot list resource").await?;
    cluster.grant().await?;
    let (ready, starting) = (json!({"ready": true}), json!({"ready": false}));
    cluster.put(&a, "east", ready.clone()).await?;
    cluster.put(&b, "west", ready.clone()).await?;
    cluster.put(&c, "east", starting).await?;
    all_call(&[&a, &b]).await?;
    calls(&b, &[&b]).await?;
    assert_eq!(gateway.get("/vague").send().await?.status(), 503);

    let stopping = json!({"ready": false, "serving": true, "terminating": true});
    cluster.put(&c, "east", ready.clone()).await?;
    cluster.put(&b, "west", stopping.clone()).await?;
    all_call(&[&a, &c]).await?;
    calls(&b, &[&a, &c]).await?;

    // From here on no call may fail.
    let mut traffic = Traffic::default();
    let (client, url) = (http(), format!("{}/count/hat", a.url()));
    traffic.add(move |_| {
        let request = client.get(&url);
        async move {
            tokio::time::sleep(Duration::from_millis(20)).await;
            text_of(request).await.map(drop)
        }
    });
    eventually_within(Duration::from_secs(180), "a watch to expire", async || {
        ensure!(a.log().contains("the watch of Kubernetes has expired"), "none has");
        Ok(())
    })
    .await?;
    cluster.put(&b, "west", ready).await?;
    all_call(&[&a, &b, &c]).await?;

    cluster.api.kill()?;
    eventually("the loss to be noticed", async || {
        ensure!(a.log().matches("cannot watch Kubernetes").count() > 1, "it is not");
        Ok(())
    })
    .await?;
    all_call(&[&a, &b, &c]).await?;
    cluster.api.restart().await?;
    cluster.send(Method::DELETE, &format!("{SLICES}/stock-{}", c.port()), json!({})).await?;
    all_call(&[&a, &b]).await?;

    // Pods that are stopping are better than none.
    cluster.put(&a, "east", stopping).await?;
    cluster.put(&b, "west", json!({"ready": false})).await?;
    all_call(&[&a]).await?;
    assert!(traffic.finish().await? > 100);
    Ok(())
}

/// Eureka's answer, Feign's copy and its balancer's cache each lag by half a minute, and nothing is told to hurry.
#[tokio::test(flavor = "multi_thread")]
async fn a_replacement_on_eureka_fails_no_call_from_feign_on_default_settings() -> Result<()> {
    let eureka = spring::eureka_server(Jvm::QuickStart)?.start().await?;
    let mut ledgers = Ledgers::default();
    ledgers.start(&eureka.url()).await?;
    ledgers.start(&eureka.url()).await?;
    let caller =
        App::new(Release::Current, "caller").registry(&eureka.url()).launch()?.start().await?;
    let (client, url) = (http(), format!("{}/call/ledger", caller.url()));
    eventually_within(Duration::from_secs(180), "a first call", async || {
        text_of(client.post(&url).query(&[("body", "first")])).await
    })
    .await?;

    let mut traffic = Traffic::default();
    traffic.add(move |number| {
        let request = client.post(&url).query(&[("body", number)]);
        async move {
            tokio::time::sleep(Duration::from_millis(50)).await;
            text_of(request).await.map(drop)
        }
    });
    ledgers.stop_oldest().await?;
    // A caller that still held the old instance would fail one of its next few calls.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let made = traffic.finish().await?;
    assert!(made > 100 && ledgers.calls_run()? == made + 1, "{made} calls were made");
    Ok(())
}
