//! Events, through real nodes.

mod applications;
mod grants;
mod http;
mod relay;

use anyhow::{Context, Result, ensure};
use muster_harness::{PATIENCE, Server, json_of};
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};

fn event(event_type: &str, data: impl Into<Value>) -> Value {
    json!({ "specversion": "1.0", "id": "1", "source": "/test", "type": event_type, "data": data.into() })
}

/// A request that publishes in structured mode.
fn post(node: &Server, query: &str, event: &Value) -> RequestBuilder {
    let request = node.post(&format!("/events{query}"));
    request.header("content-type", "application/cloudevents+json").body(event.to_string())
}

/// Publishes `data` as the type `note`, and gives the receipt.
async fn note(node: &Server, query: &str, data: impl Into<Value>) -> Result<Value> {
    json_of(post(node, query, &event("note", data))).await
}

/// The status and message of a request that is turned down.
async fn refusal(request: RequestBuilder) -> Result<(u16, String)> {
    let response = request.send().await?;
    ensure!(!response.status().is_success(), "it was taken");
    let (status, body) = (response.status().as_u16(), response.json::<Value>().await?);
    Ok((status, body["message"].as_str().context("there is no message")?.to_owned()))
}

/// A reader of server-sent events.
struct Tail {
    response: Response,
    unread: Vec<u8>,
}

impl Tail {
    async fn of(node: &Server, query: &str) -> Result<Self> {
        Self::open(node.get(&format!("/events{query}"))).await
    }

    async fn open(request: RequestBuilder) -> Result<Self> {
        let response = request.timeout(4 * PATIENCE).send().await?.error_for_status()?;
        ensure!(response.headers()["content-type"] == "text/event-stream");
        Ok(Self { response, unread: Vec::new() })
    }

    async fn next(&mut self) -> Result<Value> {
        loop {
            while let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let rest = self.unread.split_off(end + 1);
                if let Some(json) =
                    std::mem::replace(&mut self.unread, rest).strip_prefix(b"data: ")
                {
                    return Ok(serde_json::from_slice(json)?);
                }
            }
            self.unread
                .extend_from_slice(&self.response.chunk().await?.context("the stream ended")?);
        }
    }

    /// The data of the next `N` events.
    async fn data<const N: usize>(&mut self) -> Result<[Value; N]> {
        let mut data = [const { Value::Null }; N];
        for slot in &mut data {
            *slot = self.next().await?["data"].take();
        }
        Ok(data)
    }
}
