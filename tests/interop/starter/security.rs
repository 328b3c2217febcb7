//! Credentials and TLS come from the keys of Spring's own clients.

use anyhow::{Result, ensure};
use muster_harness::{Ca, Launch, text_of};
use tempfile::TempDir;
use tokio::process::Command;

use super::*;

#[tokio::test]
async fn it_shows_its_certificate_and_the_passwords_that_the_application_has() -> Result<()> {
    let (folder, ca) = (TempDir::new()?, Ca::new()?);
    let (server, client) = (ca.server()?, ca.client("shop")?);
    let [keys, trusted] = ["keys.p12", "trusted.jks"].map(|name| folder.path().join(name));
    let mut export = Command::new("openssl");
    export.args(["pkcs12", "-export", "-passout", "pass:changeit", "-inkey"]).arg(&client.key_path);
    export.arg("-in").arg(&client.cert_path).arg("-out").arg(&keys);
    let mut trust = Command::new("keytool");
    trust.args([
        "-importcert",
        "-noprompt",
        "-storetype",
        "JKS",
        "-storepass",
        "changeit",
        "-file",
    ]);
    trust.arg(ca.cert_path()).arg("-keystore").arg(&trusted);
    for mut command in [export, trust] {
        ensure!(command.output().await?.status.success());
    }

    let guarded = |launch: Launch| {
        let launch = launch.env("MUSTER_USER", "shop").env("MUSTER_PASSWORD", "p@ss word");
        let launch = launch
            .env("MUSTER_TLS_CERT", &server.cert_path)
            .env("MUSTER_TLS_KEY", &server.key_path);
        anyhow::Ok(launch.env("MUSTER_TLS_CLIENT_CA", ca.cert_path()).https(ca.https_as(&client)?))
    };
    let repo = GitRepo::with_files([("shop.yml", "greeting: One")])?;
    let config = guarded(config_server(&repo)?)?.start().await?;
    let registry = guarded(Launch::muster("muster-registry")?)?.start().await?;

    let mut launch = app(BOOT4, "shop", &registry.url().replace("://", "://shop:p%40ss%20word@"))?
        .arg(import(&config.url()))
        .args(["--spring.cloud.config.username=shop", "--spring.cloud.config.password=p@ss word"]);
    for prefix in ["eureka.client.tls", "spring.cloud.config.tls"] {
        let stores = [("key-store", &keys), ("trust-store", &trusted)];
        let passwords = ["key-store", "key", "trust-store"];
        launch = launch
            .arg(format!("--{prefix}.enabled=true"))
            .args(stores.map(|(key, path)| format!("--{prefix}.{key}=file:{}", path.display())))
            .args(passwords.map(|key| format!("--{prefix}.{key}-password=changeit")));
    }
    let shop = launch.start().await?;
    shop.logged("Registered ").await?;
    sees(&shop, "shop", &[shop.port()]).await?;
    repo.commit_files([("shop.yml", "greeting: Two")])?;
    has(&shop, "greeting", "Two").await?;

    let health = text_of(shop.get("/actuator/health")).await?;
    ensure!(!health.contains("fallback"), "{health}");
    ensure!(!(health + &shop.log()).contains("ss%20word"), "it shows a password");
    Ok(())
}

#[tokio::test]
async fn a_wrong_password_is_named_as_such_and_stops_nothing() -> Result<()> {
    let registry = Launch::muster("muster-registry")?.env("MUSTER_USER", "shop");
    let registry = registry.env("MUSTER_PASSWORD", "right").start().await?;
    let url = registry.url().replace("://", "://shop:hunter2@");
    let front = app(REACTIVE4, "front", &url)?.start().await?;
    let warning = front.logged("No server takes the registration stream").await?;
    ensure!(warning.contains("credentials") || warning.contains("password"), "{warning}");
    ensure!(!front.log().contains("not gRPC") && !front.log().contains("hunter2"));
    sees(&front, "shop", &[]).await
}
