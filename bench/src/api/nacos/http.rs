//! Nacos's first HTTP API.

use std::{cell::Cell, time::Duration};

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::{Method, StatusCode, header};
use muster_harness::eventually_within;

use super::{GROUP, MARKER, Nacos};
use crate::{
    api::http_load,
    connection::Http,
    fleet::{Fleet, Member, Service, metadata},
    load::{Load, Until},
    servers::Contender,
};

const CONFIGS: &str = "/nacos/v1/cs/configs";

#[derive(Debug)]
pub(crate) struct NacosHttp<'a> {
    server: &'a Contender,
    fleet: Fleet,
    writes: Cell<u64>,
}

impl<'a> NacosHttp<'a> {
    /// Registers the fleet.
    pub(crate) async fn filled(nacos: &'a Nacos, fleet: Fleet) -> Result<Self> {
        let api = Self { server: &nacos.server, fleet, writes: Cell::new(0) };
        api.register().run(Until::Operations(fleet.size)).await?;
        Ok(api)
    }

    /// Registers each instance in turn. Every record differs from the one that it replaces.
    pub(crate) fn register(&self) -> Load<'_> {
        http_load(self.server, async |http, number| {
            let Member { service, ip, .. } = self.fleet.member(number);
            let (ip, metadata) =
                (ip.to_string(), metadata(self.writes.replace(self.writes.get() + 1)));
            let form = [
                ("serviceName", &*service),
                ("ip", &ip),
                ("port", "8080"),
                ("metadata", &metadata),
            ];
            post(http, "/nacos/v1/ns/instance", &form, "ok").await
        })
    }

    /// The light heartbeat, which leaves the record out.
    pub(crate) fn heartbeat(&self) -> Load<'_> {
        http_load(self.server, async |http, number| {
            let Member { service, ip, .. } = self.fleet.member(number);
            let path =
                format!("/nacos/v1/ns/instance/beat?serviceName={service}&ip={ip}&port=8080");
            let reply = http.send(Http::request(Method::PUT, &path), "", StatusCode::OK).await?;
            ensure!(str::from_utf8(&reply)?.contains(":10200"), "it answered {reply:?}");
            Ok(())
        })
    }

    pub(crate) fn lookup(&self, service: Service) -> Load<'_> {
        let path = format!("/nacos/v1/ns/instance/list?serviceName={}", service.name);
        http_load(self.server, async move |http, _| service.check(&http.get(&path).await?, MARKER))
    }
}

impl Nacos {
    /// Stores each text under its index, and reads them back.
    pub(crate) async fn publish(&self, texts: &[Bytes]) -> Result<()> {
        let mut http = Http::connect(self.server.addr()).await?;
        for (index, text) in texts.iter().enumerate() {
            let (id, text) = (index.to_string(), str::from_utf8(text)?);
            post(
                &mut http,
                CONFIGS,
                &[("dataId", &id), ("group", GROUP), ("content", text)],
                "true",
            )
            .await?;
        }
        eventually_within(Duration::from_secs(2), "r-nacos to store the texts", async || {
            self.read(texts).run(Until::Operations(texts.len() as u64)).await.map(drop)
        })
        .await
    }

    /// Reads each published text in turn.
    pub(crate) fn read<'a>(&'a self, texts: &'a [Bytes]) -> Load<'a> {
        http_load(&self.server, async |http, number| {
            let index = number as usize % texts.len();
            let reply = http.get(&format!("{CONFIGS}?dataId={index}&group={GROUP}")).await?;
            ensure!(reply == texts[index], "it answered {reply:?}");
            Ok(())
        })
    }
}

async fn post(http: &mut Http, path: &str, form: &[(&str, &str)], expected: &str) -> Result<()> {
    let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
    let request = Http::request(Method::POST, path)
        .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
    let reply = http.send(request, body, StatusCode::OK).await?;
    ensure!(reply == expected, "{path} answered {reply:?}");
    Ok(())
}
