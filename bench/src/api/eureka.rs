//! The requests of a Spring client, which Muster and Eureka get alike.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use flate2::read::GzDecoder;
use http::{Method, Request, StatusCode, header, request};
use muster_harness::{
    Launch, eventually_within,
    spring::{self, Jvm},
};

use super::http_load;
use crate::{
    connection::{Http, KnownGood},
    fleet::{Fleet, LEASE_SECONDS, Member, Service, metadata},
    load::{Load, Until},
    plan::millis_since,
    servers::{Contender, Settings, set_up_jvm},
};

pub(crate) const EUREKA: &str = "Eureka";

/// Muster's delta has every instance for 180 s after a start.
const LOG_FORGETS_WITHIN: Duration = Duration::from_secs(200);

const APPS: &str = "/eureka/apps/";
const DELTA: &str = "/eureka/apps/delta";

pub(crate) fn launch(settings: Settings) -> Result<Launch> {
    Ok(set_up_jvm(spring::eureka_server(Jvm::Default)?, settings))
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Format {
    Json,
    Xml,
}

impl Format {
    fn get(self, path: &str) -> request::Builder {
        let accept = match self {
            Self::Json => "application/json",
            Self::Xml => "application/xml",
        };
        Request::get(path).header(header::ACCEPT, accept)
    }

    fn get_gzip(self, path: &str) -> request::Builder {
        self.get(path).header(header::ACCEPT_ENCODING, "gzip")
    }

    /// What a reply has once for each instance.
    pub(crate) fn marker(self) -> &'static str {
        match self {
            Self::Json => r#""instanceId":"#,
            Self::Xml => "<instanceId>",
        }
    }
}

#[derive(Debug)]
pub(crate) struct EurekaApi<'a> {
    server: &'a Contender,
    fleet: Fleet,
    writes: Cell<u64>,
    /// Full fetches from the churn, for [`Self::check_churn`].
    unchecked: RefCell<Vec<Bytes>>,
}

impl<'a> EurekaApi<'a> {
    /// For a server that has the fleet.
    pub(crate) fn new(server: &'a Contender, fleet: Fleet) -> Self {
        Self { server, fleet, writes: Cell::new(0), unchecked: RefCell::default() }
    }

    /// Registers the fleet.
    pub(crate) async fn filled(server: &'a Contender, fleet: Fleet) -> Result<Self> {
        let api = Self::new(server, fleet);
        api.change(fleet.size).await?;
        Ok(api)
    }

