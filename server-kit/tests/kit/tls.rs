use std::fs;

use anyhow::Result;
use muster_harness::{Ca, eventually, text_of};
use muster_net::ClientTls;
use serde_json::json;
use tonic::Code;

use crate::sample::{answer, bind, say, start};

#[tokio::test]
async fn serves_both_edges_over_tls_and_loads_a_renewed_certificate() -> Result<()> {
    let (old_ca, new_ca) = (Ca::new()?, Ca::new()?);
    let (served, renewed) = (old_ca.server()?, new_ca.server()?);
    let server =
        start(json!({ "tls": { "cert": served.cert_path, "key": served.key_path } })).await?;
    let page = server.url().to_string();
    text_of(old_ca.https()?.get(&page)).await?;
    assert_eq!(say(server.url(), ClientTls::new(Some(old_ca.cert_path()), None)?).await, Ok(()));
    assert_eq!(say(server.url(), ClientTls::default()).await, Err(Code::Unavailable));

    // Half-way through a renewal, the key does not match the certificate.
    fs::write(&served.cert_path, &renewed.cert_pem)?;
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    text_of(old_ca.https()?.get(&page)).await?;

    fs::write(&served.key_path, &renewed.key_pem)?;
    eventually("the renewed certificate", async || text_of(new_ca.https()?.get(&page)).await)
        .await?;
    Ok(())
}

#[tokio::test]
async fn mutual_tls_admits_only_certificates_of_its_authority() -> Result<()> {
    let (ca, other_ca) = (Ca::new()?, Ca::new()?);
    let own = ca.server()?;
    let server = start(json!({ "tls": { "cert": own.cert_path, "key": own.key_path, "client_ca": ca.cert_path() } })).await?;
    let (friend, stranger) = (ca.client("friend")?, other_ca.client("stranger")?);
    for (identity, expected) in [
        (Some(&friend), Ok(())),
        (Some(&stranger), Err(Code::Unavailable)),
        (None, Err(Code::Unavailable)),
    ] {
        let identity = identity.map(|identity| (&*identity.cert_path, &*identity.key_path));
        assert_eq!(
            say(server.url(), ClientTls::new(Some(ca.cert_path()), identity)?).await,
            expected
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_wrong_file_stops_the_start_and_is_named() -> Result<()> {
    let ca = Ca::new()?;
    let (own, other) = (ca.server()?, ca.client("other")?);
    for (cert, key, culprit) in [
        (&own.key_path, &other.key_path, &own.key_path),
        (&own.cert_path, &other.key_path, &other.key_path),
    ] {
        let error =
            bind(json!({ "tls": { "cert": cert, "key": key } })).await.unwrap_err().to_string();
        assert!(error.starts_with(&format!("{} is not usable", culprit.display())), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn a_certificate_names_the_user_of_a_caller_that_sends_no_credentials() -> Result<()> {
    let (ca, other_ca) = (Ca::new()?, Ca::new()?);
    let (own, grants) = (ca.server()?, json!({ "discover": "*" }));
    let tls = json!({
        "cert": own.cert_path, "key": own.key_path, "client_ca": ca.cert_path(), "client_ca_optional": true,
    });
    let users = json!([
        { "name": "shop", "certificate": ["*.shop.test", "spiffe://shop.test/prod/*"], "grants": grants },
        { "name": "pay", "certificate": "Pay.shop.test", "grants": grants },
        { "name": "ann", "password": "hush", "grants": grants },
    ]);
    let server = start(json!({ "tls": tls, "users": users })).await?;
    let url = format!("{}/services/a", server.url());
    for (name, password, status, text) in [
        (Some("pay.shop.test"), None, 200, "pay"),
        (Some("till.shop.test"), None, 200, "shop"),
        (Some("spiffe://shop.test/prod/till"), None, 200, "shop"),
        (Some("pay.shop.test"), Some("hush"), 200, "ann"),
        (Some("pay.shop.test"), Some("guess"), 401, "is wrong"),
        (Some("pay.other.test"), None, 401, "credentials are needed"),
        (None, None, 401, "credentials are needed"),
        (None, Some("hush"), 200, "ann"),
    ] {
        let client = match name {
            Some(name) => ca.https_as(&ca.issue("pay.shop.test", &[name])?)?,
            None => ca.https()?,
        };
        let request =
            password.iter().fold(client.get(&url), |it, word| it.basic_auth("ann", Some(word)));
        let answer = answer(request).await;
        assert!(answer.0 == status && answer.1.contains(text), "{name:?}: {answer:?}");
    }
    for (issuer, expected) in [(&ca, true), (&other_ca, false)] {
        let pay = issuer.issue("pay", &["pay.shop.test"])?;
        let tls = ClientTls::new(Some(ca.cert_path()), Some((&pay.cert_path, &pay.key_path)))?;
        assert_eq!(say(server.url(), tls).await.is_ok(), expected);
    }

    for (settings, expected) in [
        (json!({ "users": users }), "needs tls.client_ca"),
        (json!({ "tls": { "client_ca_optional": true } }), "needs tls.client_ca"),
        (json!({ "tls": tls, "users": [{ "name": "a", "certificate": "*" }] }), "DNS names"),
        (
            json!({ "tls": tls, "users": [users[1], { "name": "a", "certificate": "pay.shop.test" }] }),
            "two users",
        ),
    ] {
        let error = format!("{:#}", bind(settings).await.unwrap_err());
        assert!(error.contains(expected), "{error}");
    }
    Ok(())
}
