use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::{Result, ensure};
use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
    routing::get,
};
use muster_harness::eventually;
use serde_json::json;
use tokio::net::TcpListener;

use crate::support::Up;

#[tokio::test]
async fn lists_a_program_for_as_long_as_it_is_well() -> Result<()> {
    let sign_in = [("MUSTER_USER", "ann"), ("MUSTER_PASSWORD", "hush")];
    let up = Up::start_with(|launch| sign_in.iter().fold(launch, |l, (k, v)| l.env(k, v))).await?;
    let muster = |words| sign_in.iter().fold(up.muster(words), |run, (k, v)| run.env(k, v));
    let well = Arc::new(AtomicBool::new(false));
    let state = Arc::clone(&well);
    let health = async move |uri: Uri, headers: HeaderMap| {
        let as_asked = uri.query() == Some("deep=1") && !headers.contains_key("authorization");
        if as_asked && state.load(Relaxed) { StatusCode::OK } else { StatusCode::BAD_GATEWAY }
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, Router::new().route("/health/", get(health))).into_future());
    let url = format!("http://{address}/health/?deep=1");

    let words = "register legacy --interval 20ms --zone eu --weight 3 --metadata a=b=c";
    let mut register = muster(words).arg(&url).spawn()?;
    let listed =
        async || eventually("a listing", async || muster("instances legacy").json(0).await).await;
    let gone = async || {
        eventually("no listing", async || muster("instances legacy").exits(66).await).await
    };
    register.logged("it answered 502").await?;
    muster("instances legacy").exits(66).await?;
    well.store(true, Relaxed);
    let instance = listed().await?[0].take();
    assert_eq!(
        ["address", "status", "zone", "weight", "metadata"].map(|field| instance[field].clone()),
        [json!(address), json!("UP"), json!("eu"), json!(3), json!({ "a": "b=c" })]
    );
    well.store(false, Relaxed);
    gone().await?;
    well.store(true, Relaxed);
    listed().await?;
    ensure!(register.stop().await?.success());
    register.logged("drained").await?;
    muster("instances legacy").exits(66).await?;

    up.muster("register legacy").arg(&url).fails(77, &["refused"]).await?;
    up.muster("register legacy 127.0.0.1:1").fails(2, &["http://"]).await.map(drop)
}
