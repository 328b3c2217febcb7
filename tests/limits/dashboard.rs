//! The dashboard.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use axum::{Router, body::Body, routing::any};
use futures_util::{StreamExt, future::try_join_all};
use muster_harness::{Launch, Server, eventually, text_of};
use muster_proto::turbine::{Edge, View};
use serde_json::json;
use tokio::{sync::watch, time::sleep};

use crate::{
    KIB, MIB,
    caps::Capped,
    crowd::each,
    requests::{http2, open, post, reply_padded, serve},
    trial::Sides,
};

/// An event is shown with its attributes.
const SHOWN: Sides = Sides { within: 8 * KIB - 256, past: 8 * KIB };
const SIGN_IN: &str = "user=ann&password=hush&unused=";

limits! {
    form: dashboard(), 16 * KIB, "413" => async |dashboard, bytes| {
        sign_in(dashboard, SIGN_IN.to_owned() + &"x".repeat(bytes - SIGN_IN.len())).await.map(drop)
    };
    sessions: dashboard(), 64, "the first session has ended" => async |dashboard, count| {
        let first = sign_in(dashboard, SIGN_IN.into()).await?;
        for _ in 1..count {
            sign_in(dashboard, SIGN_IN.into()).await?;
        }
        let page = text_of(dashboard.get("/nodes").header("cookie", first)).await?;
        ensure!(!page.contains(r#"type="password""#), "the first session has ended");
        Ok(())
    };
    open_pages: dashboard(), 1024, "1024" => async |dashboard, count| {
        let (client, cookie) = (http2()?, sign_in(dashboard, SIGN_IN.into()).await?);
        let pages = (0..count).map(|_| {
            let page = client.get(dashboard.url() + "/nodes").header("cookie", &cookie);
            open(page.header("accept", "text/event-stream"))
        });
        try_join_all(pages).await.map(drop)
    };
    events: open_dashboard(), 500, "the first is gone" => async |dashboard, count| {
        keeps_the_first(dashboard, "/events", count, async |data| publish(&dashboard.with, data, "").await).await
    };
    event_shown: open_dashboard(), SHOWN, "it is cut" => async |dashboard, bytes| {
        let name = format!("of-{bytes}");
        dashboard.get_text("/events").await?;
        publish(&dashboard.with, &name, &"~".repeat(bytes)).await?;
        let page = shown(dashboard, "/events", &name).await?;
        ensure!(page.contains(&"~".repeat(bytes)), "it is cut");
        Ok(())
    };
    links_drawn: with_aggregator(), 60, "some are not drawn" => async |dashboard, count| {
        let page = map(dashboard, count, MIB).await?;
        let wide = page.split(r#"data-key="narrow""#).next().unwrap_or_default();
        ensure!(!wide.contains("links are drawn"), "some are not drawn");
        Ok(())
    };
    #[ignore = "needs a release build"]
    views: with_aggregator(), 256, "256 are followed" => async |dashboard, count| {
        let before = Instant::now();
        // The fleet is always followed, and is one of them.
        each(1..count, async |at| dashboard.get_text(&format!("/breakers?q={at}")).await).await?;
        ensure!(before.elapsed() < Duration::from_secs(4), "the first views may have run out");
        sleep(Duration::from_millis(300)).await;
        let followed = dashboard.with.0.receiver_count() + 1;
        ensure!(followed >= count, "{followed} are followed");
        Ok(())
    };
    answer: with_aggregator(), 256 * MIB, "268435456" => async |dashboard, bytes| {
        map(dashboard, 1, bytes).await.map(drop)
    };
}

/// Makes `count` entries of a log, each by its name, and looks for the first.
async fn keeps_the_first(
    dashboard: &Server,
    path: &str,
    count: usize,
    add: impl AsyncFn(&str) -> Result<()>,
) -> Result<()> {
    let name = |at: usize| format!("entry-{at}-of-{count}.");
    dashboard.get_text(path).await?;
    add(&name(0)).await?;
    shown(dashboard, path, &name(0)).await?;
    each(1..count - 1, async |at| add(&name(at)).await).await?;
    add(&name(count)).await?;
    shown(dashboard, path, &name(count)).await?;
    let found = dashboard.get_text(&format!("{path}?page=1000")).await?;
    // At an everyday size, the oldest entries are those of earlier attempts.
    ensure!(count < 100 || found.contains(&name(0)), "the first is gone");
    Ok(())
}

/// The page, once it holds `text`.
async fn shown(dashboard: &Server, path: &str, text: &str) -> Result<String> {
    eventually(text, async || {
        let page = dashboard.get_text(path).await?;
        ensure!(page.contains(text), "it is not shown");
        Ok(page)
    })
    .await
}

async fn publish(registry: &Server, subject: &str, data: &str) -> Result<()> {
    let event = json!({ "specversion": "1.0", "id": "1", "source": "/shop", "type": "sale", "subject": subject, "data": data });
    let request = post(registry, "/events", "application/cloudevents+json")?;
    text_of(request.body(event.to_string())).await.map(drop)
}

/// A dashboard's launch, and the running registry that it names.
async fn beside_a_registry() -> Result<(Launch, Server)> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    Ok((Launch::muster("muster-dashboard")?.args(["--registry", &registry.url()]), registry))
}

/// A dashboard where nobody signs in, with its registry.
async fn open_dashboard() -> Result<Capped<Server>> {
    let (launch, registry) = beside_a_registry().await?;
    let dashboard = Capped::start(launch, registry).await?;
    // Its own registration must not come between the entries that are counted.
    dashboard.with.logged(r#"status="UP""#).await?;
    Ok(dashboard)
}

/// A dashboard, with its registry.
async fn dashboard() -> Result<Capped<Server>> {
    let (launch, registry) = beside_a_registry().await?;
    Capped::start(launch.env("MUSTER_USER", "ann").env("MUSTER_PASSWORD", "hush"), registry).await
}

/// The new session's cookie.
async fn sign_in(dashboard: &Server, form: String) -> Result<String> {
    let request = dashboard.post("/sign-in").body(form);
    let request = request.header("content-type", "application/x-www-form-urlencoded");
    let response = request.send().await?.error_for_status()?;
    let cookie = response.headers().get("set-cookie").context("no session began")?.to_str()?;
    Ok(cookie.split(';').next().unwrap_or(cookie).to_owned())
}

/// The view that a stand-in for the aggregator gives, and its size in bytes.
type Answer = watch::Sender<(View, usize)>;

async fn with_aggregator() -> Result<Capped<(Answer, Server)>> {
    let answer = Answer::new((View::default(), KIB));
    let given = answer.clone();
    let watch = async move || {
        let mut answers = given.subscribe();
        let (view, bytes) = answers.borrow_and_update().clone();
        // The dashboard asks again when the stream ends.
        let until_changed =
            |body: Body| body.into_data_stream().take_until(async move { answers.changed().await });
        reply_padded(&view, bytes).map(|body| Body::from_stream(until_changed(body)))
    };
    let turbine = format!(
        "http://127.0.0.1:{}",
        serve(Router::new().route("/muster.turbine.v1.Turbine/Watch", any(watch))).await?
    );
    let (launch, registry) = beside_a_registry().await?;
    Capped::start(launch.env("MUSTER_TURBINE", turbine), (answer, registry)).await
}

/// The map of a view that has so many links, and takes so many bytes.
async fn map(dashboard: &Capped<(Answer, Server)>, links: usize, bytes: usize) -> Result<String> {
    let caller = format!("of-{links}-in-{}", bytes % 1000);
    let edge =
        |at| Edge { caller: caller.clone(), callee: format!("callee-{at}"), ..Edge::default() };
    dashboard.with.0.send_replace((
        View { edges: (0..links).map(edge).collect(), commands_found: 1, ..View::default() },
        bytes,
    ));
    let page = eventually("the view or a refusal", async || {
        let page = dashboard.get_text("/map").await?;
        ensure!(page.contains(&caller) || page.contains(&bytes.to_string()), "neither is shown");
        Ok(page)
    })
    .await?;
    let refusal = page
        .split(['<', '>'])
        .find(|text| text.contains("too large") && text.contains(&bytes.to_string()));
    refusal.map_or_else(|| Ok(page.clone()), |refusal| Err(anyhow!("{refusal}")))
}
