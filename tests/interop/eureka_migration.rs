//! Two real Eureka servers are replaced by Muster, one at a time and from the same file, under running applications.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_harness::spring::{App, Jvm, Release, eureka_server};
use muster_harness::{Launch, Server, binary, eventually, free_port, text_of};
use muster_proto::registry::registry_client::RegistryClient;
use muster_proto::registry::{CancelRequest, Instance, InstanceKey, RegisterRequest};
use reqwest::Method;
use serde_json::{Value, json};

/// The servers' `application.yml`. The settings under `eureka.server` only make the test quicker.
const CLUSTER: &str = "
spring.application.name: registry
server.address: 127.0.0.1
eureka:
  instance.hostname: localhost
  client:
    register-with-eureka: true
    fetch-registry: true
    service-url.defaultZone: http://localhost:${PORT1}/eureka/,http://localhost:${PORT2}/eureka/
  server:
    my-url: http://localhost:${server.port}/eureka/
    use-read-only-response-cache: false
    registry-sync-retries: 0
    peer-node-read-timeout-ms: 10000
---
spring.config.activate.on-profile: peer1
server.port: ${PORT1}
---
spring.config.activate.on-profile: peer2
server.port: ${PORT2}
";

struct Cluster<'a> {
    file: &'a Path,
    ports: [u16; 2],
}

impl Cluster<'_> {
    async fn eureka(&self, node: usize) -> Result<Server> {
        let file = format!("--spring.config.additional-location=file:{}", self.file.display());
        self.start(eureka_server(Jvm::QuickStart)?.arg(file), node).await
    }

    async fn muster(&self, node: usize) -> Result<Server> {
        let launch = Launch::program("muster-registry", binary("muster-registry")?);
        self.start(
            launch
                .args(["--data-dir", "{dir}", "--allow-anonymous", "--spring-config"])
                .arg(self.file),
            node,
        )
        .await
    }

    async fn start(&self, launch: Launch, node: usize) -> Result<Server> {
        let launch =
            launch.env("PORT1", self.ports[0].to_string()).env("PORT2", self.ports[1].to_string());
        launch
            .env("SPRING_PROFILES_ACTIVE", format!("peer{}", node + 1))
            .port(self.ports[node])
            .start()
            .await
    }

    async fn app(&self, release: Release, name: &str) -> Result<Server> {
        let [first, second] = self.ports.map(|port| format!("http://localhost:{port}"));
        App::new(release, name).registry(&first).registry(&second).eager().launch()?.start().await
    }
}

/// Waits until `node` shows an instance that passes `check`, or with `Null` shows none.
async fn shown(node: &Server, key: &str, check: impl Fn(&Value) -> bool) -> Result<Value> {
    eventually(&format!("{} to show a change of {key}", node.name()), async || {
        let response = node
            .get(&format!("/eureka/apps/{key}"))
            .header("accept", "application/json")
            .send()
            .await?;
        let instance = if response.status() == 404 {
            Value::Null
        } else {
            response.json::<Value>().await?["instance"].take()
        };
        ensure!(check(&instance), "it shows {instance}");
        Ok(instance)
    })
    .await
}

/// Takes an instance through its whole life on one node, and follows it on the other.
async fn replicates(from: &Server, to: &Server, id: &str) -> Result<()> {
    let key = format!("PROBE/{id}");
    let write = async |node: &Server, method, rest| {
        text_of(node.request(method, &format!("/eureka/apps/{key}{rest}"))).await
    };
    let instance = json!({
        "instanceId": id, "app": "PROBE", "hostName": "localhost", "ipAddr": "127.0.0.1", "lastDirtyTimestamp": 1000,
        "dataCenterInfo": {"@class": "com.netflix.appinfo.MyDataCenterInfo", "name": "MyOwn"},
    });
    text_of(from.post("/eureka/apps/PROBE").json(&json!({"instance": instance}))).await?;
    let copy = shown(to, &key, |it| it["lastDirtyTimestamp"] == "1000").await?;

    let renewed_at = |instance: &Value| instance["leaseInfo"]["lastRenewalTimestamp"].as_u64();
    write(from, Method::PUT, "?lastDirtyTimestamp=1000").await?;
    shown(to, &key, |it| renewed_at(it) > renewed_at(&copy)).await?;

    write(from, Method::PUT, "/metadata?colour=red").await?;
    shown(to, &key, |it| it["metadata"]["colour"] == "red").await?;
    write(from, Method::PUT, "/status?value=OUT_OF_SERVICE").await?;
    shown(to, &key, |it| it["status"] == "OUT_OF_SERVICE").await?;
    write(from, Method::DELETE, "/status?value=UP").await?;
    shown(to, &key, |it| it["status"] == "UP" && it["overriddenStatus"] == "UNKNOWN").await?;
    write(from, Method::DELETE, "").await?;
    shown(to, &key, Value::is_null).await.map(drop)
}

