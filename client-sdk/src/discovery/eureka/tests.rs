//! The rules of time, on a stand-in for Eureka with a paused clock. The interop suite has the real server.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use muster_net::{Address, Dialer, MemoryNetwork};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    Muster,
    discovery::{Problem, Roster, Status},
};

const POLL: Duration = Duration::from_secs(30);

/// Gives each request the answer whose key begins its line, or else 404.
#[derive(Default)]
struct Script {
    answers: Vec<(&'static str, u16, String)>,
    asked: Vec<(String, Value)>,
}

#[derive(Clone, Default)]
struct Eureka(Arc<Mutex<Script>>);

impl Eureka {
    async fn start() -> (Self, Muster) {
        let (eureka, network) = (Self::default(), MemoryNetwork::default());
        let (mut connections, served) =
            (network.listen("eureka:1".parse().unwrap()), eureka.clone());
        tokio::spawn(async move {
            while let Some(io) = connections.recv().await {
                let eureka = served.clone();
                let service = service_fn(move |request| eureka.clone().serve(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(io), service));
            }
        });
        let muster = Muster::builder("orders").registry("eureka:1").zone("a").weight(3);
        let muster = muster.dialer(Dialer::in_memory(network)).without_config_server();
        (eureka, muster.connect().await.unwrap())
    }

    async fn serve(self, request: Request<Incoming>) -> Result<Response<String>, Infallible> {
        let line = format!("{} {}", request.method(), request.uri().path());
        let body = request.into_body().collect().await.unwrap().to_bytes();
        let mut script = self.0.lock();
        let answer =
            script.answers.iter().rfind(|(start, ..)| format!("{line} ").starts_with(start));
        let (status, text) = answer.map_or((404, String::new()), |it| (it.1, it.2.clone()));
        if !line.starts_with("OPTIONS") {
            script.asked.push((line, serde_json::from_slice(&body).unwrap_or_default()));
        }
        Ok(Response::builder().status(status).body(text).unwrap())
    }

    fn answer(&self, start: &'static str, status: u16) {
        self.0.lock().answers.push((start, status, String::new()));
    }

    /// Each instance is an id and an action.
    fn list(&self, start: &'static str, hash: &str, instances: &[(&str, &str)]) {
        let instance = |(id, action): &(&str, &str)| {
            json!({"instanceId": id, "hostName": "127.0.0.1", "ipAddr": "127.0.0.1", "app": "STOCK-V2",
                "port": u16::from(id.as_bytes()[0]), "vipAddress": "Stock", "actionType": action,
                "dataCenterInfo": {"name": "MyOwn"}, "metadata": {"zone": "b", "weight": "2"}})
        };
        let application = json!([{"instance": instances.iter().map(instance).collect::<Vec<_>>()}]);
        let list = json!({"applications": {"apps__hashcode": hash, "application": application}});
        self.0.lock().answers.push((start, 200, list.to_string()));
    }

    /// The requests since it was last asked, and the body of the last.
    fn asked(&self) -> (String, Value) {
        let asked = std::mem::take(&mut self.0.lock().asked);
        let lines: Vec<_> =
            asked.iter().map(|(line, _)| line.replace("/eureka/apps/", "")).collect();
        (
            lines.join(", "),
            asked.last().map(|(_, body)| body["instance"].clone()).unwrap_or_default(),
        )
    }
}

fn callable(roster: &Roster) -> String {
    roster.view().members().iter().map(|member| member.instance().id.clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn an_instance_renews_registers_again_when_forgotten_and_waits_out_the_caches() {
    let (eureka, muster) = Eureka::start().await;
    [("POST", 204), ("PUT", 200), ("DELETE", 200)]
        .into_iter()
        .for_each(|(a, b)| eureka.answer(a, b));
    let lease = muster.register_at(Address::new("h", 81, false), Status::Up).await.unwrap();
    let (asked, first) = eureka.asked();
    assert_eq!(asked, "POST ORDERS");
    assert_eq!(first["metadata"], json!({"weight": "3", "zone": "a"}));
    assert_eq!((&first["vipAddress"], &first["port"]["$"]), (&json!("orders"), &json!(81)));

    sleep(POLL + POLL / 2).await;
    assert_eq!(eureka.asked().0, "PUT ORDERS/h%3Aorders%3A81");
    eureka.answer("PUT", 404);
    sleep(POLL).await;
    let (asked, second) = eureka.asked();
    assert_eq!(asked, "PUT ORDERS/h%3Aorders%3A81, POST ORDERS");
    assert!(second["lastDirtyTimestamp"].as_str() > first["lastDirtyTimestamp"].as_str());

    let began = Instant::now();
    assert!(lease.drain(lease.drain_timeout()).await.laggards.is_empty());
    assert_eq!((began.elapsed().as_secs(), &eureka.asked().1["status"]), (95, &json!("DOWN")));
    lease.deregister().await;
    assert_eq!(eureka.asked().0, "DELETE ORDERS/h%3Aorders%3A81");
}

#[tokio::test(start_paused = true)]
async fn deltas_are_followed_and_a_wrong_hash_brings_the_whole_list() {
    const ALL: &str = "GET /eureka/apps/ ";
    const DELTA: &str = "GET /eureka/apps/delta";
    let (eureka, muster) = Eureka::start().await;
    eureka.list(ALL, "UP_2_", &[("a", "ADDED"), ("b", "ADDED")]);
    let stock = muster.discover("stock");
    let first = stock.settled().await.instances()[0].clone();
    assert_eq!((&*callable(&stock), &*first.zone, first.weight), ("ab", "b", 2));
    assert_eq!(muster.discover("stock-v2").settled().await.members().len(), 2);
    sleep(POLL / 2).await;
    assert_eq!(eureka.asked().0, "GET ");

    eureka.list(DELTA, "UP_2_", &[("c", "ADDED"), ("a", "DELETED")]);
    sleep(POLL).await;
    let version = stock.version();
    sleep(POLL).await;
    assert_eq!((&*callable(&stock), stock.version()), ("bc", version));
    assert_eq!(eureka.asked().0, "GET delta, GET delta");

    // The server has restarted, and only one instance has come back so far. The others may still answer.
    eureka.list(DELTA, "UP_1_", &[("d", "ADDED")]);
    eureka.list(ALL, "UP_1_", &[("d", "ADDED")]);
    sleep(POLL).await;
    assert_eq!(eureka.asked().0, "GET delta, GET ");
    assert_eq!((&*callable(&stock), stock.view().instances().len()), ("bcd", 1));
}

#[tokio::test(start_paused = true)]
async fn a_server_of_another_kind_or_a_wrong_password_is_named_and_not_asked_often() {
    for (status, words) in [(404, "neither Muster's registry nor Eureka"), (401, "and password")] {
        let (eureka, muster) = Eureka::start().await;
        eureka.answer("", status);
        let refusal = muster.register("127.0.0.1:81".parse().unwrap()).await.unwrap_err();
        assert!(refusal.to_string().contains(words), "{refusal}");
        let stock = muster.discover("stock");
        let problem = stock.settled().await.problem().map(Problem::to_string).unwrap();
        assert!(problem.contains(words), "{problem}");
        eureka.asked();
        sleep(2 * POLL).await;
        assert!(eureka.0.lock().asked.len() <= 4);
    }
}
