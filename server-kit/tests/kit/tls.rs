use std::fs;

use anyhow::Result;
use muster_harness::{Ca, eventually, text_of};
use muster_net::ClientTls;
use serde_json::json;
use tonic::Code;

use crate::sample::{bind, say, start};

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
