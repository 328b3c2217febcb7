//! The gateway in front of real services, a registry and a config server.

use std::fs;

use anyhow::{Result, ensure};
use muster_harness::{
    Launch, Server,
    echo::{EchoClient, EchoRequest},
    eventually, http,
    mirror::check,
    text_of,
};
use muster_proto::turbine::{ViewRequest, turbine_client::TurbineClient};
use muster_tests::{Ledgers, Traffic};
use tempfile::TempDir;
use tonic::transport::Endpoint;

fn gateway(registry: &Server) -> Result<Launch> {
    let launch =
        Launch::muster("muster-gateway")?.args(["--registry", &registry.url(), "--service-routes"]);
    Ok(launch.ready_path("/ready"))
}

const ROUTES: &str = "
spring.cloud.gateway.routes:
- {uri: 'no://op', predicates: [Path=/ready]}
- {uri: 'lb://ledger', predicates: [Path=/muster.test.v1.Echo/**]}
";

#[tokio::test]
async fn a_services_own_endpoints_do_not_answer_through_the_gateway() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let gateway = gateway(&registry)?.ready_path("/ledger/actuator/health");
    let mut ledgers = Ledgers::default();
    let ledger = ledgers.start(&registry.url()).await?;
    let gateway = gateway.start().await?;
    for (method, path) in
        [("GET", "metrics"), ("GET", "actuator/hystrix.stream"), ("POST", "actuator/refresh")]
    {
        let status = async |server: &Server, prefix: &str| {
            anyhow::Ok(
                server.request(method.parse()?, &format!("{prefix}/{path}")).send().await?.status(),
            )
        };
        assert_eq!(status(ledger, "").await?, 200, "{path}");
        assert_eq!(status(&gateway, "/ledger").await?, 403, "{path}");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_deploy_behind_the_gateway_fails_no_request() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let folder = TempDir::new()?;
    fs::write(folder.path().join("routes.yml"), ROUTES)?;
    let gateway =
        gateway(&registry)?.arg("--routes").arg(folder.path().join("routes.yml")).start().await?;
    let (mut ledgers, mut traffic) = (Ledgers::default(), Traffic::default());
    for _ in 0..2 {
        ledgers.start(&registry.url()).await?;
    }
    let routed = "POST /ledger/hello | body first => status 200";
    eventually("the service's route", async || check(gateway.addr(), routed).await).await?;

    let grpc = EchoClient::new(Endpoint::new(gateway.url())?.connect_lazy());
    for _ in 0..3 {
        let (grpc, http, url) = (grpc.clone(), http(), gateway.url() + "/ledger/hello");
        traffic.add(move |number| {
            let mut grpc = grpc.clone();
            async move { Ok(grpc.say(EchoRequest::new(number.to_string())).await.map(drop)?) }
        });
        traffic.add(move |number| {
            let request = http.post(&url).body(number.to_string());
            async move {
                let reply = text_of(request).await?;
                ensure!(reply == number.to_string(), "the reply was {reply:?}");
                Ok(())
            }
        });
    }
    for _ in 0..12 {
        ledgers.start(&registry.url()).await?;
        ledgers.stop_oldest().await?;
    }

    let made = traffic.finish().await?;
    assert!(made > 50, "only {made} requests were made");
    assert_eq!(ledgers.calls_run()?, made + 1);
    Ok(())
}

#[tokio::test]
async fn routes_follow_the_config_server_and_no_route_leads_to_it() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let folder = TempDir::new()?;
    let save =
        |more: &str| fs::write(folder.path().join("muster-gateway.yml"), format!("{ROUTES}{more}"));
    save("")?;
    let config =
        Launch::muster("muster-config")?.args(["--registry", &registry.url(), "--config-dir"]);
    let config = config.arg(folder.path()).start().await?;
    let gateway = gateway(&registry)?.args(["--config-server", &config.url()]).start().await?;
    let mut ledgers = Ledgers::default();
    ledgers.start(&registry.url()).await?;
    eventually("the service's route", async || {
        check(gateway.addr(), "GET /ledger/hello => status 200").await
    })
    .await?;

    save("- {uri: 'no://op', predicates: [Path=/ledger/**], filters: [SetStatus=403]}")?;
    eventually("the new route", async || {
        check(gateway.addr(), "GET /ledger/hello => status 403").await
    })
    .await?;
    save("- {id: typo, uri: 'no://op', predicates: [Pth=/ledger/**]}")?;
    gateway.logged("route `typo`").await?;
    let script = "
        GET /ledger/hello => status 403
        GET /LEDGER/hello => status 404
        GET /muster-config/application/default => status 404";
    check(gateway.addr(), script).await?;

    let service_routes = [
        ("zuul.prefix: /api", "GET /api/ledger/hello => status 200"),
        ("zuul: {prefix: /api, ignoredServices: 'led*'}", "GET /api/ledger/hello => status 404"),
        ("spring.cloud.gateway.discovery.locator.enabled: true", "GET /LEDGER/hello => status 200"),
    ];
    for (keys, script) in service_routes {
        save(keys)?;
        eventually(keys, async || check(gateway.addr(), script).await).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_routes_breaker_is_counted_once_by_the_aggregator() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let turbine = Launch::muster("muster-turbine")?.args(["--registry", &registry.url()]);
    let turbine = turbine.start().await?;
    let folder = TempDir::new()?;
    let routes = folder.path().join("routes.yml");
    let guarded = "- {uri: 'no://op', predicates: [Path=/pay], filters: [CircuitBreaker=pay]}";
    fs::write(&routes, format!("{ROUTES}{guarded}\nmuster.breaker.pay.window: 10m"))?;
    let gateway = gateway(&registry)?.arg("--routes").arg(routes).start().await?;
    for _ in 0..5 {
        gateway.get_text("/pay").await?;
    }

    let mut client = TurbineClient::new(Endpoint::new(turbine.url())?.connect_lazy());
    let successes = eventually("all the calls", async || {
        let commands = client.get_view(ViewRequest::default()).await?.into_inner().commands;
        let pay = commands.iter().filter(|command| command.name == "pay");
        let total: u64 = pay.filter_map(|it| it.figures?.counts).map(|it| it.success).sum();
        ensure!(total >= 5, "{commands:?}");
        Ok(total)
    });
    assert_eq!(successes.await?, 5);
    Ok(())
}
