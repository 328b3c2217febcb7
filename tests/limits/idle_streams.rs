//! The streams that every application keeps open must not keep room for the largest message that they have carried.

use anyhow::{Context, Result, ensure};
use futures_util::stream;
use muster_harness::{Server, json_of};
use muster_proto::config::{
    Selector, Subscribe, WatchRequest, config_client::ConfigClient, watch_request::Request,
};
use prost::Message;
use serde_json::json;

use crate::{
    KIB,
    caps::peak_resident,
    config::{config, save},
    events::subscribe,
    registry::node,
    requests::{link, post},
};

const MESSAGE_BYTES: usize = 200 * KIB;
const STREAMS: usize = 300;

#[tokio::test]
async fn a_configuration_watcher_keeps_no_room_for_its_values() -> Result<()> {
    let config = config().await?;
    save(&config, "shop.properties", &format!("large={}", "~".repeat(MESSAGE_BYTES)))?;
    let link = link(&config)?;
    stay_small(&config, async |_| {
        let selector = Some(Selector { application: "shop".into(), ..Selector::default() });
        let request = Some(Request::Subscribe(Subscribe { selector, ..Subscribe::default() }));
        let requests = stream::iter([WatchRequest { request }]);
        Ok(ConfigClient::new(link.clone()).watch(requests).await?.into_inner())
    })
    .await
}

#[tokio::test]
async fn a_subscriber_keeps_no_room_for_its_events() -> Result<()> {
    let node = node().await?;
    let (link, data) = (link(&node)?, "~".repeat(MESSAGE_BYTES));
    let publish = post(&node, "/events", "application/cloudevents+json")?;
    stay_small(&node, async |number| {
        let kind = format!("sale-{number}");
        let deliveries = subscribe(link.clone(), vec![kind.clone()], Vec::new()).await?;
        let event = json!({ "specversion": "1.0", "id": "1", "source": "/shop", "type": kind, "data": "~" });
        let event = event.to_string().replace('~', &data);
        json_of(publish.try_clone().context("no copy")?.body(event)).await?;
        Ok(deliveries)
    })
    .await
}

/// Opens streams one by one, reads a large message from each, and keeps them all open.
async fn stay_small<T: Message>(
    server: &Server,
    open: impl AsyncFn(usize) -> Result<tonic::Streaming<T>>,
) -> Result<()> {
    let (mut streams, mut after_first) = (Vec::new(), 0);
    for number in 0..STREAMS {
        let mut stream = open(number).await?;
        let message = stream.message().await?.context("the stream ended")?;
        ensure!(message.encoded_len() > MESSAGE_BYTES, "the message is not the large one");
        streams.push(stream);
        if number == 0 {
            after_first = peak_resident(server.pid())?;
        }
    }
    let each = (peak_resident(server.pid())? - after_first) / STREAMS;
    ensure!(each < MESSAGE_BYTES / 2, "each stream takes {each} bytes");
    Ok(())
}
