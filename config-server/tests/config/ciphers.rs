//! `{cipher}` values and the encryption endpoints. The interop tests check the formats against Spring itself.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::support::{Config, HELLO, answer, folder, launch};

/// A file that `keys/generate` made.
fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/keys").join(name)
}

async fn with_keys(encrypt: Value) -> Result<Config> {
    Config::start(json!({ "folder": { "path": sample("") }, "encrypt": encrypt })).await
}

async fn post(config: &Config, path: &str, body: &str) -> Result<(u16, String)> {
    answer(config.server.post(path).header("content-type", "text/plain").body(body.to_owned()))
        .await
}

#[tokio::test]
async fn the_key_comes_from_springs_variable() -> Result<()> {
    let local = folder([("shop.yml", format!("password: '{HELLO}'"))])?;
    let server = launch()?
        .arg("--config-dir")
        .arg(local.path())
        .env("ENCRYPT_KEY", "muster")
        .start()
        .await?;
    assert_eq!(server.get_text("/shop-default.properties").await?, "password: hello");
    assert!(server.get_text("/shop/default/master/shop.yml").await?.contains(HELLO));
    for (sent, meant) in [("a+b%21", "a b!"), ("abc==", "abc=="), ("100%", "100%")] {
        let form =
            |path| server.post(path).header("content-type", "application/x-www-form-urlencoded");
        let (_, encrypted) = answer(form("/encrypt").body(sent)).await?;
        assert_eq!(answer(form("/decrypt").body(encrypted)).await?.1, meant);
    }
    Ok(())
}

/// Spring answers 200 with the key renamed, so that a default takes over.
#[tokio::test]
async fn a_value_that_does_not_decrypt_is_an_error_that_names_its_key() -> Result<()> {
    let local = folder([
        ("application.yml", "db.password: default".into()),
        ("shop.yml", format!("a: 1\ndb.password: '{HELLO}'")),
    ])?;
    for encrypt in [json!({ "key": "another" }), json!({})] {
        let config =
            Config::start(json!({ "folder": { "path": local.path() }, "encrypt": encrypt }))
                .await?;
        for path in ["/shop/default", "/shop-default.yml"] {
            let (status, body) = config.get(path).await?;
            assert!(
                status == 500
                    && body.contains("`db.password`")
                    && body.contains("shop.yml, line 2"),
                "{body}"
            );
        }
        assert_eq!(config.value("/pay/default", "db.password").await?, "default");
    }
    Ok(())
}

