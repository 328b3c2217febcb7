//! Replication with Eureka servers, against a recording stand-in. `tests/interop` has the real ones.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use flate2::write::GzEncoder;
use muster_harness::{Launch, Proxy, eventually, json_of};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::client::{Eureka, instance, start, start_with};

fn item(action: &str, id: &str, mut fields: Value) -> Value {
    (fields["action"], fields["appName"], fields["id"]) = (action.into(), "CART".into(), id.into());
    fields
}

fn register(id: &str, fields: Value) -> Value {
    item("Register", id, json!({"instanceInfo": instance("cart", id, fields)}))
}

async fn replicate(eureka: &Eureka, items: &[Value]) -> Result<Vec<Value>> {
    let request =
        eureka.request("POST peerreplication/batch/").json(&json!({"replicationList": items}));
    Ok(serde_json::from_value(json_of(request).await?["responseList"].take())?)
}

#[tokio::test]
async fn a_batch_is_answered_item_by_item() -> Result<()> {
    let (_server, eureka) = start().await?;
    let beat =
        |id, time| item("Heartbeat", id, json!({"lastDirtyTimestamp": time, "status": "UP"}));
    let (items, expected): (Vec<_>, Vec<_>) = [
        (register("a", json!({})), 200),
        (register("a", json!({"lastDirtyTimestamp": 999, "status": "STARTING"})), 200),
        (register("b", json!({"hostName": null})), 400),
        (beat("a", 999), 409),
        (beat("a", 1000), 200),
        (beat("a", 1001), 404),
        (beat("b", 1000), 404),
        (
            register(
                "c",
                json!({"status": "OUT_OF_SERVICE", "overriddenStatus": "OUT_OF_SERVICE"}),
            ),
            200,
        ),
        (item("DeleteStatusOverride", "c", json!({"status": "UNKNOWN"})), 200),
        (item("StatusUpdate", "a", json!({"status": "DOWN"})), 200),
        (item("Cancel", "b", json!({})), 404),
    ]
    .into_iter()
    .unzip();
    let answers = replicate(&eureka, &items).await?;
    assert_eq!(
        answers.iter().map(|answer| answer["statusCode"].clone()).collect::<Vec<_>>(),
        expected
    );
    assert_eq!(answers[0], json!({"statusCode": 200}));
    assert_eq!(answers[3]["responseEntity"]["status"], "UP");
    assert_eq!(eureka.summary("apps").await?, "a c #DOWN_1_UP_1_");

    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    write!(gzip, "{}", json!({"replicationList": [item("Cancel", "a", json!({}))]}))?;
    let request = eureka.request("POST peerreplication/batch").header("content-encoding", "gzip");
    json_of(request.header("content-type", "application/json").body(gzip.finish()?)).await?;
    assert_eq!(eureka.summary("apps").await?, "c #UP_1_");
    Ok(())
}

/// An Eureka server that has one instance, and notes what it is told.
struct StandIn {
    told: Mutex<Vec<String>>,
    listed: Mutex<Vec<Value>>,
    /// Its list is held back until this is closed.
    gate: Semaphore,
}

impl StandIn {
    async fn start() -> Result<(Arc<Self>, Proxy)> {
        let listed = Mutex::new(vec![
            instance("cart", "theirs", json!({})),
            instance("cart", "ours", json!({"sid": "muster"})),
        ]);
        let stand_in = Arc::new(Self { told: Mutex::default(), listed, gate: Semaphore::new(0) });
        let list = async |State(this): State<Arc<Self>>| {
            drop(this.gate.acquire().await);
            let instances = this.listed.lock().clone();
            Json(
                json!({"applications": {"application": [{"name": "CART", "instance": instances}]}}),
            )
        };
        let batch = async |State(this): State<Arc<Self>>, Json(batch): Json<Value>| {
            let items = batch["replicationList"].as_array().cloned().unwrap_or_default();
            let lines = items
                .iter()
                .map(|item| format!("{} {}", item["action"], item["id"]).replace('"', ""));
            this.told.lock().extend(lines);
            Json(json!({"responseList": vec![json!({"statusCode": 200}); items.len()]}))
        };
        let routes = Router::new()
            .route("/eureka/apps/", get(list))
            .route("/eureka/peerreplication/batch/", post(batch));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let link = Proxy::to(listener.local_addr()?).await?;
        tokio::spawn(axum::serve(listener, routes.with_state(Arc::clone(&stand_in))).into_future());
        Ok((stand_in, link))
    }

