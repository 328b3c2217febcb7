//! `POST /monitor`.

use std::time::SystemTime;

use anyhow::Result;
use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::support::{Config, Remote, answer, text};

const BODY: &str = r#"{"commits":[{"modified":["unrelated.yml"]}]}"#;

fn hmac(secret: &str, message: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), message.as_bytes())
}

/// The header that each host sends, when it has been given `secret`.
fn proofs(secret: &str) -> [(&'static str, String); 7] {
    let signature = hex::encode(hmac(secret, BODY));
    [
        ("X-Hub-Signature-256", format!("sha256={signature}")),
        ("X-Hub-Signature", format!("sha256={signature}")),
        ("X-Gitea-Signature", signature.clone()),
        ("X-Gogs-Signature", signature),
        ("X-Gitlab-Token", secret.into()),
        ("X-Gitee-Token", secret.into()),
        (
            "X-Gitee-Token",
            BASE64_STANDARD.encode(hmac(secret, &format!("1700000000000\n{secret}"))),
        ),
    ]
}

#[tokio::test]
async fn only_a_signed_webhook_brings_a_fetch() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "n: start")]).await?;
    let anonymous =
        json!({ "name": "anonymous", "grants": { "read_config": "*", "operate": "*" } });
    let config = Config::start(json!({
        "git": { "uri": remote.uri(), "refresh_rate": "1h" },
        "webhook_secret": "s3cret",
        "users": [anonymous, { "name": "ops", "password": "pw", "admin": true }],
    }))
    .await?;
    config.server.logged("fetched changes").await?;
    let (mut watch, _) = config.watch("shop").await?;
    let hook =
        || config.server.post("/monitor").header("X-Gitee-Timestamp", "1700000000000").body(BODY);

    let connections = remote.link.accepted();
    assert_eq!(answer(hook()).await?.0, 401);
    for (header, proof) in proofs("wrong") {
        assert_eq!(answer(hook().header(header, proof)).await?.0, 401, "{header}");
    }
    let (header, proof) = proofs("s3cret")[0].clone();
    assert_eq!(answer(hook().header(header, proof).body("{}")).await?.0, 401);
    assert_eq!(remote.link.accepted(), connections);

    let signed = proofs("s3cret").map(|(header, proof)| hook().header(header, proof));
    for (n, request) in signed.into_iter().chain([hook().basic_auth("ops", Some("pw"))]).enumerate()
    {
        remote.repo.commit_files([("shop.yml", format!("n: {n}"))])?;
        assert_eq!(answer(request).await?.0, 200, "sender {n}");
        assert_eq!(text(&watch.environment().await?, "n"), n.to_string());
    }
    Ok(())
}

#[tokio::test]
async fn a_signature_stands_in_for_credentials() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "n: 1")]).await?;
    for (secret, expected) in [(Some("s3cret"), 200), (None, 401)] {
        let config = Config::start(json!({ "git": { "uri": remote.uri() }, "webhook_secret": secret, "user": "ops", "password": "pw" })).await?;
        assert_eq!(
            answer(config.server.post("/monitor").header("X-Gitlab-Token", "s3cret")).await?.0,
            expected
        );
    }
    Ok(())
}

#[tokio::test]
async fn gitlabs_signing_token_is_checked_with_its_id_time_and_body() -> Result<()> {
    let remote = Remote::with_files(&[("shop.yml", "n: 1")]).await?;
    let token = format!("whsec_{}", BASE64_STANDARD.encode("s3cret"));
    let config =
        Config::start(json!({ "git": { "uri": remote.uri() }, "webhook_secret": token })).await?;
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
    for (key, id, time, body, expected) in [
        ("s3cret", "a", now, BODY, 200),
        ("wrong", "a", now, BODY, 401),
        ("s3cret", "b", now, BODY, 401),
        ("s3cret", "a", now, "{}", 401),
        ("s3cret", "a", now - 3600, BODY, 401),
    ] {
        let signature = BASE64_STANDARD.encode(hmac(key, &format!("a.{time}.{BODY}")));
        let hook = config.server.post("/monitor").body(body);
        let hook = hook.header("webhook-id", id).header("webhook-timestamp", time);
        let hook = hook.header("webhook-signature", format!("v1,b2xk v1,{signature}"));
        assert_eq!(answer(hook).await?.0, expected, "{key} {id} {time} {body}");
    }
    Ok(())
}
