//! `{cipher}` values and the encryption endpoints. The interop tests check the formats against Spring itself.

use anyhow::Result;
use openssl::{pkcs12::Pkcs12, pkey::PKey, rsa::Rsa};
use serde_json::{Value, json};

use crate::support::{Config, HELLO, answer, folder, launch};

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
    let key = Rsa::generate(2048)?;
    let pem = String::from_utf8(key.private_key_to_pem()?)?;
    let store = Pkcs12::builder()
        .name("Main")
        .pkey(PKey::from_rsa(key)?.as_ref())
        .build2("changeit")?
        .to_der()?;
    let keys = folder([("keys.jks", store)])?;
    let local = folder([("shop.yml", "")])?;
    let start = |encrypt: Value| {
        Config::start(json!({ "folder": { "path": local.path() }, "encrypt": encrypt }))
    };
    let key_store = json!({ "path": keys.path().join("keys.jks"), "password": "changeit" });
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

#[tokio::test]
async fn an_unusable_key_stops_the_start() -> Result<()> {
    let store = Pkcs12::builder()
        .name("main")
        .pkey(PKey::from_rsa(Rsa::generate(2048)?)?.as_ref())
        .build2("changeit")?
        .to_der()?;
    let keys = folder([
        ("old.jks", b"\xFE\xED\xFE\xED\0\0\0\x02".to_vec()),
        ("cut.p12", store[..100].to_vec()),
        ("keys.p12", store),
    ])?;
    let in_store = |name, password, alias| json!({ "key_store": { "path": keys.path().join(name), "password": password, "alias": alias } });
    for (encrypt, cause) in [
        (in_store("old.jks", "changeit", "main"), "keytool -importkeystore -srckeystore"),
        (in_store("cut.p12", "changeit", "main"), "not a PKCS#12 key store"),
        (in_store("keys.p12", "hunter2", "main"), "password does not open"),
        (in_store("keys.p12", "changeit", "other"), "must be one of [\"main\"]"),
        (json!({ "key": "ssh-rsa AAAA" }), "public key"),
    ] {
        let refusal =
            Config::refusal(json!({ "folder": { "path": keys.path() }, "encrypt": encrypt }))
                .await?;
        assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
    }
    Ok(())
}
