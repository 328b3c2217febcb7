//! Bad gRPC requests and settings are refused with their cause, and change nothing.

use std::time::Duration;

use anyhow::Result;
use muster_proto::registry::{
    EditRequest, Instance, Ping, RegisterRequest, Registration, attach_request, watch_request,
    watch_response::Response,
};
use tonic::{Code, Status};

use crate::support::{Client, instance, launch};

#[track_caller]
fn assert_refused(status: Status, code: Code, cause: &str) {
    assert!(
        status.code() == code && status.message().contains(cause),
        "expected {cause:?} in {status:?}"
    );
}

#[tokio::test]
async fn a_bad_registration_names_its_field() -> Result<()> {
    let server = launch()?.start().await?;
    let client = Client::of(&server);
    client.add("a").await?;
    let before = client.listings().await?;
    let (good, lease) = (|| instance("a"), Duration::from_secs(60));
    let sized = |bytes| Instance { metadata: [("k".into(), "v".repeat(bytes))].into(), ..good() };
    for (instance, cause) in [
        (Instance { service: " ".into(), ..good() }, "service must not be empty"),
        (Instance { service: "*".into(), ..good() }, "every service"),
        (Instance { service: "s".repeat(256), ..good() }, "the limit is 255"),
        (instance(""), "id must not be empty"),
        (instance("a\nb"), "id must not contain control"),
        (Instance { host: String::new(), ..good() }, "host must not be empty"),
        (Instance { secure_port: 65_536, ..good() }, "secure_port is 65536"),
        (Instance { status: 99, ..good() }, "status 99"),
        (sized(33_000), "the limit is 32768"),
    ] {
        assert_refused(
            client.register(instance, lease).await.unwrap_err(),
            Code::InvalidArgument,
            cause,
        );
    }
    assert_refused(
        client.register(sized(100_000), lease).await.unwrap_err(),
        Code::OutOfRange,
        "limit",
    );
    for (instance, seconds, cause) in [
        (None, 1, "instance is missing"),
        (Some(good()), 0, "lease must be at least"),
        (Some(good()), -1, "lease must not be negative"),
    ] {
        let request = RegisterRequest {
            instance,
            lease: Some(prost_types::Duration { seconds, nanos: 0 }),
            last_stamp: None,
        };
        assert_refused(
            client.registry().register(request).await.unwrap_err(),
            Code::InvalidArgument,
            cause,
        );
    }

    let both = EditRequest {
        set_metadata: [("k".into(), "v".into())].into(),
        clear_metadata: vec!["k".into()],
        ..Default::default()
    };
    assert_refused(
        client.edit("a", both).await.unwrap_err(),
        Code::InvalidArgument,
        "both set and cleared",
    );
    assert_refused(
        client.edit("b", EditRequest::default()).await.unwrap_err(),
        Code::NotFound,
        "cart/b",
    );
    assert_eq!(client.listings().await?, before);

    client.register(instance("for ever"), Duration::from_secs(i64::MAX as u64)).await?;
    client.renew("for ever").await?;
    Ok(())
}

#[tokio::test]
async fn a_stream_that_is_misused_says_how() -> Result<()> {
    let server = launch()?.start().await?;
    let client = Client::of(&server);
    let mut stream = client.open_attach().await?;
    stream.send(attach_request::Request::Ping(Ping {}));
    assert_refused(stream.end().await?, Code::InvalidArgument, "must be `register`");

    let mut stream = client.attach("a").await?;
    stream.send(attach_request::Request::Register(Registration {
        instance: Some(instance("b")),
        last_stamp: None,
    }));
    assert_refused(stream.end().await?, Code::InvalidArgument, "this stream holds cart/a");

    let mut watch = client.open_watch().await?;
    watch.send(watch_request::Request::Subscribe("cart".into()));
    assert_refused(watch.end().await?, Code::InvalidArgument, "`watcher` must come first");

    let mut watch = client.watch("w", "").await?;
    let refusal = watch
        .until(
            |reply| if let Some(Response::Refusal(it)) = reply.response { Some(it) } else { None },
        )
        .await?;
    assert_eq!(refusal.reason, "service must not be empty");
    watch.send(watch_request::Request::Subscribe("cart".into()));
    assert!(watch.update().await?.snapshot);
    Ok(())
}

#[tokio::test]
async fn a_bad_setting_stops_the_start_and_is_named() -> Result<()> {
    for (variable, value, cause) in [
        ("MUSTER_SELF_PRESERVATION_SHARE", "15", "self_preservation.share"),
        ("MUSTER_LEASES_PING_INTERVAL", "0s", "leases.ping_interval"),
        ("MUSTER_PEERS", "ftp://ann:hunter2@localhost", "peers"),
    ] {
        let mut server = launch()?.env(variable, value).spawn()?;
        assert!(!server.exited().await?.success());
        assert!(
            server.log().contains(cause) && !server.log().contains("hunter2"),
            "{}",
            server.log()
        );
    }
    Ok(())
}
