//! The gateway in front of real services, a registry and a config server.

use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::Router;
use muster_harness::{
    Launch, Server, binary,
    echo::{EchoClient, EchoRequest},
    eventually, free_port, http,
    mirror::{Backend, check},
    text_of,
};
use muster_proto::{
    config::{ListWatchersRequest, config_insight_client::ConfigInsightClient},
    turbine::{Figures, GetTotalsRequest, ViewRequest, turbine_client::TurbineClient},
};
use muster_tests::{Ledgers, Traffic};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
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

#[tokio::test]
async fn every_route_is_a_link_that_counts_each_call_once_under_the_gateways_own_id() -> Result<()>
{
    let registry = Launch::muster("muster-registry")?.start().await?;
    let turbine = Launch::muster("muster-turbine")?.args(["--registry", &registry.url()]);
    let turbine = turbine.start().await?;
    let folder = TempDir::new()?;
    let routes = folder.path().join("routes.yml");
    let more = "\
- {id: bare, uri: 'lb://nowhere', predicates: [Path=/bare]}
- {id: guarded, uri: 'lb://ledger', predicates: [Path=/guarded], filters: [CircuitBreaker=ledger]}
muster.breaker.ledger.mode: forced-open";
    fs::write(&routes, format!("{ROUTES}{more}"))?;
    fs::write(folder.path().join("muster-gateway.yml"), "a: 1")?;
    let config =
        Launch::muster("muster-config")?.arg("--config-dir").arg(folder.path()).start().await?;
    let mut ledgers = Ledgers::default();
    ledgers.start(&registry.url()).await?;
    let gateway =
        gateway(&registry)?.args(["--config-server", &config.url()]).arg("--routes").arg(routes);
    let gateway = gateway.ready_path("/ledger/actuator/health").start().await?;

    let client = TurbineClient::new(Endpoint::new(turbine.url())?.connect_lazy());
    let send = async |paths: &[&str]| {
        for path in paths {
            http().get(gateway.url() + path).send().await?;
        }
        anyhow::Ok(())
    };
    let expected = [
        ("lb://ledger", "ledger", 0.0),
        ("ledger", "ledger", 100.0),
        ("route bare", "nowhere", 100.0),
        ("route guarded", "ledger", 100.0),
    ];
    let view = eventually("every route", async || {
        send(&["/ledger/actuator/health", "/bare", "/guarded"]).await?;
        let view = client.clone().get_view(ViewRequest::default()).await?.into_inner();
        let commands = view.commands.iter().filter(|it| it.service == "muster-gateway");
        let shown = commands
            .map(|it| (&*it.name, &*it.callee, it.figures.unwrap_or_default().error_percent));
        ensure!(shown.eq(expected), "{view:?}");
        Ok(view)
    })
    .await?;
    let refused =
        |figures: Option<Figures>| figures.and_then(|it| it.counts).map(|it| it.short_circuited);
    let (link, route) =
        (&view.edges[0], view.commands.iter().find(|it| it.name == "route guarded"));
    assert_eq!((&*link.callee, link.open_breakers), ("ledger", 1));
    assert_eq!(refused(link.figures), refused(route.and_then(|it| it.figures)));

    let request = GetTotalsRequest { service: "muster-gateway".into() };
    let reporter = client.clone().get_totals(request).await?.into_inner().instances.pop();
    let id = reporter.context("the gateway does not report")?.instance_id;
    eventually("the registry to list that id", async || {
        registry.get_json(&format!("/eureka/instances/{id}")).await
    })
    .await?;
    let mut insight = ConfigInsightClient::new(Endpoint::new(config.url())?.connect_lazy());
    let watchers =
        insight.list_watchers(ListWatchersRequest::default()).await?.into_inner().watchers;
    assert_eq!(watchers.into_iter().map(|it| it.instance).collect::<Vec<_>>(), [id]);
    Ok(())
}

/// Registers an instance over the Eureka API, so that it does not come back by itself.
async fn register(registry: &Server, app: &str, backend: &Backend, more: Value) -> Result<()> {
    let port: u16 = backend.url().rsplit(':').next().unwrap_or_default().parse()?;
    let mut instance = json!({
        "instanceId": "one", "app": app, "hostName": "127.0.0.1", "ipAddr": "127.0.0.1", "status": "UP",
        "port": { "$": port, "@enabled": "true" }, "dataCenterInfo": { "name": "MyOwn" },
    });
    for (key, value) in more.as_object().into_iter().flatten() {
        instance[key] = value.clone();
    }
    let request = registry.post(&format!("/eureka/apps/{app}"));
    text_of(request.json(&json!({ "instance": instance }))).await.map(drop)
}

