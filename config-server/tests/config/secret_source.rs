//! A program's own source whose values are all secrets.

use std::sync::Arc;

use anyhow::Result;
use muster_config::source::{
    PropertySource, ReadError, Request, Snapshot, Source, Value, async_trait,
};
use muster_net::{Dialer, Link};
use muster_proto::config::{
    DescribeRequest, GetRequest, config_client::ConfigClient,
    config_insight_client::ConfigInsightClient,
};

use crate::support::{selector, text};

struct Safe;

#[async_trait]
impl Source for Safe {
    async fn load(&self, _: &Request<'_>) -> Result<Snapshot, ReadError> {
        let layer = PropertySource::new("safe", [("pin", Value::text("1234"))]);
        Ok(Snapshot::new(None, vec![layer.secret()]))
    }
}

#[tokio::test]
async fn applications_get_its_values_and_operators_a_mask() -> Result<()> {
    let mut settings = muster_config::Settings::default();
    settings.server.listen = Some("127.0.0.1:0".into());
    let server = muster_config::start_with(settings, |all| all.push(Arc::new(Safe))).await?;
    let link = Link::new(format!("http://{}", server.local_addr()).parse()?, Dialer::default());

    let served =
        ConfigClient::new(link.clone()).get(GetRequest { selector: selector("shop") }).await?;
    assert_eq!(text(served.get_ref(), "pin"), "1234");
    assert!(served.get_ref().sources[0].properties[0].secret);
    let shown = ConfigInsightClient::new(link)
        .describe(DescribeRequest { selector: selector("shop") })
        .await?;
    assert_eq!(shown.get_ref().settings[0].text, muster_properties::MASK);
    server.stop().await
}
