//! The requests of a Spring client, which both servers get alike.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use flate2::read::GzDecoder;
use http::{Method, StatusCode, header};
use muster_harness::{Server, eventually_within};
use serde_json::Value;

use super::fleet::{Fleet, LEASE_SECONDS, Member, Service};
use crate::{
    connection::{Http, KnownGood},
    load::{CONNECTIONS, Load, Until},
};

/// Eureka keeps a change for 180 s, purges each 30 s, and caches its replies for 30 s more.
const LOG_FORGETS_WITHIN: Duration = Duration::from_secs(300);

const CHURN_PERIOD: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(super) struct EurekaApi<'a> {
    server: &'a Server,
    fleet: Fleet,
    writes: Cell<u64>,
}

impl<'a> EurekaApi<'a> {
    pub(super) fn new(server: &'a Server, fleet: Fleet) -> Self {
        Self { server, fleet, writes: Cell::new(0) }
    }

    /// Registers each instance in turn. Every record differs from the one that it replaces.
    pub(super) fn register(&self) -> Load<'_> {
        self.load(async |http, number| self.write(http, number).await)
    }

    async fn write(&self, http: &mut Http, number: u64) -> Result<()> {
        let member = self.fleet.member(number);
        let body = registration(&member, self.writes.replace(self.writes.get() + 1));
        let request = Http::request(Method::POST, &format!("/eureka/apps/{}", member.service))
            .header(header::CONTENT_TYPE, "application/json");
        http.send(request, body, StatusCode::NO_CONTENT).await.map(drop)
    }

    pub(super) fn heartbeat(&self) -> Load<'_> {
        self.load(async |http, number| {
            let Member { service, id, .. } = self.fleet.member(number);
            let path = format!("/eureka/apps/{service}/{id}?status=UP&lastDirtyTimestamp={EPOCH}");
            http.send(Http::request(Method::PUT, &path), "", StatusCode::OK).await.map(drop)
        })
    }

    pub(super) fn lookup(&self, service: Service) -> Load<'_> {
        let (path, known) = (format!("/eureka/apps/{}", service.name), KnownGood::default());
        self.load(async move |http, _| {
            let body = http.send(Http::request(Method::GET, &path), "", StatusCode::OK).await?;
            known.check(body, |body| {
                let reply: Value = serde_json::from_slice(body)?;
                let listed = reply["application"]["instance"].as_array().map_or(0, Vec::len);
                ensure!(listed == service.size, "{path} lists {listed} instances");
                Ok(())
            })
        })
    }

    pub(super) fn full_fetch(&self) -> Load<'_> {
        self.fetch("/eureka/apps/", self.fleet.size)
    }

    /// Changes `changed` instances, and waits until the delta holds those alone.
    pub(super) async fn delta(&self, changed: u64) -> Result<Load<'_>> {
        self.register().run(Until::Operations(changed)).await?;
        let delta = self.fetch("/eureka/apps/delta", changed);
        eventually_within(LOG_FORGETS_WITHIN, "the delta to forget older changes", async || {
            // Touching them again keeps them in the log however long this takes.
            self.register().run(Until::Operations(changed)).await?;
            let fetched = delta.run(Until::Operations(1)).await;
            if fetched.is_err() {
                tokio::time::sleep(Duration::from_secs(5)).await;
            }
            fetched
        })
        .await?;
        Ok(delta)
    }

    /// Full fetches, among which one instance registers again every [`CHURN_PERIOD`].
    ///
    /// Unpacking each new reply would slow the driver more than the server, so they are put in
    /// `replies`, for [`Self::check_full_fetches`].
    pub(super) fn full_fetch_in_churn<'b>(&'b self, replies: &'b RefCell<Vec<Bytes>>) -> Load<'b> {
        let next_write = Cell::new(Instant::now());
        self.load(async move |http, _| {
            if next_write.get() <= Instant::now() {
                next_write.set(Instant::now() + CHURN_PERIOD);
                self.write(http, self.writes.get()).await?;
            }
            let reply = fetch_gzip(http, "/eureka/apps/").await?;
            let mut replies = replies.borrow_mut();
            if !replies.iter().rev().take(CONNECTIONS).any(|seen| *seen == reply) {
                replies.push(reply);
            }
            Ok(())
        })
    }

    pub(super) fn check_full_fetches(&self, replies: &[Bytes]) -> Result<()> {
        replies.iter().try_for_each(|reply| self.check_list(reply, self.fleet.size))
    }

    fn fetch(&self, path: &'static str, expected: u64) -> Load<'_> {
        let known = KnownGood::default();
        self.load(async move |http, _| {
            let reply = fetch_gzip(http, path).await?;
            known.check(reply, |reply| self.check_list(reply, expected)).context(path)
        })
    }

    fn check_list(&self, gzip: &[u8], expected: u64) -> Result<()> {
        let json = std::io::read_to_string(GzDecoder::new(gzip))?;
        let listed = json.matches(r#""instanceId":"#).count();
        ensure!(listed as u64 == expected, "{listed} instances are listed, not {expected}");
        let hash = format!(r#""apps__hashcode":"UP_{}_""#, self.fleet.size);
        ensure!(json.contains(&hash), "the list lacks {hash}");
        Ok(())
    }

    fn load<'b>(&'b self, operation: impl AsyncFn(&mut Http, u64) -> Result<()> + 'b) -> Load<'b> {
        let connect = async || Http::connect(self.server.addr()).await;
        Load::new(self.server, CONNECTIONS, connect, operation)
    }
}

async fn fetch_gzip(http: &mut Http, path: &str) -> Result<Bytes> {
    let request = Http::request(Method::GET, path).header(header::ACCEPT_ENCODING, "gzip");
    http.send(request, "", StatusCode::OK).await
}

/// When every record was last dirty. On a tie the incoming record wins.
const EPOCH: u64 = 1_700_000_000_000;

fn registration(Member { service, id, ip }: &Member, build: u64) -> String {
    format!(
        concat!(
            r#"{{"instance":{{"instanceId":"{id}","app":"{app}","hostName":"{ip}","ipAddr":"{ip}","#,
            r#""status":"UP","overriddenStatus":"UNKNOWN","countryId":1,"#,
            r#""port":{{"$":8080,"@enabled":"true"}},"securePort":{{"$":443,"@enabled":"false"}},"#,
            r#""dataCenterInfo":{{"@class":"com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo","name":"MyOwn"}},"#,
            r#""leaseInfo":{{"renewalIntervalInSecs":30,"durationInSecs":{lease}}},"#,
            r#""metadata":{{"management.port":"8080","zone":"z1","build":"{build}"}},"#,
            r#""homePageUrl":"http://{ip}:8080/","statusPageUrl":"http://{ip}:8080/actuator/info","#,
            r#""healthCheckUrl":"http://{ip}:8080/actuator/health","#,
            r#""vipAddress":"{service}","secureVipAddress":"{service}","lastDirtyTimestamp":"{dirty}"}}}}"#,
        ),
        id = id,
        app = service.to_uppercase(),
        ip = ip,
        lease = LEASE_SECONDS,
        build = build,
        service = service,
        dirty = EPOCH,
    )
}