async fn grpc_instances_reach_eureka(muster: &Server, eureka: &Server) -> Result<()> {
    let mut registry =
        RegistryClient::new(tonic::transport::Endpoint::new(muster.url())?.connect().await?);
    let (service, id) = ("native".to_owned(), "n1".to_owned());
    let instance = Instance {
        service: service.clone(),
        id: id.clone(),
        host: "localhost".into(),
        port: 9,
        ..Instance::default()
    };
    registry
        .register(RegisterRequest { instance: Some(instance), ..RegisterRequest::default() })
        .await?;
    shown(eureka, "NATIVE/n1", |it| it["vipAddress"] == "native" && it["port"]["$"] == 9).await?;
    registry
        .cancel(CancelRequest { key: Some(InstanceKey { service, id }), last_stamp: None })
        .await?;
    shown(eureka, "NATIVE/n1", Value::is_null).await.map(drop)
}

async fn sees_and_calls(app: &Server, service: &str) -> Result<()> {
    let instances = app.get_json(&format!("/instances/{service}")).await?;
    ensure!(
        instances.as_array().is_some_and(|all| all.len() == 1),
        "{} lists {instances} for {service}",
        app.name()
    );
    app.get_text(&format!("/call/{service}")).await.map(drop)
}

/// Long enough for each application to send a heartbeat, poll, and refresh its balancer, at a second each.
async fn let_applications_poll() {
    tokio::time::sleep(Duration::from_secs(4)).await;
}

#[tokio::test]
async fn a_live_cluster_moves_to_muster_and_no_application_loses_sight_of_another() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let cluster = Cluster {
        file: &folder.path().join("application.yml"),
        ports: [free_port()?, free_port()?],
    };
    std::fs::write(cluster.file, CLUSTER)?;
    let (mut first, mut second) = tokio::try_join!(cluster.eureka(0), cluster.eureka(1))?;
    let (cart, shop) = tokio::try_join!(
        cluster.app(Release::Current, "cart"),
        cluster.app(Release::Hoxton, "shop")
    )?;
    let in_sight =
        async || tokio::try_join!(sees_and_calls(&cart, "shop"), sees_and_calls(&shop, "cart"));
    eventually("both Eureka servers to list both applications", async || {
        for (node, app) in
            [(&first, "CART"), (&first, "SHOP"), (&second, "CART"), (&second, "SHOP")]
        {
            node.get_json(&format!("/eureka/apps/{app}")).await?;
        }
        Ok(())
    })
    .await?;
    let_applications_poll().await;
    eventually("the applications to find each other", in_sight).await?;

    let stage = Cell::new("at the start");
    let watch = async {
        loop {
            in_sight().await.with_context(|| stage.get())?;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let migrate = async {
        stage.set("while the first node was replaced");
        first.stop().await?;
        let first = cluster.muster(0).await?;
        replicates(&first, &second, "to-eureka").await?;
        replicates(&second, &first, "to-muster").await?;
        grpc_instances_reach_eureka(&first, &second).await?;
        let_applications_poll().await;

        stage.set("while the second node was replaced");
        second.stop().await?;
        let_applications_poll().await;
        let _second = cluster.muster(1).await?;

        stage.set("once only the second Muster node was left");
        drop(first);
        let_applications_poll().await;
        anyhow::Ok(())
    };
    tokio::select! {
        lost_sight = watch => lost_sight,
        migrated = migrate => migrated,
    }
}

#[tokio::test]
async fn a_server_that_has_not_been_told_of_muster_is_followed() -> Result<()> {
    let launch = eureka_server(Jvm::QuickStart)?;
    let eureka = launch.arg("--eureka.server.use-read-only-response-cache=false").start().await?;
    let register = async |id: &str| {
        let instance = json!({
            "instanceId": id, "app": "PROBE", "hostName": "localhost", "ipAddr": "127.0.0.1",
            "dataCenterInfo": {"@class": "com.netflix.appinfo.MyDataCenterInfo", "name": "MyOwn"},
            "leaseInfo": {"durationInSecs": 3, "renewalIntervalInSecs": 1},
        });
        text_of(eureka.post("/eureka/apps/PROBE").json(&json!({"instance": instance}))).await
    };
    let write = async |method, rest: &str| {
        text_of(eureka.request(method, &format!("/eureka/apps/PROBE/{rest}"))).await
    };
    register("early").await?;
    let launch = Launch::muster("muster-registry")?;
    let muster = launch.args(["--eureka-peers", &eureka.url()]).start().await?;

    let renew = async {
        loop {
            write(Method::PUT, "early").await?;
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    let follow = async {
        register("late").await?;
        shown(&muster, "PROBE/late", |it| it["status"] == "UP").await?;
        write(Method::PUT, "late/status?value=OUT_OF_SERVICE").await?;
        shown(&muster, "PROBE/late", |it| it["status"] == "OUT_OF_SERVICE").await?;
        write(Method::DELETE, "late").await?;
        shown(&muster, "PROBE/late", Value::is_null).await?;
        // The first copy's lease has ended by now.
        shown(&muster, "PROBE/early", |it| it["status"] == "UP").await.map(drop)
    };
    tokio::select! {
        failed = renew => failed,
        followed = follow => followed,
    }
}
