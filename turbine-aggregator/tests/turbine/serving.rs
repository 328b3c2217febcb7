//! The watch, the history, `/turbine.stream` and the metrics.

use anyhow::{Result, ensure};
use http::StatusCode;
use muster_harness::{eventually, text_of};
use muster_proto::turbine::{BreakerState, CommandReport, GetHistoryRequest, ViewRequest};
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpSocket};
use tonic::Code;

use crate::support::{Reporting, Turbine, report, successes};

/// No instance of these tests is meant to fall silent, however slow the machine.
async fn patient() -> Result<Turbine> {
    Turbine::start(json!({ "stale_after": "10m", "drop_after": "10m" })).await
}

#[tokio::test]
async fn a_watch_follows_changes_and_is_told_when_the_server_stops() -> Result<()> {
    let turbine = patient().await?;
    let request = ViewRequest { service: "SHOP".into(), ..ViewRequest::default() };
    let mut views = turbine.client().watch(request).await?.into_inner();
    assert_eq!(views.message().await?.unwrap().commands, []);

    let _other = Reporting::open(turbine.client(), ("other", "a"), vec![report("x", 1, 1)]).await?;
    let mut shop = Reporting::open(turbine.client(), ("shop", "a"), Vec::new()).await?;
    for calls in [3, 4] {
        shop.send(vec![report("pay", calls, 1)]);
        while let Some(view) = views.message().await? {
            assert!(view.services.iter().all(|summary| summary.service == "shop"));
            if successes(&view, "pay") == Some(calls.into()) {
                break;
            }
        }
    }
    turbine.0.stop().await?;
    assert_eq!(shop.responses.message().await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(views.message().await.unwrap_err().code(), Code::Unavailable);
    Ok(())
}

#[tokio::test]
async fn instances_come_worst_first_and_a_command_has_a_history() -> Result<()> {
    let turbine = patient().await?;
    let open = CommandReport { state: BreakerState::Open.into(), ..report("pay", 20, 1) };
    let mut streams = Vec::new();
    for (id, command) in [("a", report("pay", 10, 1)), ("b", open), ("c", report("other", 1, 1))] {
        streams.push(Reporting::open(turbine.client(), ("shop", id), vec![command]).await?);
    }
    let (service, command) = ("shop".to_owned(), "pay".to_owned());
    let history = GetHistoryRequest { service, command, ..Default::default() };
    eventually("a point", async || {
        let points = turbine.client().get_history(history.clone()).await?.into_inner().points;
        ensure!(points.last().is_some_and(|it| (it.rate, it.open, it.instances) == (3.0, 1, 2)));
        Ok(())
    })
    .await?;
    let unknown = GetHistoryRequest { command: "nothing".into(), ..history };
    assert_eq!(turbine.client().get_history(unknown).await.unwrap_err().code(), Code::NotFound);

    let request = ViewRequest {
        command: "pay".into(),
        sparklines: true,
        instance_limit: 1,
        ..Default::default()
    };
    let view = turbine.client().get_view(request).await?.into_inner();
    assert_eq!(view.commands[0].sparkline.last(), Some(&3.0));
    assert_eq!((&*view.instances[0].id, view.instances_omitted), ("b", 1));
    assert_eq!(view.instances[0].figures.unwrap().rate, 2.0);
    Ok(())
}

#[tokio::test]
async fn the_stream_serves_one_cluster_or_all_and_takes_down_a_tile_that_has_gone() -> Result<()> {
    let turbine = patient().await?;
    let commands = vec![report("pay", 1, 1), report("<img src=x>", 1, 1)];
    let _shop = Reporting::open(turbine.client(), ("shop", "a"), commands).await?;
    let bank = Reporting::open(turbine.client(), ("bank", "a"), vec![report("pay", 2, 1)]).await?;
    turbine.until(|view| view.commands.len() == 3).await?;

    for query in ["", "?cluster=default&delay="] {
        let mut names: Vec<_> = turbine.stream(query).await?.round().await?.into_keys().collect();
        names.sort();
        assert_eq!(names, ["_img src=x_", "bank.pay", "shop.pay"]);
    }
    let unknown = turbine.get("/turbine.stream?cluster=nothing").send().await?;
    assert_eq!(unknown.status(), StatusCode::NOT_FOUND);

    let mut stream = turbine.stream("?cluster=BANK").await?;
    let round = stream.round().await?;
    assert_eq!((round.len(), &round["pay"]["requestCount"]), (1, &2.into()));
    drop(bank);
    while stream.round().await?["pay"]["deleteData"] != "true" {}
    Ok(())
}

#[tokio::test]
async fn stalled_readers_delay_nobody() -> Result<()> {
    let turbine = patient().await?;
    let commands =
        |calls| (0..1000).map(|number| report(&format!("{number:0400}"), calls, 1)).collect();
    let shop = Reporting::open(turbine.client(), ("shop", "a"), commands(1)).await?;
    let _unread = turbine.client().watch(ViewRequest::default()).await?;
    let socket = TcpSocket::new_v4()?;
    socket.set_recv_buffer_size(1024)?;
    let mut stalled = socket.connect(turbine.0.local_addr()).await?;
    stalled.write_all(b"GET /turbine.stream?delay=250 HTTP/1.1\r\nHost: localhost\r\n\r\n").await?;

    // Together these overfill the buffers and windows of both.
    for calls in 2..10 {
        shop.send(commands(calls));
        turbine.successes(&format!("{:0400}", 0), calls.into()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_metrics_and_the_status_page_show_names_as_text() -> Result<()> {
    let turbine = patient().await?;
    let command = CommandReport { callee: "Bank".into(), ..report("say \"hi\"", 50, 20) };
    let _shop = Reporting::open(turbine.client(), ("<shop>", "a"), vec![command]).await?;
    turbine.until(|view| view.commands.len() == 1).await?;
    let page = text_of(turbine.get("/metrics")).await?;
    let labels = r#"service="<shop>",cluster="<shop>",command="say \"hi\"",callee="bank""#;
    for line in [
        format!("muster_turbine_calls_per_second{{{labels}}} 5"),
        format!("muster_turbine_latency_seconds{{{labels},percentile=\"99\"}} 0.02"),
        r#"muster_turbine_instances{service="<shop>",cluster="<shop>",state="live"} 1"#.to_owned(),
    ] {
        assert!(page.contains(&line), "{line} is not in:\n{page}");
    }
    assert!(text_of(turbine.get("/")).await?.contains("<td>&lt;shop&gt;</td>"));
    Ok(())
}

#[tokio::test]
async fn calls_with_no_breaker_count_in_everything_but_the_breakers() -> Result<()> {
    let turbine = patient().await?;
    let to_bank = |name, state: BreakerState| CommandReport {
        callee: "bank".into(),
        state: state.into(),
        ..report(name, 50, 20)
    };
    let commands =
        vec![to_bank("bare", BreakerState::Unspecified), to_bank("guarded", BreakerState::Closed)];
    let _shop = Reporting::open(turbine.client(), ("shop", "a"), commands).await?;
    turbine.until(|view| view.commands.len() == 2).await?;
    let view = turbine.client().get_view(ViewRequest::default()).await?.into_inner();
    let bare = view.commands[0].figures.unwrap();
    assert_eq!((bare.rate, bare.latency.unwrap().mean_ms, bare.instances), (5.0, 20.0, 1));
    assert_eq!(bare.states.unwrap().total(), 0);
    assert_eq!((view.edges[0].rate, view.edges[0].breakers), (10.0, 1));

    let page = text_of(turbine.get("/metrics")).await?;
    let has = |gauge: &str, command: &str| {
        page.contains(&format!(r#"_{gauge}{{service="shop",cluster="shop",command="{command}""#))
    };
    assert!(has("calls_per_second", "bare") && has("breakers", "guarded"), "{page}");
    assert!(!has("breakers", "bare"), "{page}");
    Ok(())
}
