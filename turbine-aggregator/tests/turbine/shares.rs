//! One service or reporter cannot spend what all share.

use std::{net::TcpListener, time::Duration};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, future::select_all, stream};
use muster_harness::{Launch, eventually};
use muster_proto::turbine::{CommandReport, turbine_client::TurbineClient};
use reqwest::Body;
use serde_json::json;
use tokio::time::sleep;
use tonic::{Code, Status};

use crate::support::{App, Registry, Reporting, Turbine, link, record, report, successes, until};

#[tokio::test]
async fn a_service_whose_instances_hang_leaves_descriptors_for_the_others() -> Result<()> {
    const OPEN_FILES: u64 = 200;
    let registry = Registry::start().await?;
    let turbine = Launch::program("muster-turbine", "sh")
        .args(["-c", &format!(r#"ulimit -n {OPEN_FILES} && exec "$0" "$@""#)])
        .arg(env!("CARGO_BIN_EXE_muster-turbine"))
        .args(["--listen", "127.0.0.1:{port}", "--registry", &registry.url()])
        .start()
        .await?;
    let mut never_accepting = Vec::new();
    for number in 0..OPEN_FILES + 50 {
        let socket = TcpListener::bind("127.0.0.1:0")?;
        registry.list("hung", &number.to_string(), socket.local_addr()?.port()).await?;
        never_accepting.push(socket);
    }
    let most = eventually("the hung instances to be called", async || {
        ensure!(turbine.descriptors()? >= OPEN_FILES / 2);
        sleep(Duration::from_secs(1)).await;
        turbine.descriptors()
    });
    assert!(most.await? < OPEN_FILES * 3 / 4, "{:?}", turbine.descriptors());

    let app = App::hystrix(&[record("pay", 5, 1)]).await?;
    registry.list("shop", "a", app.port).await?;
    let client = TurbineClient::new(link(&turbine.url()));
    let view = until(client, |view| successes(view, "pay") == Some(5)).await?;
    assert!(format!("{:?}", view.instances).contains("its service has 100 connections"));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reporter_with_ever_new_ids_is_held_to_its_share_of_memory() -> Result<()> {
    let app = App::hystrix(&[record("pay", 5, 1)]).await?;
    let turbine =
        Turbine::start(json!({ "sources": [{ "service": "shop", "url": app.url() }] })).await?;
    // A report that has arrived whole takes no more than its figures.
    let large = vec![CommandReport { callee: "x".repeat(4_000_000), ..report("large", 1, 1) }];
    let mut streams = Vec::new();
    for id in 0..70 {
        let reporter = ("noisy", &*id.to_string());
        streams.push(Reporting::open(turbine.client(), reporter, large.clone()).await?);
    }

    let unfinished = Bytes::from([&[0, 0, 64, 0, 0][..], &vec![0; 4_000_000]].concat());
    let http = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build()?;
    let uploads = (0..70).map(|_| {
        let body = stream::iter([anyhow::Ok(unfinished.clone())]).chain(stream::pending());
        let request = http.post(format!("{}/muster.turbine.v1.Turbine/Report", turbine.0.url()));
        request.header("content-type", "application/grpc").body(Body::wrap_stream(body)).send()
    });
    let refusal = Status::from_header_map(select_all(uploads).await.0?.headers()).unwrap();
    assert_eq!(refusal.code(), Code::ResourceExhausted, "{refusal:?}");
    assert!(refusal.message().contains("256 MiB"), "{refusal:?}");
    turbine.successes("pay", 5).await.map(drop)
}
