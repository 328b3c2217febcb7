//! `--spring-config`.

use anyhow::Result;
use muster_server_kit::ServerFlags;
use muster_turbine::{Flags, Settings};
use serde_json::json;

use crate::support::{App, Registry, Turbine, record};

async fn load(name: &str, text: &str) -> Result<Settings> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join(name);
    std::fs::write(&file, text)?;
    let listen = Some("127.0.0.1:0".to_owned());
    let flags = ServerFlags { spring_config: Some(file), listen, ..ServerFlags::default() };
    Settings::load(&flags, &Flags::default()).await
}

#[tokio::test]
async fn a_turbine_file_runs_unchanged() -> Result<()> {
    let registry = Registry::start().await?;
    let shop = App::serve(App::repeating("/hystrix.stream", &[record("pay", 5, 1)])).await?;
    let other = App::serve(App::repeating("/hystrix.stream", &[record("other", 5, 1)])).await?;
    registry.list("shop", "a", shop.port).await?;
    registry.list("other", "a", other.port).await?;
    let file = format!(
        "spring.application.name: turbine
eureka.client:
  registerWithEureka: false
  serviceUrl.defaultZone: {}/eureka/
turbine:
  appConfig: SHOP, bank
  clusterNameExpression: new String(\"default\")
  combineHostPort: true
  instanceUrlSuffix: hystrix.stream
  aggregator.clusterConfig: default
",
        registry.url()
    );
    let turbine = Turbine(muster_turbine::start(load("application.yml", &file).await?).await?);
    let view = turbine.until(|view| !view.commands.is_empty()).await?;
    assert_eq!((view.services.len(), &*view.services[0].cluster), (1, "default"));
    assert_eq!(turbine.stream("?cluster=default").await?.round().await?["pay"]["requestCount"], 5);
    Ok(())
}

#[tokio::test]
async fn each_cluster_keeps_its_own_suffix_and_hosts() -> Result<()> {
    let file = "eureka.client.enabled=false
turbine.aggregator.clusterConfig=SHOP,BANK
turbine.instanceUrlSuffix=/manage/hystrix.stream
turbine.instanceUrlSuffix.BANK=:8081/hx
turbine.ConfigPropertyBasedDiscovery.BANK.instances=127.0.0.2,127.0.0.3
";
    let settings = load("application.properties", file).await?;
    assert!(settings.server.registry.is_empty());
    let rules =
        settings.own.rules.iter().map(|it| (&*it.service, it.stream_path.as_deref().unwrap()));
    assert_eq!(rules.collect::<Vec<_>>(), [("BANK", "/hx"), ("*", "/manage/hystrix.stream")]);
    let source = |host| json!({ "service": "BANK", "url": format!("http://{host}:8081/hx") });
    assert_eq!(settings.masked()["sources"], json!([source("127.0.0.2"), source("127.0.0.3")]));
    Ok(())
}

#[tokio::test]
async fn an_expression_that_cannot_be_read_stops_the_start() {
    let error =
        load("application.yml", "turbine.clusterNameExpression: aSGName").await.unwrap_err();
    assert!(format!("{error:#}").contains("turbine.clusterNameExpression: Muster reads only"));
}
