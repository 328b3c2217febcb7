//! The registry, over the Eureka API.

use anyhow::Result;
use muster_harness::{Server, text_of};

use crate::{
    KIB, MIB,
    registry::node,
    requests::{padded, post},
};

const JSON: &str = "application/json";
const XML: &str = "application/xml";

limits! {
    body: node(), 256 * KIB, "262144" => async |node, bytes| {
        register(node, JSON, padded(&json("0"), bytes)).await
    };
    json_depth: node(), 16, "16 levels" => async |node, levels| {
        register(node, JSON, json(&nested("[", "]", levels - 1))).await
    };
    xml_depth: node(), 16, "16 levels" => async |node, levels| {
        register(node, XML, xml(&nested("<a>", "</a>", levels - 1))).await
    };
    batch: node(), 16 * MIB, "16777216" => async |node, bytes| {
        let request = post(node, "/eureka/peerreplication/batch", JSON)?;
        text_of(request.body(padded(r#"{"replicationList":[]}"#, bytes))).await.map(drop)
    };
}

async fn register(node: &Server, media_type: &str, body: String) -> Result<()> {
    text_of(post(node, "/eureka/apps/cart", media_type)?.body(body)).await.map(drop)
}

fn nested(open: &str, close: &str, levels: usize) -> String {
    [open.repeat(levels), "0".into(), close.repeat(levels)].concat()
}

fn json(unknown_field: &str) -> String {
    format!(
        r#"{{"hostName":"localhost","app":"cart","ipAddr":"127.0.0.1","dataCenterInfo":{{"name":"MyOwn"}},
        "unknown":{unknown_field}}}"#
    )
}

fn xml(unknown_element: &str) -> String {
    format!(
        "<instance><hostName>localhost</hostName><app>cart</app><ipAddr>127.0.0.1</ipAddr>
        <dataCenterInfo><name>MyOwn</name></dataCenterInfo>{unknown_element}</instance>"
    )
}