    /// Waits for `line`, and returns all that it has been told since the last call.
    async fn told(&self, line: &str) -> Result<Vec<String>> {
        eventually(line, async || {
            let mut told = self.told.lock();
            ensure!(told.iter().any(|heard| heard == line), "{told:?}");
            Ok(std::mem::take(&mut *told))
        })
        .await
    }
}

fn peer_of(link: &Proxy) -> Result<Launch> {
    Ok(Launch::muster("muster-registry")?.arg("--eureka-peers").arg(link.url()))
}

#[tokio::test]
async fn lists_are_refused_until_the_peer_has_been_copied() -> Result<()> {
    let (stand_in, link) = StandIn::start().await?;
    let (mut server, eureka) =
        start_with(peer_of(&link)?.ready_path("/actuator/health/liveness")).await?;
    eureka.register("cart", "early", json!({})).await?;
    for path in ["apps", "apps/delta", "apps/CART", "apps/CART/theirs", "vips/cart"] {
        assert_eq!(eureka.status(&format!("GET {path}")).await?, 503, "{path}");
    }
    stand_in.gate.close();
    assert_eq!(
        eventually("the copy", async || eureka.summary("apps").await).await?,
        "early theirs #UP_2_"
    );
    stand_in.told("Register early").await?;
    assert!(server.stop().await?.success());
    Ok(())
}

#[tokio::test]
async fn a_peer_hears_of_our_writes_and_never_of_its_own() -> Result<()> {
    let (stand_in, link) = StandIn::start().await?;
    stand_in.gate.close();
    let (_server, eureka) = start_with(peer_of(&link)?).await?;

    let status = json!({"status": "DOWN"});
    let theirs = [
        register("b", json!({})),
        item("Heartbeat", "b", json!({})),
        item("StatusUpdate", "b", status),
    ];
    replicate(&eureka, &theirs).await?;
    replicate(
        &eureka,
        &[item("DeleteStatusOverride", "b", json!({})), item("Cancel", "b", json!({}))],
    )
    .await?;
    eureka.register("cart", "z", json!({})).await?;
    assert_eq!(stand_in.told("Register z").await?, ["Register z"]);

    for (line, item) in [
        ("PUT apps/CART/z", "Heartbeat z"),
        ("PUT apps/CART/theirs/status?value=DOWN", "StatusUpdate theirs"),
        ("DELETE apps/CART/theirs/status", "DeleteStatusOverride theirs"),
        ("PUT apps/CART/theirs/metadata?k=v", "Register theirs"),
    ] {
        eureka.ok(line).await?;
        assert_eq!(stand_in.told(item).await?, [item]);
    }

    link.cut();
    eureka.ok("DELETE apps/CART/theirs").await?;
    eureka.register("cart", "z", json!({"leaseInfo": {"durationInSecs": 1}})).await?;
    let gone = async || {
        ensure!(eureka.summary("apps").await? == " #");
        Ok(())
    };
    eventually("the lease to lapse", gone).await?;
    link.heal();
    assert_eq!(stand_in.told("Cancel z").await?, ["Cancel theirs", "Cancel z"]);
    Ok(())
}

#[tokio::test]
async fn a_server_that_does_not_replicate_is_followed_by_its_list() -> Result<()> {
    let (stand_in, link) = StandIn::start().await?;
    let listed = |id, overridden: &str| {
        let status = if overridden == "UNKNOWN" { "UP" } else { overridden };
        let lease = json!({"durationInSecs": 2});
        instance(
            "cart",
            id,
            json!({"leaseInfo": lease, "status": status, "overriddenStatus": overridden}),
        )
    };
    *stand_in.listed.lock() = vec![listed("a", "UNKNOWN"), listed("b", "UNKNOWN")];
    stand_in.gate.close();
    let (server, eureka) = start_with(peer_of(&link)?).await?;
    let lists = async |expected: &str| {
        eventually(expected, async || {
            let summary = eureka.summary("apps").await?;
            ensure!(summary == expected, "{summary}");
            Ok(())
        })
        .await
    };

    // A copied lease lasts twice its duration, and has ended by the time this one does.
    eureka.register("cart", "timer", json!({"leaseInfo": {"durationInSecs": 5}})).await?;
    lists("a b #UP_2_").await?;
    *stand_in.listed.lock() = vec![listed("a", "OUT_OF_SERVICE"), listed("c", "UNKNOWN")];
    lists("a c #OUT_OF_SERVICE_1_UP_1_").await?;
    assert_eq!(server.metric("muster_registry_changes_total{kind=\"cancelled\"}").await?, 1);

    link.cut();
    server.logged("cannot follow a peer").await?;
    assert!(server.get_text("/actuator/health").await?.contains("cannot follow"));
    Ok(())
}
