//! What a server gives its handlers, and what it measures of them.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use axum::{Router, body::Body, extract::Path, routing::get};
use futures_util::{StreamExt, stream};
use muster_harness::echo::{EchoClient, EchoRequest, Echoer};
use muster_sdk::{
    call::CallOptions,
    server::{HandlerError, draining},
    testing::Fleet,
};
use tokio::time::{Instant, sleep, timeout};
use tonic::Code;

use crate::fetch;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn an_endless_stream_ends_when_the_drain_begins_and_the_drain_has_a_least_time() -> Result<()>
{
    let fleet = Fleet::new();
    fleet.set_config("stock", "muster.server.stock.min-drain: 5s").await?;
    let endless = async || {
        Body::from_stream(stream::pending::<Result<String, Infallible>>().take_until(draining()))
    };
    let stock = fleet.http("stock", Router::new().route("/", get(endless)));
    let (caller, address) = (fleet.join("orders").await?, stock.address().clone());
    let mut response = caller.http("stock").client().get("/").streaming().send().await?;
    assert!(timeout(60 * SECOND, response.chunk()).await.is_err());

    // This one stands for a balancer that knows nothing of the registry.
    let unaware = caller.http("stock").balance(|b| b.addresses([address])).client();
    let began = Instant::now();
    let watch = async {
        assert_eq!((response.chunk().await?, began.elapsed().as_secs()), (None, 0));
        sleep(4 * SECOND).await;
        unaware.get("/").send().await?.success().await
    };
    tokio::join!(stock.stop(), watch).1?;
    assert_eq!(began.elapsed().as_secs(), 5);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_axum_handler_passes_on_a_grpc_clients_error() -> Result<()> {
    let fleet = Fleet::new();
    let stock = fleet.grpc("stock", Echoer::new("one").server());
    let caller = fleet.join("caller").await?;
    let client = EchoClient::new(caller.grpc("stock").channel());
    let relay = async move |Path(fail_with): Path<i32>| -> Result<String, HandlerError> {
        Ok(client
            .clone()
            .say(EchoRequest { fail_with, ..EchoRequest::new("hi") })
            .await?
            .into_inner()
            .text)
    };
    fleet.http("orders", Router::new().route("/{code}", get(relay)));
    assert_eq!(fetch(&caller, "orders", "/0").await?, (200, "hi".into()));
    assert_eq!(
        fetch(&caller, "orders", "/16").await?,
        (502, "a call to another service failed".into())
    );
    assert_eq!(fetch(&caller, "orders", "/4").await?.0, 504);
    stock.stop().await;
    assert_eq!(fetch(&caller, "orders", "/0").await?, (503, "call to stock failed".into()));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn metrics_name_methods_and_routes_and_no_caller_can_add_any() -> Result<()> {
    let fleet = Fleet::new();
    let (stock, caller) = (fleet.join("stock").await?, fleet.join("orders").await?);
    let item = async |Path(seconds): Path<u32>| {
        sleep(SECOND * seconds.checked_sub(1).expect("the test's own panic")).await
    };
    let routes = Router::new().nest("/api", Router::new().route("/items/{id}", get(item)));
    tokio::spawn(
        fleet
            .server(&stock)
            .grpc(Echoer::new("one").server())
            .http(routes)
            .run(std::future::pending::<()>()),
    );
    caller.discover("stock").wait_for(|view| !view.is_empty()).await;

    let mut grpc = EchoClient::new(caller.grpc("stock").channel());
    grpc.say(EchoRequest::new("hi")).await?;
    let failing =
        EchoRequest { times: 2, delay_ms: 1000, fail_with: Code::Internal.into(), text: "".into() };
    let mut replies = grpc.repeat(failing.clone()).await?.into_inner();
    while replies.message().await.is_ok() {}
    drop(grpc.repeat(failing).await?);
    let http = caller.http("stock").attempts(1).client();
    for path in ["/api/items/1", "/api/items/2", "/made/up"] {
        http.get(path).send().await?;
    }
    http.get("/api/items/0").send().await.unwrap_err();
    http.get("/api/items/60").timeout(SECOND).send().await.unwrap_err();
    http.request("MADE-UP".parse()?, "/made/up").send().await?;
    for path in ["/muster.test.v1.Echo/MadeUp", "/made.Up/Say"] {
        let request = http::Request::post(path).header("content-type", "application/grpc");
        http.forward(request.body(Body::empty())?, CallOptions::default()).await?;
    }
    sleep(SECOND).await;

    let page = fetch(&caller, "stock", "/metrics").await?.1;
    let counts =
        page.lines().filter(|line| line.contains("_server_") && line.contains("seconds_count"));
    let mut counts: Vec<_> = counts.collect();
    counts.sort();
    let http =
        r#"http_server_request_duration_seconds_count{url_scheme="http",http_request_method="#;
    let grpc = r#"rpc_server_call_duration_seconds_count{rpc_system_name="grpc",rpc_method="#;
    assert_eq!(
        counts,
        [
            format!(r#"{http}"GET",http_response_status_code="404"}} 1"#),
            format!(r#"{http}"GET",http_route="/api/items/{{id}}",error_type="cancelled"}} 1"#),
            format!(r#"{http}"GET",http_route="/api/items/{{id}}",error_type="panic"}} 1"#),
            format!(
                r#"{http}"GET",http_route="/api/items/{{id}}",http_response_status_code="200"}} 2"#
            ),
            format!(r#"{http}"_OTHER",http_response_status_code="404"}} 1"#),
            format!(
                r#"{grpc}"_OTHER",rpc_response_status_code="UNIMPLEMENTED",error_type="UNIMPLEMENTED"}} 2"#
            ),
            format!(
                r#"{grpc}"muster.test.v1.Echo/Repeat",rpc_response_status_code="CANCELLED",error_type="cancelled"}} 1"#
            ),
            format!(
                r#"{grpc}"muster.test.v1.Echo/Repeat",rpc_response_status_code="INTERNAL",error_type="INTERNAL"}} 1"#
            ),
            format!(r#"{grpc}"muster.test.v1.Echo/Say",rpc_response_status_code="OK"}} 1"#),
        ]
    );
    let streams_time =
        page.lines().find(|line| line.contains("seconds_sum") && line.contains("INTERNAL"));
    assert!(streams_time.is_some_and(|line| line.ends_with(" 2.0")), "{streams_time:?}");
    Ok(())
}

#[cfg(feature = "reflection")]
#[tokio::test(start_paused = true)]
async fn reflection_describes_the_applications_services() -> Result<()> {
    use tonic_reflection::pb::v1::{
        ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
        server_reflection_request::MessageRequest,
    };

    let fleet = Fleet::new();
    let muster = fleet.join("stock").await?;
    let server = || fleet.server(&muster).grpc(Echoer::new("one").server());
    let error = server().reflection(b"syntax").run(async {}).await.unwrap_err();
    assert!(error.to_string().contains("descriptor for reflection"), "{error}");
    tokio::spawn(
        server().reflection(muster_harness::echo::DESCRIPTOR).run(std::future::pending::<()>()),
    );
    muster.discover("stock").wait_for(|view| !view.is_empty()).await;

    let questions = [
        MessageRequest::ListServices("".into()),
        MessageRequest::FileContainingSymbol("muster.test.v1.Echo.Say".into()),
    ];
    let questions =
        questions.map(|it| ServerReflectionRequest { host: "".into(), message_request: Some(it) });
    let mut client = ServerReflectionClient::new(muster.grpc("stock").channel());
    let answers = client.server_reflection_info(stream::iter(questions)).await?.into_inner();
    let answers: Vec<_> =
        answers.map(|it| format!("{:?}", it.unwrap().message_response)).collect().await;
    assert!(
        answers[0].contains("muster.test.v1.Echo") && answers[0].contains("grpc.health.v1.Health"),
        "{answers:?}"
    );
    assert!(answers[1].contains("FileDescriptorResponse"), "{answers:?}");
    Ok(())
}
