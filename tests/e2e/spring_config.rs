//! What `--spring-config` takes from outside its file: variables, and a real config server.

use std::fs;

use anyhow::Result;
use muster_harness::{GitRepo, Launch};
use reqwest::StatusCode;

fn registry(file: &std::path::Path) -> Result<Launch> {
    Ok(Launch::muster("muster-registry")?.arg("--spring-config").arg(file))
}

#[tokio::test]
async fn a_password_imported_for_the_active_profile_guards_the_server() -> Result<()> {
    let secured = "spring.security.user: {name: ann, password: '${REGISTRY_PASSWORD}'}\nserver.undertow.threads.io: 2";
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
    assert!(matches!(ignored[..], [only] if only.contains("server.undertow.threads.io")), "{log}");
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
