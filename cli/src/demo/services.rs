//! The shop's services, written as an application would write them.

use std::time::Duration;

use axum::{
    Json, Router,
    http::StatusCode,
    routing::{get, post},
};
use muster_sdk::{
    CallError, Muster,
    events::{CloudEvent, To},
};
use serde::{Deserialize, Serialize};

/// So that there is an event every few seconds.
const ORDERS_FOR_EACH_PRIZE: u32 = 25;

#[derive(Deserialize, Serialize)]
struct Receipt {
    items: u32,
    paid: bool,
}

/// Stands in for a service's real work.
async fn work(typical_millis: u64) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(
        typical_millis / 2..=typical_millis * 2,
    )))
    .await;
}

pub(super) fn stock(_: &Muster) -> anyhow::Result<Router> {
    let count = async || {
        work(4).await;
        Json(fastrand::u32(10..100))
    };
    Ok(Router::new().route("/count", get(count)))
}

#[derive(Deserialize)]
struct Bank {
    timeout: Option<Duration>,
}

pub(super) fn payments(muster: &Muster) -> anyhow::Result<Router> {
    let bank = muster.config().bind::<Bank>("bank")?;
    let charge = async move || {
        let timeout = bank.get().timeout.unwrap_or(Duration::MAX);
        match tokio::time::timeout(timeout, work(20)).await {
            Ok(()) => StatusCode::OK,
            Err(_) => StatusCode::GATEWAY_TIMEOUT,
        }
    };
    Ok(Router::new().route("/charges", post(charge)))
}

#[derive(Deserialize)]
struct Limits {
    max_items: Option<u32>,
}

pub(super) fn orders(muster: &Muster) -> anyhow::Result<Router> {
    let limits =
        muster.config().bind_checked("limits", |limits: &Limits| match limits.max_items {
            Some(0) => Err("max-items must be positive"),
            _ => Ok(()),
        })?;
    let (stock, payments) = (muster.http("stock").client(), muster.http("payments").client());
    let events = muster.events();
    let place = async move |Json(wanted): Json<u32>| {
        let items = wanted.min(limits.get().max_items.unwrap_or(u32::MAX));
        let items = items.min(stock.get("/count").send().await?.json().await?);
        // While payments fail, or their breaker is open, the order is taken on credit.
        let paid =
            payments.post("/charges").send().await.is_ok_and(|reply| reply.status().is_success());
        let receipt = Receipt { items, paid };
        if fastrand::u32(..ORDERS_FOR_EACH_PRIZE) == 0
            && let Err(error) =
                events.send(To::Everyone, CloudEvent::new("shop.prize.won", &receipt)).await
        {
            tracing::debug!(%error, "a prize was not announced");
        }
        Ok::<_, CallError>(Json(receipt))
    };
    Ok(Router::new().route("/orders", post(place)))
}

pub(super) fn storefront(muster: &Muster) -> anyhow::Result<Router> {
    let (config, orders) = (muster.config().clone(), muster.http("orders").client());
    let stock = muster.http("stock").client();
    let page = async move || {
        let in_stock: u32 = stock.get("/count").send().await?.json().await?;
        let Receipt { items, paid } =
            orders.post("/orders").json(&fastrand::u32(1..10)).send().await?.json().await?;
        let greeting = config.get("greeting").ok().flatten().unwrap_or_else(|| "Hello".to_owned());
        let payment = if paid { "paid" } else { "on credit" };
        Ok::<_, CallError>(format!(
            "{greeting}! You ordered {items} of the {in_stock} in stock, {payment}.\n"
        ))
    };
    Ok(Router::new().route("/", get(page)))
}

#[derive(Deserialize)]
struct Shopper {
    pause: Option<Duration>,
}

pub(super) fn shopper(muster: &Muster) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let (habits, storefront) =
        (muster.config().bind::<Shopper>("shopper")?, muster.http("storefront").client());
    Ok(async move {
        loop {
            tokio::time::sleep(habits.get().pause.unwrap_or(Duration::from_millis(100))).await;
            match storefront.get("/").send().await {
                Ok(page) => _ = page.text().await,
                Err(error) => tracing::debug!(%error, "the shopper was turned away"),
            }
        }
    })
}