async fn cancel(registry: &Server, app: &str) -> Result<()> {
    text_of(registry.request("DELETE".parse()?, &format!("/eureka/apps/{app}/one"))).await.map(drop)
}

async fn until_answers(gateway: &Server, path: &str, status: u16) -> Result<()> {
    let script = format!("GET {path} => status {status}");
    eventually(&script, async || check(gateway.addr(), &script).await).await
}

/// A gateway with service routes and [`ROUTES`], whose file is in the folder.
async fn gateway_with_routes(launch: Launch) -> Result<(Server, TempDir)> {
    let folder = TempDir::new()?;
    let routes = folder.path().join("routes.yml");
    fs::write(&routes, ROUTES)?;
    Ok((launch.arg("--routes").arg(routes).start().await?, folder))
}

#[tokio::test]
async fn the_locators_expressions_give_each_service_its_own_route() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let (gateway, folder) = gateway_with_routes(gateway(&registry)?).await?;
    let backend = Backend::mirror().await?;
    let with = |metadata| json!({ "metadata": metadata });
    register(&registry, "shop-service", &backend, with(json!({ "edge": "true" }))).await?;
    register(&registry, "inner", &backend, json!({})).await?;
    until_answers(&gateway, "/inner/", 200).await?;

    let locator = r#"
spring.cloud.gateway.discovery.locator:
  enabled: true
  lower-case-service-id: true
  include-expression: metadata['edge'] == 'true' and serviceId.endsWith('-SERVICE')
  predicates:
  - {name: Path, args: {pattern: "'/api/' + (metadata['path'] ?: serviceId.replace('-service', '')) + '/**'"}}
  filters:
  - {name: RewritePath, args: {regexp: "'/api/(?<rest>.*)'", replacement: "'/${rest}'"}}
  - AddRequestHeader='X-Service', serviceId.toUpperCase()"#;
    fs::write(folder.path().join("routes.yml"), format!("{ROUTES}{locator}"))?;
    until_answers(&gateway, "/api/shop/a", 200).await?;
    let script = "
        GET /api/shop/a => sent GET /shop/a | > x-service: SHOP-SERVICE
        GET /api/inner/a => status 404
        GET /inner/a => status 404";
    check(gateway.addr(), script).await?;

    // A service whose metadata makes no route does not keep the others from theirs.
    register(&registry, "bad-service", &backend, with(json!({ "edge": "true", "path": "{" })))
        .await?;
    register(
        &registry,
        "stock-service",
        &backend,
        with(json!({ "edge": "true", "path": "v2/goods" })),
    )
    .await?;
    until_answers(&gateway, "/api/v2/goods/1", 200).await?;
    register(&registry, "shop-service", &backend, with(json!({ "edge": "false" }))).await?;
    until_answers(&gateway, "/api/shop/a", 404).await?;
    cancel(&registry, "stock-service").await?;
    until_answers(&gateway, "/api/v2/goods/1", 503).await
}

#[tokio::test]
async fn a_url_from_a_template_can_name_a_listed_service() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let (gateway, folder) = gateway_with_routes(gateway(&registry)?).await?;
    let backend = Backend::mirror().await?;
    register(&registry, "shop", &backend, json!({})).await?;
    let route = "- {uri: 'no://op', predicates: ['Path=/to/{name}'], filters: ['SetRequestUri=lb://{name}/a']}";
    fs::write(folder.path().join("routes.yml"), format!("{ROUTES}{route}"))?;
    until_answers(&gateway, "/to/shop", 200).await?;
    check(gateway.addr(), "GET /to/shop => sent GET /a\nGET /to/other => status 503").await
}

#[tokio::test]
async fn musters_own_servers_get_no_service_route_whatever_their_names() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let (gateway, _routes) = gateway_with_routes(gateway(&registry)?).await?;
    let backend = Backend::mirror().await?;
    let marked = json!({ "metadata": { muster_proto::SERVER_MARK: "muster-config" } });
    register(&registry, "configserver", &backend, marked.clone()).await?;
    register(&registry, "shop", &backend, json!({})).await?;
    until_answers(&gateway, "/shop/", 200).await?;
    check(gateway.addr(), "GET /configserver/orders/default => status 404").await?;

    // A name that already has a route loses it.
    register(&registry, "shop", &backend, marked).await?;
    until_answers(&gateway, "/shop/", 404).await
}

