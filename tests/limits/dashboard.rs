//! The dashboard.

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use muster_harness::{Launch, Server, text_of};

use crate::{
    KIB,
    requests::{http2, open},
    trial::Capped,
};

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
}

/// A dashboard, with its registry.
async fn dashboard() -> Result<Capped<Server>> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let launch = Launch::muster("muster-dashboard")?.args(["--registry", &registry.url()]);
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
