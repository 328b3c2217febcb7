//! Servers that start from a Spring server's file, when that file has a login or a registry that Muster lacks. Each test
//! does what the refusal says, and then checks who gets in.

use std::fs;

use anyhow::Result;
use axum::{Router, http::StatusCode};
use muster_harness::{Launch, Server, mirror::Backend};
use tempfile::TempDir;

const ISSUER: &str = "spring.security.oauth2.resourceserver.jwt.issuer-uri: http://localhost:1";

/// A folder with an `application.yml`.
struct Project(TempDir);

impl Project {
    fn new(file: &str) -> Result<Self> {
        let folder = TempDir::new()?;
        fs::write(folder.path().join("application.yml"), file)?;
        Ok(Self(folder))
    }

    /// As the guide starts it.
    fn launch(&self, program: &str) -> Result<Launch> {
        let launch = Launch::muster(program)?.env("EUREKA_CLIENT_ENABLED", "false");
        let file = self.0.path().join("application.yml");
        Ok(launch.arg("--allow-anonymous").arg("--spring-config").arg(file))
    }
}

async fn refusal(launch: Launch) -> Result<String> {
    let mut server = launch.spawn()?;
    assert_eq!(server.exited().await?.code(), Some(1));
    Ok(server.log())
}

fn with_login(launch: Launch) -> Launch {
    launch.env("MUSTER_USER", "ann").env("MUSTER_PASSWORD", "hunter2")
}

/// The statuses of a request without credentials, and of one with them.
async fn statuses(server: &Server, path: &str) -> Result<[u16; 2]> {
    let anonymous = server.get(path).send().await?;
    let signed_in = server.get(path).basic_auth("ann", Some("hunter2")).send().await?;
    Ok([anonymous, signed_in].map(|response| response.status().as_u16()))
}

#[tokio::test]
async fn a_password_that_only_clients_are_given_shows_a_login_in_java_code() -> Result<()> {
    let eureka = "server.port: 1\neureka.client.serviceUrl.defaultZone: http://ann:hunter2@localhost:1/eureka/";
    let config = "spring.profiles.active: native\nspring.cloud.config:\n  password: hunter2\n  server.native.search-locations: 'classpath:'";
    for (program, file, path) in
        [("muster-registry", eureka, "/eureka/apps"), ("muster-config", config, "/shop/default")]
    {
        let project = Project::new(file)?;
        let said = refusal(project.launch(program)?).await?;
        assert!(
            said.contains("Set MUSTER_USER and MUSTER_PASSWORD") && !said.contains("hunter2"),
            "{said}"
        );
        let server = with_login(project.launch(program)?).start().await?;
        assert_eq!(statuses(&server, path).await?, [401, 200]);
    }
    Ok(())
}

#[tokio::test]
async fn the_log_names_every_ignored_key_of_a_long_file() -> Result<()> {
    let keys: Vec<_> = (0..200).map(|number| format!("unknown.key-{number}")).collect();
    let project = Project::new(&keys.iter().map(|key| format!("{key}: x\n")).collect::<String>())?;
    let registry = project.launch("muster-registry")?.start().await?;
    registry.logged("listening").await?;
    let log = registry.log();
    assert!(keys.iter().all(|key| log.contains(&format!("{key} ("))), "{log}");
    Ok(())
}

#[tokio::test]
async fn a_key_that_all_services_share_can_be_ignored_by_one_server() -> Result<()> {
    let project = Project::new("security.oauth2.resource.user-info-uri: http://localhost:1/user")?;
    let said = refusal(project.launch("muster-registry")?).await?;
    assert!(said.contains("--ignore-spring-keys") && !said.contains("remove"), "{said}");

    let ignoring = || {
        anyhow::Ok(
            project.launch("muster-registry")?.args(["--ignore-spring-keys", "security.oauth2"]),
        )
    };
    ignoring()?.start().await?.get_text("/eureka/apps").await?;
    let guarded = with_login(ignoring()?).start().await?;
    assert_eq!(statuses(&guarded, "/eureka/apps").await?, [401, 200]);
    Ok(())
}

#[tokio::test]
async fn the_gateways_advice_for_a_login_leaves_its_routes_guarded() -> Result<()> {
    let routes = "spring.cloud.gateway.routes: [{uri: 'no://op', predicates: [Path=/**], filters: [FixedReply=200]}]";
    for (login, advice) in [
        (ISSUER, "muster.gateway.access:"),
        ("jwt.secret: hunter2", "First put a ForwardAuth filter"),
    ] {
        let project = Project::new(&format!("{login}\n{routes}"))?;
        let said = refusal(with_login(project.launch("muster-gateway")?)).await?;
        assert!(said.contains(advice) && !said.contains("`users`"), "{said}");
    }

    let auth = Backend::serving(Router::new().fallback(async || StatusCode::UNAUTHORIZED)).await?;
    let filters = format!("spring.cloud.gateway.default-filters: ['ForwardAuth={}']", auth.url());
    let project = Project::new(&format!("{ISSUER}\n{routes}\n{filters}"))?;
    let launch =
        project.launch("muster-gateway")?.args(["--ignore-spring-keys", "spring.security"]);
    let gateway = launch.spawn()?;
    gateway.logged("listening").await?;
    assert_eq!(gateway.get("/orders").send().await?.status(), 401);
    Ok(())
}

#[tokio::test]
async fn a_gateway_whose_services_are_in_another_registry_does_not_start() -> Result<()> {
    let routes = "spring.cloud.gateway.routes: [{uri: 'lb://shop', predicates: [Path=/**]}]";
    let project =
        Project::new(&format!("spring.cloud.nacos.discovery.server-addr: localhost:1\n{routes}"))?;
    let said = refusal(project.launch("muster-gateway")?).await?;
    assert!(said.contains("does not speak to: spring.cloud.nacos.discovery.server-addr"), "{said}");
    Ok(())
}