#[tokio::test]
async fn services_that_come_and_go_leave_no_subscriptions_behind() -> Result<()> {
    let registry = Launch::muster("muster-registry")?;
    let registry = registry.env("MUSTER_CAPACITY_SUBSCRIPTIONS", "5").start().await?;
    let (gateway, _routes) = gateway_with_routes(gateway(&registry)?).await?;
    let backend = Backend::mirror().await?;
    for app in (0..20).map(|number| format!("job-{number}")) {
        register(&registry, &app, &backend, json!({})).await?;
        until_answers(&gateway, &format!("/{app}/"), 200).await?;
        cancel(&registry, &app).await?;
        until_answers(&gateway, &format!("/{app}/"), 503).await?;
    }
    Ok(())
}

#[tokio::test]
async fn service_routes_answer_503_until_the_first_list_and_outlast_an_empty_one() -> Result<()> {
    let mut registry = Launch::muster("muster-registry")?.start().await?;
    registry.kill()?;
    let admin = format!("127.0.0.1:{}", free_port()?);
    let launch = Launch::muster("muster-gateway")?.ready_path("/ready");
    let launch = launch.args(["--service-routes", "--admin-listen", &admin]);
    let (gateway, _routes) =
        gateway_with_routes(launch.env("MUSTER_DISCOVERY", registry.url())).await?;
    let readiness =
        |status| format!("GET /actuator/health/readiness | Host: localhost => status {status}");
    check(gateway.addr(), "GET /shop/ => status 503").await?;
    check(admin.parse()?, &readiness(503)).await?;
    gateway.logged("not ready").await?;

    registry.restart().await?;
    until_answers(&gateway, "/shop/", 404).await?;
    check(admin.parse()?, &readiness(200)).await?;
    let backend = Backend::mirror().await?;
    register(&registry, "shop", &backend, json!({})).await?;
    until_answers(&gateway, "/shop/", 200).await?;

    registry.kill()?;
    registry.wipe_dir()?;
    registry.restart().await?;
    register(&registry, "other", &backend, json!({})).await?;
    until_answers(&gateway, "/other/", 200).await?;
    check(gateway.addr(), "GET /shop/ => status 200").await
}

#[tokio::test]
async fn service_routes_answer_503_if_the_registry_refuses_the_password() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.env("MUSTER_USER", "ann");
    let registry = registry.env("MUSTER_PASSWORD", "right").start().await?;
    let launch = Launch::muster("muster-gateway")?.ready_path("/ready").arg("--service-routes");
    let discovery = format!("http://ann:wrong@{}", registry.addr());
    let (gateway, _routes) = gateway_with_routes(launch.env("MUSTER_DISCOVERY", discovery)).await?;
    check(gateway.addr(), "GET /shop/ => status 503").await?;
    gateway.logged("the registry refused").await.map(drop)
}

#[tokio::test]
async fn a_hung_backend_leaves_descriptors_for_the_other_routes() -> Result<()> {
    let hung = Backend::serving(Router::new().fallback(std::future::pending::<()>)).await?;
    let well = Backend::mirror().await?;
    let folder = TempDir::new()?;
    let routes = folder.path().join("routes.yml");
    let route = |backend: &Backend, path| {
        format!("- {{uri: '{}', predicates: [Path={path}]}}\n", backend.url())
    };
    fs::write(&routes, format!("{ROUTES}{}{}", route(&hung, "/hung"), route(&well, "/well")))?;
    let launch = Launch::program("muster-gateway", "sh")
        .args(["-c", r#"ulimit -n 256 && exec "$0" "$@""#])
        .arg(binary("muster-gateway")?)
        .args(["--listen", "127.0.0.1:{port}", "--routes"]);
    let gateway = launch.arg(routes).ready_path("/ready").start().await?;

    // Each request either is refused, or reaches the backend and stays there.
    let mut waiting = Vec::new();
    for _ in 0..200 {
        let mut socket = TcpStream::connect(gateway.addr()).await?;
        socket.write_all(b"GET /hung HTTP/1.1\r\nhost: a\r\n\r\n").await?;
        if timeout(Duration::from_millis(10), socket.read(&mut [0; 12])).await.is_err() {
            waiting.push(socket);
        }
    }
    until_answers(&gateway, "/well", 200).await?;
    eventually("the refused requests' connections to close", async || {
        // A refusal may have come after the wait above.
        waiting.retain(|socket| socket.try_read(&mut [0; 12]).is_err());
        let descriptors = gateway.descriptors()?;
        ensure!(descriptors < 200, "it has {descriptors} descriptors");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_route_finds_a_service_by_its_virtual_address() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.start().await?;
    let (gateway, _routes) = gateway_with_routes(gateway(&registry)?).await?;
    let backend = Backend::mirror().await?;
    register(&registry, "BILLING", &backend, json!({ "vipAddress": "ledger" })).await?;
    until_answers(&gateway, "/muster.test.v1.Echo/Say", 200).await
}
