//! Events on a `Fleet`.

use anyhow::{Context as _, Result};
use axum::{Router, routing::get};
use futures_util::FutureExt;
use muster_sdk::{
    context::Context,
    events::{CloudEvent, Event, Gap, PublishError, To},
    testing::Fleet,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::mpsc;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Placed {
    id: u128,
}

impl Event for Placed {
    const TYPE: &'static str = "shop.order.placed";
}

#[tokio::test(start_paused = true)]
async fn subscriptions_choose_by_target_type_and_predicate() -> Result<()> {
    let fleet = Fleet::new();
    let (orders, mail) = (fleet.join("orders").await?.events(), fleet.join("mail").await?);
    let mut typed = mail.events().subscribe::<Placed>();
    let mut odd = orders.subscribe_json("shop.*").matching(|event| event.data["id"] != 2);
    let lease = mail.register(([127, 0, 0, 1], 1).into()).await?;

    for (to, id, subscribers) in [
        (To::instance("mail", lease.id()), u128::MAX, 1),
        (To::Everyone, 2, 2),
        (To::service("Orders"), 3, 1),
    ] {
        assert_eq!(orders.publish(to, &Placed { id }).await?.subscribers, subscribers);
    }
    orders.send(To::service("mail"), CloudEvent::new(Placed::TYPE, json!({"id": "four"}))).await?;
    assert_eq!(odd.recv().await.context("an event")??.data, json!({"id": 3}));
    assert!(odd.recv().now_or_never().is_none());

    mail.close().await;
    assert_eq!(typed.recv().await.context("an event")??.data, Placed { id: u128::MAX });
    assert_eq!(typed.recv().await.context("an event")??.data, Placed { id: 2 });
    assert!(matches!(typed.recv().await, Some(Err(Gap::Undecodable { .. }))));
    assert_eq!(typed.recv().await, None);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_the_registry_would_refuse_is_refused() -> Result<()> {
    let events = Fleet::new().join("orders").await?.events();
    let refusal =
        async |to, event_type| events.send(to, CloudEvent::new(event_type, ())).await.err();
    for to in [To::service("nobody"), To::instance("orders", "none")] {
        assert!(matches!(refusal(to, "note").await, Some(PublishError::UnknownTarget(_))));
    }
    for (to, event_type) in
        [(To::service(""), "note"), (To::Everyone, ""), (To::Everyone, "muster.gap")]
    {
        assert!(matches!(refusal(to, event_type).await, Some(PublishError::Invalid(_))));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_handler_runs_in_the_publishers_trace_and_outlives_a_panic() -> Result<()> {
    let fleet = Fleet::new();
    let mail = fleet.join("mail").await?;
    let (seen, mut traces) = mpsc::unbounded_channel();
    mail.events().subscribe::<Placed>().handle(move |event| {
        let seen = seen.clone();
        async move {
            assert_ne!(event.expect("there is no gap").data.id, 0, "the first call panics");
            _ = seen.send(Context::current().trace_id());
        }
    });
    let mut stream = mail.events().subscribe::<Placed>();

    let events = fleet.join("orders").await?.events();
    let place = async move || {
        for id in [0, 1] {
            events.publish(To::Everyone, &Placed { id }).await.expect("it is published");
        }
        Context::current().trace_id().expect("a request has a trace").to_string()
    };
    fleet.http("orders", Router::new().route("/place", get(place)));
    let trace = mail.http("orders").client().get("/place").send().await?.text().await?;

    assert_eq!(traces.recv().await.flatten().context("a trace")?.to_string(), trace);
    let event = stream.recv().await.context("an event")??;
    let streamed = event.in_trace(async { Context::current().trace_id() }).await;
    assert_eq!(streamed.context("a trace")?.to_string(), trace);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_handler_outlives_a_panic_in_its_predicate() -> Result<()> {
    let events = Fleet::new().join("mail").await?.events();
    let (seen, mut ids) = mpsc::unbounded_channel();
    let divisors = events.subscribe::<Placed>().matching(|event| 6 % event.data.id == 0);
    divisors.handle(move |event| std::future::ready(_ = seen.send(event.map(|it| it.data.id))));
    for id in [0, 4, 3] {
        events.publish(To::Everyone, &Placed { id }).await?;
    }
    assert_eq!(ids.recv().await, Some(Ok(3)));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_fleet_announces_instances_and_configuration() -> Result<()> {
    let fleet = Fleet::new();
    let mut all = fleet.join("audit").await?.events().subscribe_json("muster.*");
    let mut next = async || {
        let event = all.recv().await.context("an event")??;
        anyhow::Ok(format!("{} {}", event.event_type, event.subject.unwrap_or_default()))
    };
    let stock = fleet.http("stock", Router::new());
    assert_eq!(next().await?, "muster.instance.up stock");
    fleet.set_config("stock", "a: 1").await?;
    stock.stop().await;
    for expected in ["config.changed", "instance.draining", "instance.gone"] {
        assert_eq!(next().await?, format!("muster.{expected} stock"));
    }
    Ok(())
}
