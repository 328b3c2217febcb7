//! TLS from the key stores that `keytool` and `openssl` write, named in a Spring server's file.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use muster_harness::{Ca, Identity, Launch, Server, eventually, text_of};
use reqwest::{Certificate, Client};
use tempfile::TempDir;
use tokio::process::Command;

/// Runs a command, whose words hold no spaces, in `folder`.
async fn run(folder: &TempDir, line: &str) -> Result<()> {
    let words: Vec<_> = line.split_whitespace().collect();
    let output = Command::new(words[0]).args(&words[1..]).current_dir(folder).output().await?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{line}: {said}");
    Ok(())
}

/// Has `openssl` write `identity` and its issuer to `store`, under the alias `web`.
async fn export(
    folder: &TempDir,
    ca: &Ca,
    identity: &Identity,
    store: &str,
    options: &str,
) -> Result<()> {
    let [key, cert, ca] =
        [&identity.key_path, &identity.cert_path, ca.cert_path()].map(Path::display);
    let files = format!("-inkey {key} -in {cert} -certfile {ca} -out {store}");
    run(
        folder,
        &format!("openssl pkcs12 -export -name web {files} -passout pass:changeit {options}"),
    )
    .await
}

/// A registry whose file has these keys under `server.ssl`.
async fn registry(folder: &TempDir, ssl: &str, client: Client) -> Result<Server> {
    let file = folder.path().join("application.yml");
    fs::write(&file, format!("eureka.client.enabled: false\nserver.ssl: {{{ssl}}}"))?;
    let launch = Launch::muster("muster-registry")?.arg("--spring-config").arg(file);
    launch.https(client).start().await
}

const STORE: &str = "key-store: 'classpath:store', key-store-password: changeit";

#[tokio::test]
async fn every_scheme_of_openssl_opens() -> Result<()> {
    let (folder, ca) = (TempDir::new()?, Ca::new()?);
    let identity = ca.server()?;
    for options in [
        "",
        "-legacy",
        "-legacy -keypbe PBE-SHA1-RC2-128 -certpbe PBE-SHA1-2DES -macalg sha224",
        "-legacy -keypbe PBE-SHA1-RC4-128 -certpbe PBE-SHA1-RC4-40 -macalg sha384",
        "-legacy -keypbe PBE-MD5-DES -certpbe DES-EDE3-CBC -macalg sha512",
        "-keypbe AES-128-CBC -certpbe AES-192-CBC -noiter -nomaciter",
        "-keypbe ARIA-256-CBC -certpbe ARIA-128-CBC",
        "-keypbe NONE -certpbe NONE -nomac",
    ] {
        export(&folder, &ca, &identity, "store", options).await?;
        registry(&folder, STORE, ca.https()?).await?;
    }
    for (password, options) in
        [("", ""), ("", "-legacy"), ("sésame😀", ""), ("sésame😀", "-legacy")]
    {
        export(&folder, &ca, &identity, "store", &format!("{options} -passout pass:{password}"))
            .await?;
        let ssl = format!("key-store: 'classpath:store', key-store-password: '{password}'");
        registry(&folder, &ssl, ca.https()?).await?;
    }
    let (key, cert) = (identity.key_path.display(), identity.cert_path.display());
    for hash in ["SHA1", "SHA224", "SHA384", "SHA512", "SHA512-224", "SHA512-256"] {
        let scheme = format!("-v2 aes-256-cbc -v2prf hmacWith{hash} -passout pass:changeit");
        run(&folder, &format!("openssl pkcs8 -topk8 -in {key} -out key.pem {scheme}")).await?;
        let ssl = format!(
            "certificate: '{cert}', certificate-private-key: 'classpath:key.pem', key-password: changeit"
        );
        registry(&folder, &ssl, ca.https()?).await?;
    }
    Ok(())
}

#[tokio::test]
async fn every_format_of_keytool_opens() -> Result<()> {
    for (options, key_password) in [
        ("-storetype PKCS12 -keyalg RSA", "changeit"),
        ("-storetype PKCS12 -keyalg EC -J-Dkeystore.pkcs12.legacy", "changeit"),
        ("-storetype JKS -keyalg EC", "key-password"),
        ("-storetype JCEKS -keyalg RSA -J-Djdk.jceks.iterationCount=10000", "key-password"),
    ] {
        let folder = TempDir::new()?;
        let store = "-keystore store -storepass changeit";
        for alias in ["other", "web"] {
            let names = format!("-alias {alias} -dname CN={alias} -ext san=ip:127.0.0.1");
            run(
                &folder,
                &format!("keytool -genkeypair {store} {options} {names} -keypass {key_password}"),
            )
            .await?;
        }
        run(&folder, &format!("keytool -exportcert {store} -alias web -file web.der")).await?;
        let web = Certificate::from_der(&fs::read(folder.path().join("web.der"))?)?;
        let client = Client::builder().no_proxy().tls_certs_only([web]).build()?;
        registry(
            &folder,
            &format!("{STORE}, key-alias: WEB, key-password: {key_password}"),
            client,
        )
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_trust_store_admits_only_its_authority_and_a_renewed_store_is_used() -> Result<()> {
    let (own_ca, clients_ca, renewed_ca) = (Ca::new()?, Ca::new()?, Ca::new()?);
    let (friend, stranger) = (clients_ca.client("friend")?, own_ca.client("stranger")?);
    for kind in ["JKS", "PKCS12"] {
        let folder = TempDir::new()?;
        export(&folder, &own_ca, &own_ca.server()?, "store", "").await?;
        let trust = format!("-keystore trust -storetype {kind} -storepass trust-password");
        let authority = clients_ca.cert_path().display();
        run(&folder, &format!("keytool -importcert -noprompt {trust} -file {authority}")).await?;
        let ssl = format!(
            "{STORE}, client-auth: need, trust-store: 'classpath:trust', trust-store-password: trust-password"
        );
        let registry = registry(&folder, &ssl, own_ca.https_as(&friend)?).await?;
        let apps = format!("{}/eureka/apps", registry.url());
        for refused in [own_ca.https()?, own_ca.https_as(&stranger)?] {
            assert!(refused.get(&apps).send().await.is_err());
        }

        // Another server gets in with stores of its own.
        export(&folder, &clients_ca, &friend, "friend", "-legacy").await?;
        let authority = own_ca.cert_path().display();
        run(
            &folder,
            &format!("openssl pkcs12 -export -nokeys -in {authority} -out ca -passout pass:ca"),
        )
        .await?;
        let mut turbine = Launch::muster("muster-turbine")?.args(["--registry", &registry.url()]);
        for (setting, file) in [("CA", "ca"), ("CERT", "friend"), ("KEY", "friend")] {
            turbine =
                turbine.env(&format!("MUSTER_CLIENT_TLS_{setting}"), folder.path().join(file));
        }
        let turbine = turbine.env("MUSTER_CLIENT_TLS_CA_PASSWORD", "ca");
        let _turbine = turbine.env("MUSTER_CLIENT_TLS_PASSWORD", "changeit").start().await?;
        eventually("the aggregator to register", async || {
            registry.get_text("/eureka/apps/muster-turbine").await
        })
        .await?;

        export(&folder, &renewed_ca, &renewed_ca.server()?, "store", "").await?;
        eventually("the renewed store", async || {
            text_of(renewed_ca.https_as(&friend)?.get(&apps)).await
        })
        .await?;
    }
    Ok(())
}