    /// Registers each instance in turn. Every record differs from the one that it replaces.
    pub(crate) fn register(&self) -> Load<'_> {
        http_load(self.server, async |http, number| self.write(http, number).await)
    }

    /// Registers the fleet's first `count` instances.
    pub(crate) async fn change(&self, count: u64) -> Result<()> {
        self.register().run(Until::Operations(count)).await.map(drop)
    }

    async fn write(&self, http: &mut Http, number: u64) -> Result<()> {
        register(http, self.fleet.member(number), self.writes.replace(self.writes.get() + 1)).await
    }

    pub(crate) fn heartbeat(&self) -> Load<'_> {
        http_load(self.server, async |http, number| {
            heartbeat(http, self.fleet.member(number)).await
        })
    }

    pub(crate) fn lookup(&self, service: Service, format: Format) -> Load<'_> {
        let known = KnownGood::default();
        http_load(self.server, async move |http, _| {
            known.check(look_up(http, service, format).await?, |it| {
                service.check(it, format.marker())
            })
        })
    }

    /// The length of a lookup's reply.
    pub(crate) async fn lookup_bytes(&self, service: Service) -> Result<usize> {
        let mut http = Http::connect(self.server.addr()).await?;
        Ok(look_up(&mut http, service, Format::Json).await?.len())
    }

    /// A lookup whose cached reply has just been outdated, with the registration that did that.
    pub(crate) fn lookup_after_change(&self) -> Load<'_> {
        let (service, format) = (Fleet::LARGE, Format::Json);
        let load = http_load(self.server, async move |http, number| {
            self.write(http, number % service.size as u64).await?;
            service.check(&look_up(http, service, format).await?, format.marker())
        });
        load.connections(1)
    }

    pub(crate) fn full_fetch(&self, format: Format) -> Load<'_> {
        self.fetch(APPS, format, self.fleet.size)
    }

    pub(crate) async fn full_fetch_millis(&self, format: Format) -> Result<f64> {
        let (mut http, started) = (Http::connect(self.server.addr()).await?, Instant::now());
        let reply = http.send(format.get_gzip(APPS), "", StatusCode::OK).await?;
        let took = millis_since(started);
        self.check_list(&reply, format, self.fleet.size).map(|()| took)
    }

    /// Fetches the delta whatever it holds, to warm that up.
    pub(crate) fn any_delta(&self) -> Load<'_> {
        http_load(self.server, async |http, _| {
            http.send(Format::Json.get_gzip(DELTA), "", StatusCode::OK).await.map(drop)
        })
    }

    /// Changes `changed` instances, and waits until the delta holds those alone.
    pub(crate) async fn delta(&self, changed: u64) -> Result<Load<'_>> {
        let delta = self.fetch(DELTA, Format::Json, changed);
        eventually_within(LOG_FORGETS_WITHIN, "the delta to forget older changes", async || {
            // Touching them again keeps them in the log however long this takes.
            self.change(changed).await?;
            let fetched = delta.run_on(1, Until::Operations(1)).await;
            if fetched.is_err() {
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
            fetched
        })
        .await?;
        Ok(delta)
    }

    /// Full fetches amid 100 writes a second.
    pub(crate) fn full_fetch_in_churn(&self) -> Load<'_> {
        self.full_fetch_amid_changes(Duration::from_millis(10))
    }

    /// A full fetch whose cached reply has just been outdated, with the registration that did that.
    pub(crate) fn full_fetch_after_change(&self) -> Load<'_> {
        self.full_fetch_amid_changes(Duration::ZERO).connections(1)
    }

    /// Unpacking each new reply would slow the driver more than the server, so those after the
    /// first, fourth, sixteenth change and so on are kept for [`Self::check_churn`].
    fn full_fetch_amid_changes(&self, period: Duration) -> Load<'_> {
        let (next_change, changes) = (Cell::new(Instant::now()), Cell::new(0_u64));
        http_load(self.server, async move |http, _| {
            let mut keep = false;
            if next_change.get() <= Instant::now() {
                next_change.set(Instant::now() + period);
                changes.set(changes.get() + 1);
                keep = changes.get() == 4_u64.pow(changes.get().ilog(4));
                self.write(http, self.writes.get()).await?;
            }
            let reply = http.send(Format::Json.get_gzip(APPS), "", StatusCode::OK).await?;
            self.unchecked.borrow_mut().extend(keep.then_some(reply));
            Ok(())
        })
    }

    pub(crate) fn check_churn(&self) -> Result<()> {
        let check = |reply: &Bytes| self.check_list(reply, Format::Json, self.fleet.size);
        self.unchecked.take().iter().try_for_each(check)
    }

    fn fetch(&self, path: &'static str, format: Format, expected: u64) -> Load<'_> {
        let known = KnownGood::default();
        http_load(self.server, async move |http, _| {
            let reply = http.send(format.get_gzip(path), "", StatusCode::OK).await?;
            known.check(reply, |reply| self.check_list(reply, format, expected)).context(path)
        })
    }

    fn check_list(&self, gzip: &[u8], format: Format, expected: u64) -> Result<()> {
        let text = std::io::read_to_string(GzDecoder::new(gzip))?;
        let listed = text.matches(format.marker()).count();
        ensure!(listed as u64 == expected, "{listed} instances are listed, not {expected}");
        let hash = format!("UP_{}_", self.fleet.size);
        ensure!(text.contains(&hash), "the list lacks the hash {hash}");
        Ok(())
    }
}

pub(crate) async fn register(http: &mut Http, member: Member, build: u64) -> Result<()> {
    let request = Http::request(Method::POST, &format!("{APPS}{}", member.service))
        .header(header::CONTENT_TYPE, "application/json");
    http.send(request, registration(&member, build), StatusCode::NO_CONTENT).await.map(drop)
}

pub(crate) async fn heartbeat(http: &mut Http, Member { service, id, .. }: Member) -> Result<()> {
    let path = format!("{APPS}{service}/{id}?status=UP&lastDirtyTimestamp={EPOCH}");
    http.send(Http::request(Method::PUT, &path), "", StatusCode::OK).await.map(drop)
}

pub(crate) async fn look_up(http: &mut Http, service: Service, format: Format) -> Result<Bytes> {
    http.send(format.get(&format!("{APPS}{}", service.name)), "", StatusCode::OK).await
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
            r#""metadata":{metadata},"#,
            r#""homePageUrl":"http://{ip}:8080/","statusPageUrl":"http://{ip}:8080/actuator/info","#,
            r#""healthCheckUrl":"http://{ip}:8080/actuator/health","#,
            r#""vipAddress":"{service}","secureVipAddress":"{service}","lastDirtyTimestamp":"{dirty}"}}}}"#,
        ),
        id = id,
        app = service.to_uppercase(),
        ip = ip,
        lease = LEASE_SECONDS,
        metadata = metadata(build),
        service = service,
        dirty = EPOCH,
    )
}
