//! The HTTP edge: `POST /events` publishes, and `GET /events` follows as server-sent events.

mod binding;

use std::{convert::Infallible, sync::Arc};

use axum::{
    Json, Router,
    body::Body,
    extract::{RawQuery, State},
    response::IntoResponse,
    routing::post,
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, StatusCode};
use muster_proto::events::{Gap, Receipt, Target, delivery::Delivery};
use muster_sdk::events::CloudEvent;
use muster_server_kit::{Caller, HttpError};
use serde_json::json;

use super::{Events, subscriber::Filter};

/// A reader that has seen an id sends it when it reconnects, and is then told of the gap.
const OPENING: &[u8] = b": subscribed\nid: 0\n\n";

pub(super) fn routes(events: Arc<Events>) -> Router {
    Router::new().route("/events", post(publish).get(tail)).with_state(events)
}

async fn publish(
    State(events): State<Arc<Events>>,
    caller: Caller,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse, HttpError> {
    let (types, target) = read_query(query)?;
    if !types.is_empty() {
        return Err(HttpError::bad_request("`type` belongs in the event, and not in the query"));
    }
    let event = binding::read(&headers, body).await?;
    let Receipt { id, subscribers, unreached_nodes } =
        events.publish(&caller, event, target).await?;
    let receipt =
        json!({ "id": id, "subscribers": subscribers, "unreachedNodes": unreached_nodes });
    Ok((StatusCode::ACCEPTED, Json(receipt)))
}

async fn tail(
    State(events): State<Arc<Events>>,
    caller: Caller,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Result<impl IntoResponse, HttpError> {
    let (types, target) = read_query(query)?;
    let feed = events.hub.subscribe(Filter::of_tail(&caller, types, target)?)?;
    let gap = Gap { missed: 0, reason: "the reader has reconnected".into() };
    let gap = headers.contains_key("last-event-id").then_some(Delivery::Gap(gap));
    let stopping = events.stopping.child_token().cancelled_owned();
    let deliveries = stream::unfold(feed, async |mut feed| Some((feed.next().await, feed)));
    let frames = stream::iter(gap).chain(deliveries).map(move |delivery| frame(&events, delivery));
    let frames = stream::iter([Bytes::from_static(OPENING)]).chain(frames).take_until(stopping);
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-store"),
        // Without this, nginx buffers the events.
        ("x-accel-buffering", "no"),
    ];
    Ok((headers, Body::from_stream(frames.map(Ok::<_, Infallible>))))
}

/// A gap is a CloudEvent too, so that a reader can hand every `data` to its CloudEvents library.
fn frame(events: &Events, delivery: Delivery) -> Bytes {
    let json = match delivery {
        Delivery::Event(json) => Some(json),
        Delivery::Gap(Gap { missed, reason }) => {
            let data = json!({ "missed": (missed > 0).then_some(missed), "reason": reason });
            events.own_event(CloudEvent::new("muster.gap", data)).ok().map(|gap| gap.encode())
        }
        Delivery::Heartbeat(_) | Delivery::Subscribed(_) => None,
    };
    json.map_or(Bytes::from_static(b":\n\n"), |json| {
        [b"data: ", &json[..], b"\n\n"].concat().into()
    })
}

/// Strict, since a misspelt or empty target would otherwise mean everyone.
fn read_query(query: Option<String>) -> Result<(Vec<String>, Target), HttpError> {
    let (mut types, mut target) = (Vec::new(), Target::default());
    for (name, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        let refuse = |fault| HttpError::bad_request(format!("the parameter {name:?} {fault}"));
        let field = match &*name {
            "type" => {
                types.extend((!value.is_empty()).then(|| value.into_owned()));
                continue;
            }
            "service" => &mut target.service,
            "instance" => &mut target.instance,
            _ => return Err(refuse("is not one of service, instance and type")),
        };
        if value.is_empty() {
            return Err(refuse("is empty"));
        } else if !std::mem::replace(field, value.into_owned()).is_empty() {
            return Err(refuse("is given twice"));
        }
    }
    Ok((types, target))
}
