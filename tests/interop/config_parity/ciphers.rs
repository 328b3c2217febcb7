//! Each server must decrypt what the other encrypts, in each of Spring's formats.

use std::process::Command;

use anyhow::{Result, ensure};
use muster_harness::{GitRepo, Server, text_of};
use reqwest::header::CONTENT_TYPE;
use tempfile::TempDir;

use super::pair::{Pair, Request};

const SECRETS: [&str; 5] =
    ["hello", "exactly 16 bytes", "pässwörd 中文 😀", "a=b&c+d%20e==", "two\nlines "];

async fn post(server: &Server, path: &str, text: &str) -> Result<String> {
    text_of(server.post(path).header(CONTENT_TYPE, "text/plain").body(text.to_owned())).await
}

/// Runs both servers with the given `encrypt` settings. `prefix` chooses a key.
async fn exchange_secrets(encrypt: &str, prefixes: &[&str]) -> Result<()> {
    let repo = GitRepo::with_files([("application.yml", "plain: text")])?;
    let remote = repo.serve().await?;
    let settings =
        format!("spring.cloud.config.server.git.uri: {}\nencrypt: {encrypt}", remote.uri());
    let pair = Pair::start(&settings).await?;

    let mut file = String::from("secrets:\n");
    for (writer, reader) in [(&pair.spring, &pair.muster), (&pair.muster, &pair.spring)] {
        for (prefix, secret) in prefixes.iter().flat_map(|prefix| SECRETS.map(|it| (prefix, it))) {
            let cipher = post(writer, "/encrypt", &format!("{prefix}{secret}")).await?;
            assert!(cipher.starts_with(prefix), "{} wrote {cipher}", writer.name());
            assert_eq!(post(reader, "/decrypt", &cipher).await?, secret, "{}", reader.name());
            file += &format!("  - '{{cipher}}{cipher}'\n");
        }
        // As `curl -d secret` sends it.
        let form =
            writer.post("/encrypt").header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let cipher = text_of(form.body("secret")).await?;
        assert_eq!(post(reader, "/decrypt", &cipher).await?, "secret");
    }
    repo.commit_files([("shop.yml", file)])?;
    let mut requests = Request::environment("shop", "default", None);
    requests.extend(["/key", "/encrypt/status"].map(Request::get));
    pair.agree_on(&requests).await?;
    assert!(pair.muster.get_text("/shop-default.properties").await?.contains(SECRETS[2]));
    Ok(())
}

fn run(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// Settings for a PKCS#12 file, written by Java's `keytool`, with the keys `first` and `second`.
fn key_store(folder: &TempDir) -> Result<String> {
    let path = folder.path().join("keys.p12");
    for alias in ["first", "second"] {
        run(Command::new("keytool")
            .args(["-genkeypair", "-keyalg", "RSA", "-keysize", "2048", "-dname", "CN=test"])
            .args(["-storetype", "PKCS12", "-storepass", "store-password", "-alias", alias])
            .arg("-keystore")
            .arg(&path))?;
    }
    let location = path.display();
    Ok(format!(
        "key-store: {{location: 'file:{location}', password: store-password, alias: first}}"
    ))
}

#[tokio::test]
async fn a_password_with_a_salt() -> Result<()> {
    exchange_secrets("{key: pässword, salt: 0123456789abcdef}", &[""]).await
}

#[tokio::test]
async fn an_rsa_key_in_pem() -> Result<()> {
    let folder = TempDir::new()?;
    let path = folder.path().join("key");
    run(Command::new("ssh-keygen")
        .args(["-q", "-t", "rsa", "-b", "2048", "-m", "PEM", "-N", "", "-f"])
        .arg(&path))?;
    exchange_secrets(&format!("{{key: {:?}}}", std::fs::read_to_string(path)?), &[""]).await
}

#[tokio::test]
async fn a_key_store() -> Result<()> {
    let folder = TempDir::new()?;
    exchange_secrets(&format!("{{{}}}", key_store(&folder)?), &["", "{key:second}"]).await
}

#[tokio::test]
async fn a_jks_store_of_short_keys_with_their_own_passwords() -> Result<()> {
    let folder = TempDir::new()?;
    let path = folder.path().join("keys.jks");
    for (alias, bits) in [("first", "1024"), ("second", "512")] {
        run(Command::new("keytool")
            .args(["-genkeypair", "-keyalg", "RSA", "-keysize", bits, "-dname", "CN=test"])
            .args(["-storetype", "JKS", "-storepass", "store-password", "-alias", alias])
            .args(["-keypass", &format!("{alias}-password"), "-keystore"])
            .arg(&path))?;
    }
    let store = format!(
        "{{key-store: {{location: 'file:{}', password: store-password, alias: first, secret: first-password}}}}",
        path.display()
    );
    exchange_secrets(&store, &["", "{key:second}{secret:second-password}"]).await
}

#[tokio::test]
async fn a_key_store_with_oaep_and_gcm() -> Result<()> {
    let folder = TempDir::new()?;
    let rsa = "rsa: {algorithm: OAEP, strong: true, salt: not-hexadecimal}";
    exchange_secrets(&format!("{{{}, {rsa}}}", key_store(&folder)?), &[""]).await
}
