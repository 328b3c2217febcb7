use anyhow::Result;
use futures_util::{StreamExt, stream};
use muster_harness::echo::{EchoClient, EchoRequest};
use muster_net::ClientTls;
use serde_json::json;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use crate::sample::{answer, bind, fetch, link, start};

#[tokio::test]
async fn a_stop_fails_readiness_finishes_requests_and_then_does_its_last_work() -> Result<()> {
    let mut server = bind(json!({})).await?;
    let (saved, was_saved) = tokio::sync::oneshot::channel();
    server.on_stop(async { saved.send(()).unwrap() });
    let server = server.run()?;
    let link = link(server.url(), ClientTls::default());
    let mut client = EchoClient::new(link.clone());
    let slow = tokio::spawn(async move {
        client.say(EchoRequest { delay_ms: 300, ..EchoRequest::new("done") }).await
    });
    // Sent first on the same connection, it has arrived by the time that the next call is answered.
    tokio::task::yield_now().await;
    let mut health =
        HealthClient::new(link).watch(HealthCheckRequest::default()).await?.into_inner();
    assert_eq!(health.message().await?.unwrap().status(), ServingStatus::Serving);

    server.stop().await?;
    assert_eq!(health.message().await?.unwrap().status(), ServingStatus::NotServing);
    assert_eq!(health.message().await?, None);
    assert_eq!(slow.await??.into_inner().text, "done");
    Ok(was_saved.await?)
}

#[tokio::test]
async fn a_stream_that_never_ends_cannot_hold_up_a_stop() -> Result<()> {
    let server = start(json!({ "limits": { "shutdown_timeout": "100ms" } })).await?;
    let endless = stream::iter([EchoRequest::new("hi")]).chain(stream::pending());
    let mut replies =
        EchoClient::new(link(server.url(), ClientTls::default())).chat(endless).await?.into_inner();
    replies.message().await?;
    server.stop().await?;
    assert!(replies.message().await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_task_that_panics_fails_the_server() -> Result<()> {
    let mut server = bind(json!({})).await?;
    server.spawn(async {});
    server.spawn(async { panic!("expiry broke") });
    let error = server.run()?.run_until(std::future::pending()).await.unwrap_err();
    assert!(format!("{error:#}").contains("expiry broke"), "{error:#}");
    Ok(())
}

#[tokio::test]
async fn so_does_a_vital_task_that_the_server_did_not_start() -> Result<()> {
    let server = start(json!({})).await?;
    drop(muster_sdk::task::spawn("fetches", async { panic!("a name is not UTF-8") }));
    let error = server.run_until(std::future::pending()).await.unwrap_err();
    assert!(format!("{error:#}").contains("that fetches panicked: a name"), "{error:#}");
    Ok(())
}

#[tokio::test]
async fn readiness_follows_the_parts_and_liveness_does_not() -> Result<()> {
    let server = bind(json!({})).await?;
    let health = server.health().clone();
    let server = server.run()?;
    health.report("store", Err("still loading".into()));
    for (path, expected) in
        [("/", 503), ("/actuator/health/readiness", 503), ("/actuator/health/liveness", 200)]
    {
        assert_eq!(answer(fetch(&server, path)).await.0, expected, "{path}");
    }
    assert!(answer(fetch(&server, "/actuator/health")).await.1.contains("still loading"));
    health.report("store", Ok(()));
    assert_eq!(answer(fetch(&server, "/actuator/health/readiness")).await.0, 200);
    Ok(())
}

#[tokio::test]
async fn two_servers_cannot_share_a_data_folder() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let settings = json!({ "data_dir": folder.path().join("new") });
    let (mut first, mut second) = (bind(settings.clone()).await?, bind(settings).await?);
    first.data_dir()?;
    assert!(second.data_dir().unwrap_err().to_string().contains("another server is using"));
    first.run()?.stop().await?;
    assert!(second.data_dir()?.ends_with("new"));
    Ok(())
}

#[tokio::test]
async fn reflection_lists_what_is_served_and_can_be_described() -> Result<()> {
    let server = start(json!({})).await?;
    let request = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(MessageRequest::ListServices(String::new())),
    };
    let mut client = ServerReflectionClient::new(link(server.url(), ClientTls::default()));
    let reply = client
        .server_reflection_info(stream::iter([request]))
        .await?
        .into_inner()
        .message()
        .await?;
    let Some(MessageResponse::ListServicesResponse(list)) =
        reply.and_then(|reply| reply.message_response)
    else {
        panic!("no list")
    };
    let names: Vec<_> = list.service.into_iter().map(|service| service.name).collect();
    // The test's own service has no descriptor here.
    assert_eq!(names, ["grpc.health.v1.Health", "muster.access.v1.Access"]);
    Ok(())
}
