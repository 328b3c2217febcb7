//! What `--spring-config` takes from outside its file: variables, and a real config server.

use std::fs;

use anyhow::Result;
use muster_harness::{GitRepo, Launch, Server, eventually};
use reqwest::StatusCode;

fn registry(file: &std::path::Path) -> Result<Launch> {
    Ok(Launch::muster("muster-registry")?.arg("--spring-config").arg(file))
}

#[tokio::test]
async fn a_password_imported_for_the_active_profile_guards_the_server() -> Result<()> {
    let secured = "spring.security.user: {name: ann, password: '${REGISTRY_PASSWORD}'}\nserver.undertow.threads.io: 2\ninfo.team: a\nshop.own-key: 1";
    let repo = GitRepo::with_files([("registry-prod.yml", secured)])?;
    let config = Launch::muster("muster-config")?.args(["--git-uri", &repo.uri()]).start().await?;
    let file = config.dir().join("bootstrap.yml");
    fs::write(
        &file,
        "spring.application.name: registry\nspring.cloud.config: {uri: '${CONFIG}', fail-fast: true}",
    )?;
    let launch = registry(&file)?
        .env("CONFIG", config.url())
        .env("SPRING_PROFILES_ACTIVE", "prod")
        .env("SPRING_APPLICATION_JSON", r#"{"eureka": {"client": {"enabled": false}}}"#)
        .env("REGISTRY_PASSWORD", "hunter2");
    let registry = launch.arg("--allow-anonymous").start().await?;

    assert_eq!(registry.get("/eureka/apps").send().await?.status(), StatusCode::UNAUTHORIZED);
    let as_ann = registry.get("/eureka/apps").basic_auth("ann", Some("hunter2"));
    assert_eq!(as_ann.send().await?.status(), StatusCode::OK);
    registry.logged("listening").await?;
    let log = registry.log();
    let ignored: Vec<_> =
        log.lines().filter(|line| line.contains("ignoring a Spring setting")).collect();
    assert!(matches!(ignored[..], [only] if only.contains("shop.own-key")), "{log}");
    assert!(
        log.contains("harmless Spring settings: server.undertow.threads.io, info.team\n"),
        "{log}"
    );
    assert!(!log.contains("hunter2"));
    Ok(())
}

#[tokio::test]
async fn a_guard_in_a_variable_stops_the_start() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("application.yml");
    fs::write(&file, "eureka.client.enabled: false")?;
    for (variable, cause) in [
        ("SPRING_SECURITY_OAUTH2_RESOURCESERVER_JWT_ISSUERURI", "guard access"),
        ("SERVER_SSL_KEYSTORE", "cannot read x"),
        ("SERVER_SSL_KEY_STORE", "cannot read x"),
        ("SERVER_SSL_KEY_STORE_PASSWORD", "names no key store"),
        ("SECURITY_OAUTH2_RESOURCE_USERINFOURI", "guard access"),
        ("SPRING_CLOUD_CONSUL_HOST", "does not speak to"),
        ("SPRING_SECURITY_USER_NAME", "MUSTER_PASSWORD"),
    ] {
        let mut registry = registry(&file)?.env(variable, "x").spawn()?;
        assert!(!registry.exited().await?.success());
        assert!(registry.log().contains(cause), "{}", registry.log());
    }
    Ok(())
}

#[tokio::test]
async fn a_refusal_lists_every_problem() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("application.yml");
    fs::write(
        &file,
        "spring.config.import: vault://a\nspring.cloud.nacos.discovery.server-addr: a\nkeycloak.realm: a\n\
         server.ssl.enabled: true\nspring.cloud.gateway.routes: [{id: a, uri: 'lb://a', predicates: [Own=1]}]",
    )?;
    let shared =
        ["`vault:`", "nacos.discovery.server-addr", "keycloak.realm", "names no key store"];
    for (name, own) in [
        ("muster-registry", "there are 4 problems"),
        ("muster-config", "there are 4 problems"),
        ("muster-gateway", "predicate `Own`"),
    ] {
        let mut server = Launch::muster(name)?.arg("--spring-config").arg(&file).spawn()?;
        assert!(!server.exited().await?.success());
        let log = server.log();
        assert!(shared.iter().chain([&own]).all(|problem| log.contains(problem)), "{log}");
    }
    Ok(())
}

/// A config server with a password that is listed in `registry`, and the file of a gateway that looks for it there.
async fn discoverable(registry: &Server, login: &str) -> Result<(GitRepo, Server, Launch)> {
    let routes = "spring.cloud.gateway.routes: [{id: a, uri: 'no://op', predicates: [Path=/a], filters: [SetStatus=200]}]";
    let repo = GitRepo::with_files([("edge.yml", routes)])?;
    let registry_url = format!("http://{login}{}", registry.addr());
    let config = Launch::muster("muster-config")?
        .args(["--git-uri", &repo.uri(), "--registry", &registry_url])
        .env("MUSTER_NAME", "settings")
        .env("MUSTER_USER", "reader")
        .env("MUSTER_PASSWORD", "hunter2")
        .start()
        .await?;
    eventually("the config server to be listed", async || {
        let listing = registry.get("/eureka/apps/SETTINGS").basic_auth("ann", Some("pw"));
        anyhow::ensure!(
            muster_harness::json_of(listing).await?["application"]["instance"][0]["status"] == "UP"
        );
        Ok(())
    })
    .await?;
    let file = config.dir().join("bootstrap.yml");
    fs::write(
        &file,
        format!(
            "spring.application.name: edge\neureka.client.serviceUrl.defaultZone: {registry_url}/eureka/\n\
             spring.cloud.config: {{discovery: {{enabled: true, serviceId: settings}}, fail-fast: true, \
             username: reader, password: hunter2}}"
        ),
    )?;
    let gateway =
        Launch::muster("muster-gateway")?.arg("--spring-config").arg(file).ready_path("/a");
    Ok((repo, config, gateway))
}

#[tokio::test]
async fn a_config_server_is_found_and_gets_the_password_only_if_a_named_user_registered_it()
-> Result<()> {
    let guarded =
        Launch::muster("muster-registry")?.env("MUSTER_USER", "ann").env("MUSTER_PASSWORD", "pw");
    let (guarded, open) =
        tokio::try_join!(guarded.start(), Launch::muster("muster-registry")?.start())?;

    let (_repo, _config, gateway) = discoverable(&guarded, "ann:pw@").await?;
    gateway.start().await?;

    let (_repo, _config, gateway) = discoverable(&open, "").await?;
    let mut gateway = gateway.spawn()?;
    assert!(!gateway.exited().await?.success());
    let log = gateway.log();
    assert!(log.contains("password was not sent") && !log.contains("hunter2"), "{log}");
    Ok(())
}
