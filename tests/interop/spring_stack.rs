//! A whole Spring stack has its three servers replaced, as `docs/from-spring-cloud.md` says to do it. Each replacement
//! starts from the old server's `application.yml`, and the two applications keep running.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use muster_harness::{
    GitRepo, Launch, Server, binary, eventually, free_port,
    spring::{self, App, Jvm, Release},
    text_of,
};
use tempfile::TempDir;

/// The settings under `eureka.server` only make the test quicker.
const EUREKA: &str = "
spring.application.name: eureka
server: { address: 127.0.0.1, port: '${EUREKA_PORT}' }
eureka:
  instance.hostname: localhost
  client:
    register-with-eureka: false
    fetch-registry: false
    service-url.defaultZone: http://localhost:${server.port}/eureka/
  server.use-read-only-response-cache: false
";

const CONFIG: &str = "
spring.application.name: configserver
eureka.client.enabled: false
server: { address: 127.0.0.1, port: '${CONFIG_PORT}' }
spring.cloud.config.server.git:
  uri: ${REPOSITORY}
  search-paths: '{application}'
  clone-on-start: true
";

const GATEWAY: &str = "
spring.application.name: gateway
server: { address: 127.0.0.1, port: '${GATEWAY_PORT}' }
eureka:
  instance.hostname: localhost
  client:
    service-url.defaultZone: http://localhost:${EUREKA_PORT}/eureka/
    registry-fetch-interval-seconds: 1
spring.cloud.loadbalancer.cache.ttl: 1s
spring.cloud.gateway.server.webflux:
  default-filters:
    - AddResponseHeader=X-Shop, open
  routes:
    - id: orders
      uri: lb://orders
      predicates:
        - Path=/api/orders/**
      filters:
        - StripPrefix=2
        - name: Retry
          args: { retries: 2, methods: GET }
    - id: stock
      uri: lb://stock
      predicates:
        - Path=/stock/**
        - Method=GET
      filters:
        - RewritePath=/stock/(?<rest>.*), /$\\{rest}
";

/// An old server's folder and port.
struct Place {
    folder: TempDir,
    port: u16,
}

impl Place {
    fn new(application_yml: &str) -> Result<Self> {
        let place = Self { folder: TempDir::new()?, port: free_port()? };
        fs::write(place.file(), application_yml)?;
        Ok(place)
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("application.yml")
    }

    fn spring(&self, module: &str) -> Result<Launch> {
        let file = format!("--spring.config.additional-location=file:{}", self.file().display());
        Ok(spring::java(module, Jvm::QuickStart)?.arg(file).port(self.port))
    }

    fn muster(&self, program: &str) -> Result<Launch> {
        let launch = Launch::program(program, binary(program)?).port(self.port);
        Ok(launch.arg("--spring-config").arg(self.file()).env("XDG_DATA_HOME", "{dir}"))
    }
}

/// What a client sees: each application's greeting, and one's call to the other.
async fn shop_works(gateway: &Server, greeting: &str) -> Result<()> {
    for (path, expected) in [
        ("/api/orders/hello", "Welcome from orders".to_owned()),
        ("/stock/hello", format!("{greeting} from stock")),
        ("/api/orders/call/stock", format!("{greeting} from stock")),
        ("/stock/call/orders", "Welcome from orders".to_owned()),
    ] {
        let response = gateway.get(path).send().await?;
        let marked = response.headers().get("x-shop").is_some_and(|value| value == "open");
        let (status, body) = (response.status(), response.text().await?);
        ensure!(status == 200 && marked && body == expected, "{path}: {status} {body}");
    }
    ensure!(gateway.post("/stock/hello").send().await?.status() == 404);
    Ok(())
}

/// Lasts for several of the applications' heartbeats, polls and cache lifetimes.
async fn shop_keeps_working(gateway: &Server, greeting: &str) -> Result<()> {
    for _ in 0..40 {
        shop_works(gateway, greeting).await?;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

#[tokio::test]
async fn three_servers_are_replaced_under_running_applications() -> Result<()> {
    let repository = GitRepo::with_files([
        ("application.yml", "greeting: Hello"),
        ("orders/orders.yml", "greeting: Welcome"),
    ])?;
    let remote = repository.serve().await?;
    let places = [Place::new(EUREKA)?, Place::new(CONFIG)?, Place::new(GATEWAY)?];
    let [at_eureka, at_config, at_gateway] = &places;
    let spawn = |launch: Launch| {
        let ports = ["EUREKA_PORT", "CONFIG_PORT", "GATEWAY_PORT"].into_iter().zip(&places);
        let launch = ports.fold(launch, |launch, (key, at)| launch.env(key, at.port.to_string()));
        launch.env("REPOSITORY", remote.uri()).spawn()
    };
    let start = async |launch| {
        let mut server = spawn(launch)?;
        server.ready().await?;
        anyhow::Ok(server)
    };

    let mut eureka = spawn(at_eureka.spring("eureka-server")?)?;
    let mut config = start(at_config.spring("config-server")?).await?;
    eureka.ready().await?;
    let app = |release, name| {
        App::new(release, name).registry(&eureka.url()).config(&config.url()).refreshed().launch()
    };
    let _orders = app(Release::Current, "orders")?.spawn()?;
    let mut stock = app(Release::Hoxton, "stock")?.spawn()?;
    let old_gateway = spring::gateway(Jvm::QuickStart, &at_gateway.file())?;
    let mut gateway = start(old_gateway.port(at_gateway.port)).await?;
    stock.ready().await?;
    eventually("the Spring stack to work", async || shop_works(&gateway, "Hello").await).await?;

    // A lone registry has no peer to copy, so its data folder is filled beforehand.
    let data = TempDir::new()?;
    let copy = Launch::program("the copy", binary("muster-registry")?).args([
        "--listen",
        "{port}",
        "--eureka-peers",
        &format!("{}/eureka/", eureka.url()),
    ]);
    let mut copy = copy.arg("--data-dir").arg(data.path()).start().await?;
    ensure!(copy.stop().await?.success());
    eureka.kill()?;
    let registry = at_eureka.muster("muster-registry")?.arg("--allow-anonymous");
    let registry = start(registry.arg("--data-dir").arg(data.path())).await?;
    let first_list = registry.get_json("/eureka/apps").await?;
    assert_eq!(first_list["applications"]["apps__hashcode"], "UP_3_");
    shop_keeps_working(&gateway, "Hello").await?;

    config.kill()?;
    let _config = start(at_config.muster("muster-config")?.arg("--allow-anonymous")).await?;
    repository.commit_files([("application.yml", "greeting: Howdy")])?;
    text_of(stock.post("/actuator/refresh").json(&serde_json::json!({}))).await?;
    // A refresh makes Spring cancel and register again, and a caller that polls in between has no instance until its next poll.
    eventually("the refreshed application", async || shop_keeps_working(&gateway, "Howdy").await)
        .await?;

    gateway.stop().await?;
    let gateway = start(at_gateway.muster("muster-gateway")?.ready_path("/stock/hello")).await?;
    shop_keeps_working(&gateway, "Howdy").await?;
    registry.get_json("/eureka/apps/gateway").await?;

    // An application also starts on the new servers alone.
    stock.stop().await?;
    repository.commit_files([("stock/stock.yml", "greeting: Back")])?;
    stock.restart().await?;
    eventually("the restarted application", async || shop_works(&gateway, "Back").await).await
}
