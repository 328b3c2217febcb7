//! The list of targets for Prometheus. `tests/interop/other_languages` has Prometheus itself.

use anyhow::Result;
use muster_harness::PATIENCE;
use muster_proto::registry::Instance;
use serde_json::json;

use crate::support::{Client, instance, launch};

#[tokio::test]
async fn metadata_says_where_metrics_are_and_grants_say_which_are_listed() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let settings = folder.path().join("settings.yml");
    std::fs::write(
        &settings,
        "users: [{name: anonymous, grants: {register: '*', discover: cart}}]",
    )?;
    let registry = launch()?.arg("--settings").arg(&settings).start().await?;
    let with = |id, metadata: &[(&str, &str)]| Instance {
        metadata: metadata.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
        ..instance(id)
    };
    for instance in [
        with("a", &[("team.name", "shop")]),
        with("b", &[("management.port", "9000")]),
        Instance {
            host: "::1".into(),
            ..with("c", &[("prometheus.port", "9100"), ("prometheus.path", "/m")])
        },
        with("d", &[("prometheus.scrape", "False")]),
        Instance { service: "vault".into(), ..instance("e") },
    ] {
        Client::of(&registry).register(instance, PATIENCE).await?;
    }
    let groups = registry.get_json("/prometheus/targets").await?;
    let places = groups.as_array().into_iter().flatten();
    let places =
        places.map(|group| json!([group["targets"][0], group["labels"]["__metrics_path__"]]));
    assert_eq!(
        Vec::from_iter(places),
        [
            json!(["127.0.0.1:8080", "/metrics"]),
            json!(["127.0.0.1:9000", "/actuator/prometheus"]),
            json!(["[::1]:9100", "/m"]),
        ]
    );
    assert_eq!(groups[0]["labels"]["job"], "cart");
    assert_eq!(groups[0]["labels"]["__meta_muster_metadata_team_name"], "shop");

    for (id, left) in [("a", 2), ("b", 1), ("c", 0)] {
        Client::of(&registry).cancel(id).await?;
        let groups = registry.get_json("/prometheus/targets").await?;
        assert_eq!(groups.as_array().map(Vec::len), Some(left));
    }
    Ok(())
}
