//! Instances that come and go over the Eureka API, and a client that follows the registry by its deltas.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use anyhow::{Result, ensure};
use muster_harness::{http, json_of, text_of};
use parking_lot::Mutex;
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::listing::Listing;

pub(crate) const SERVICE: &str = "legacy";

/// The ids are used over and over, as the registry rightly remembers each one that has gone for over an hour.
const INSTANCES: usize = 20;
const RUNNING: usize = 14;
/// These never leave. They are enough to count as a mass loss when they are cut off.
const STEADY: usize = 8;

const PACE: Duration = Duration::from_millis(500);
const RENEWAL: Duration = Duration::from_secs(3);
const LEASE: Duration = Duration::from_secs(12);
const TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) fn ids() -> impl Iterator<Item = String> {
    (0..INSTANCES).map(id)
}

fn id(number: usize) -> String {
    format!("{SERVICE}-{number}")
}

/// Nothing listens there, so the aggregator has sources that it keeps trying.
pub(crate) fn port(number: usize) -> u16 {
    1000 + number as u16
}

/// The body of a registration.
pub(crate) fn instance(service: &str, id: &str, port: u16) -> Value {
    json!({ "instance": {
        "instanceId": id, "app": service, "vipAddress": service, "status": "UP",
        "hostName": "127.0.0.1", "ipAddr": "127.0.0.1", "port": { "$": port, "@enabled": "true" },
        "dataCenterInfo": { "name": "MyOwn" },
        "leaseInfo": { "renewalIntervalInSecs": RENEWAL.as_secs(), "durationInSecs": LEASE.as_secs() },
    }})
}

/// What the client shares with the rest of the run.
pub(crate) struct Legacy {
    pub(crate) running: Mutex<BTreeSet<String>>,
    pub(crate) copy: Mutex<Listing>,
}

impl Legacy {
    pub(crate) fn new() -> Self {
        Self { running: Mutex::new(ids().take(RUNNING).collect()), copy: Mutex::default() }
    }

    /// Replaces one instance with another, for ever. Their number stays the same, and so should what they cost.
    pub(crate) async fn churn(&self) {
        loop {
            sleep(PACE).await;
            let [old, new] = [(); 2].map(|()| id(fastrand::usize(STEADY..INSTANCES)));
            let mut running = self.running.lock();
            if !running.contains(&new) && running.remove(&old) {
                running.insert(new);
            }
        }
    }

    /// Stays with one node until a request to it fails, and then moves to the next, as Eureka's own client does.
    pub(crate) async fn keep_talking_to(&self, nodes: &[String]) {
        let mut session = Session { legacy: self, http: http(), node: "", renewed: HashMap::new() };
        for node in nodes.iter().cycle() {
            session.node = node;
            while session.report().await.is_ok() && session.fetch().await.is_ok() {
                sleep(PACE).await;
            }
            sleep(PACE).await;
        }
    }
}

struct Session<'a> {
    legacy: &'a Legacy,
    http: Client,
    node: &'a str,
    /// The instances that may be registered, with their last renewal.
    renewed: HashMap<String, Option<Instant>>,
}

impl Session<'_> {
    async fn report(&mut self) -> Result<()> {
        for (number, id) in ids().enumerate() {
            let path = format!("/{SERVICE}/{id}");
            let running = self.legacy.running.lock().contains(&id);
            if running {
                let last = *self.renewed.entry(id.clone()).or_default();
                if last.is_some_and(|last| last.elapsed() < RENEWAL) {
                    continue;
                }
                if last.is_none() || !self.is_known(Method::PUT, &path).await? {
                    self.register(number).await?;
                }
                self.renewed.insert(id, Some(Instant::now()));
            } else if self.renewed.contains_key(&id) {
                self.is_known(Method::DELETE, &path).await?;
                self.renewed.remove(&id);
            }
        }
        Ok(())
    }

    async fn register(&self, number: usize) -> Result<()> {
        let instance = instance(SERVICE, &id(number), port(number));
        text_of(self.request(Method::POST, &format!("/{SERVICE}")).json(&instance)).await.map(drop)
    }

    async fn is_known(&self, method: Method, path: &str) -> Result<bool> {
        let status = self.request(method, path).send().await?.status();
        ensure!(status.is_success() || status == StatusCode::NOT_FOUND, "it answered {status}");
        Ok(status.is_success())
    }

    /// Applies a delta, and fetches in full only if the hash then disagrees.
    async fn fetch(&self) -> Result<()> {
        let mut copy = self.legacy.copy.lock().clone();
        let delta = json_of(self.request(Method::GET, "/delta")).await?;
        copy.apply_eureka(&delta)?;
        if delta["applications"]["apps__hashcode"] != copy.eureka_hash() {
            copy = Listing::default();
            copy.apply_eureka(&json_of(self.request(Method::GET, "")).await?)?;
        }
        *self.legacy.copy.lock() = copy;
        Ok(())
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/eureka/apps{path}", self.node)).timeout(TIMEOUT)
    }
}