#[tokio::test]
async fn values_can_pass_through_and_files_can_be_decrypted() -> Result<()> {
    let local = folder([("shop.yml", format!("password: '{HELLO}'"))])?;
    let settings = |encrypt| json!({ "folder": { "path": local.path() }, "encrypt": encrypt });
    let config = Config::start(settings(json!({ "pass_through": true }))).await?;
    assert_eq!(config.value("/shop/default", "password").await?, HELLO);
    assert_eq!(config.status("/encrypt/status").await?, 404);

    let config = Config::start(settings(json!({ "key": "muster", "decrypt_files": true }))).await?;
    let (_, quoted) = post(&config, "/encrypt", "it's \"x\"").await?;
    std::fs::write(
        local.path().join("db.yml"),
        format!("a: '{{cipher}}{quoted}'\nb: \"{{cipher}}{quoted}\"\n# {{cipher}}00\n"),
    )?;
    let file = config.get("/shop/default/master/db.yml").await?.1;
    assert_eq!(file, "a: 'it''s \"x\"'\nb: \"it's \\\"x\\\"\"\n# {cipher}00\n");

    let (_, lines) = post(&config, "/encrypt", " one\ntwo").await?;
    std::fs::write(local.path().join("db.yml"), format!("a: '{{cipher}}{lines}'"))?;
    std::fs::write(local.path().join("db.properties"), format!("a={{cipher}}{lines}"))?;
    assert_eq!(config.get("/shop/default/master/db.yml").await?.1, r#"a: " one\ntwo""#);
    assert_eq!(config.get("/shop/default/master/db.properties").await?.1, r"a=\ one\ntwo");
    Ok(())
}

#[tokio::test]
async fn rsa_keys_come_from_pem_or_a_key_store() -> Result<()> {
    let pem = fs::read_to_string(sample("rsa-2048.pem"))?;
    let local = folder([("shop.yml", "")])?;
    let start = |encrypt: Value| {
        Config::start(json!({ "folder": { "path": local.path() }, "encrypt": encrypt }))
    };
    let key_store = json!({ "path": sample("openssl.p12"), "password": "changeit" });
    let (by_pem, by_store, strong) = tokio::try_join!(
        start(json!({ "key": pem.replace('\n', " ") })),
        start(json!({ "key_store": key_store })),
        start(json!({ "key_store": key_store, "rsa": { "algorithm": "oaep", "strong": true } })),
    )?;

    let (_, encrypted) = post(&by_pem, "/encrypt", "sésame").await?;
    assert!(encrypted.starts_with("AQ"));
    std::fs::write(
        local.path().join("shop.yml"),
        format!("password: '{{cipher}}{{key:main}}{encrypted}'"),
    )?;
    assert_eq!(by_store.value("/shop/default", "password").await?, "sésame");
    assert_eq!(by_store.get("/key").await?, by_pem.get("/key/shop/dev").await?);
    assert!(by_store.get("/key").await?.1.starts_with("ssh-rsa AAAAB3NzaC1yc2E"));
    assert_eq!(post(&by_store, "/encrypt", "{key:absent}x").await?.0, 400);

    assert_eq!(post(&strong, "/decrypt", &encrypted).await?.0, 400);
    let (_, encrypted) = post(&strong, "/encrypt", "sésame").await?;
    assert_eq!(post(&strong, "/decrypt/shop/dev", &encrypted).await?.1, "sésame");
    Ok(())
}

/// Each line of the file has a key, its RSA settings, and what the release that used OpenSSL answered with them.
#[tokio::test]
async fn what_openssl_encrypted_still_decrypts() -> Result<()> {
    for line in fs::read_to_string(sample("ciphertexts.txt"))?.lines() {
        let fields: Vec<_> = line.splitn(5, ' ').collect();
        let [key, algorithm, strong, ciphertext, public_key] = fields[..] else { panic!("{line}") };
        let mut encrypt = match key.ends_with(".pem") {
            true => json!({ "key": fs::read_to_string(sample(key))? }),
            false => json!({ "key_store": { "path": sample(key), "password": "changeit" } }),
        };
        encrypt["rsa"] = json!({ "algorithm": algorithm, "strong": strong });
        let config = with_keys(encrypt).await?;
        assert_eq!(post(&config, "/decrypt", ciphertext).await?, (200, "sésame".into()), "{key}");
        assert_eq!(config.get("/key").await?.1, public_key, "{key}");
        let (_, fresh) = post(&config, "/encrypt", "again").await?;
        assert_eq!(post(&config, "/decrypt", &fresh).await?.1, "again", "{key}");
    }
    Ok(())
}

/// In each of these the rest is right: the value is encrypted under the secret that a careless reader would find.
#[tokio::test]
async fn bad_rsa_padding_never_yields_a_value() -> Result<()> {
    let config = with_keys(json!({ "key": fs::read_to_string(sample("rsa-512.pem"))? })).await?;
    for line in fs::read_to_string(sample("paddings.txt"))?.lines() {
        let (padding, ciphertext) = line.split_once(' ').context("no ciphertext")?;
        let (status, body) = post(&config, "/decrypt", ciphertext).await?;
        let expected = if padding == "right" { (200, true) } else { (400, false) };
        assert_eq!((status, body.contains("sesame")), expected, "{padding}");
    }
    Ok(())
}

#[tokio::test]
async fn javas_own_stores_open_with_a_password_for_each_key() -> Result<()> {
    let by_pem = with_keys(json!({ "key": fs::read_to_string(sample("rsa-2048.pem"))? })).await?;
    let (_, encrypted) = post(&by_pem, "/encrypt", "sésame").await?;
    for name in ["keys.jks", "keys.jceks"] {
        let store = json!({ "path": sample(name), "password": "changeit", "alias": "MAIN", "secret": "main-secret" });
        let config = with_keys(json!({ "key_store": store })).await?;
        assert_eq!(post(&config, "/decrypt", &encrypted).await?.1, "sésame");

        let (_, other) = post(&config, "/encrypt", "{key:other}{secret:other-secret}x").await?;
        assert_eq!(post(&config, "/decrypt", &other).await?.1, "x");
        for secret in ["", "{secret:hunter2}"] {
            let (status, body) =
                post(&config, "/decrypt", &other.replace("{secret:other-secret}", secret)).await?;
            assert!(status == 400 && body.contains("password of its own"), "{body}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_unusable_key_stops_the_start() -> Result<()> {
    let cut = folder([("cut.p12", &fs::read(sample("openssl.p12"))?[..100])])?;
    let in_store = |path: PathBuf, password, alias| json!({ "key_store": { "path": path, "password": password, "alias": alias } });
    for (encrypt, cause) in [
        (in_store(sample("keys.jks"), "changeit", "main"), "set encrypt.key_store.secret"),
        (in_store(cut.path().join("cut.p12"), "changeit", "main"), "cut.p12: it is not a PKCS#12"),
        (in_store(sample("openssl.p12"), "hunter2", "main"), "password does not open"),
        (in_store(sample("openssl.p12"), "changeit", "other"), "must be one of [\"main\"]"),
        (json!({ "key": "ssh-rsa AAAA" }), "public key"),
    ] {
        let refusal =
            Config::refusal(json!({ "folder": { "path": cut.path() }, "encrypt": encrypt }))
                .await?;
        assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
    }
    Ok(())
}
