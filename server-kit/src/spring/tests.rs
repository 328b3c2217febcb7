use std::fs;

use axum::{Json, Router, http::HeaderMap, routing::get};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{OwnSettings, ServerFlags, Settings, SpringFile};

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Own {
    greeting: String,
}

#[derive(clap::Args, Serialize)]
struct NoFlags {}

impl OwnSettings for Own {
    const NAME: &str = "muster-sample";
    const PORT: u16 = 8000;
    type Flags = NoFlags;

    fn from_spring(spring: &mut SpringFile<'_>) -> anyhow::Result<()> {
        spring.guard("sample.acl");
        spring.copy::<String>("sample.greeting-text", "greeting")
    }
}

/// Loads the first of `files`, with `settings.yml` as the settings file if it is among them.
async fn load_with(
    files: &[(&str, &str)],
    mut flags: ServerFlags,
) -> Result<Settings<Own>, String> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    flags.spring_config = Some(folder.path().join(files[0].0));
    flags.settings = Some(folder.path().join("settings.yml")).filter(|path| path.exists());
    Settings::load(&flags, &NoFlags {}).await.map_err(|error| format!("{error:#}"))
}

async fn load(yaml: &str) -> Result<Settings<Own>, String> {
    load_with(&[("application.yml", yaml)], ServerFlags::default()).await
}

fn pick<const N: usize>(settings: &Settings<Own>, paths: [&str; N]) -> Value {
    json!(paths.map(|path| settings.masked().pointer(path).unwrap().clone()).to_vec())
}

#[tokio::test]
async fn common_keys_map_onto_settings() {
    let yaml = "
server: {port: 9000, servlet.contextPath: /old}
spring.application.name: configserver
spring.security.user: {name: ann, password: '{noop}0123'}
eureka.instance.hostname: localhost
eureka.client.serviceUrl.defaultZone: http://${eureka.instance.hostname}:1/eureka/, http://localhost:2/eureka/
sample.greetingText: 1.10";
    let settings = load(yaml).await.unwrap();
    let registry = ["http://localhost:1/eureka", "http://localhost:2/eureka"];
    assert_eq!(
        pick(&settings, ["/listen", "/advertise", "/name", "/user", "/registry", "/greeting"]),
        json!([
            "0.0.0.0:9000",
            "http://localhost:9000/old",
            "configserver",
            "ann",
            registry,
            "1.10"
        ])
    );
    assert_eq!(settings.server.password.unwrap().expose(), "0123");
    let unregistered =
        load(&format!("{yaml}\neureka.client.register-with-eureka: false")).await.unwrap();
    assert!(unregistered.server.registry.is_empty());
    assert_eq!(load("server.address: '::1'").await.unwrap().server.listen.unwrap(), "[::1]:8080");
}

#[tokio::test]
async fn zones_choose_the_registry() {
    let yaml = "eureka.client: {region: eu, availability-zones.eu: 'b,a', service-url: {a: 'http://a:1', b: 'http://b:1', c: 'http://c:1'}}";
    assert_eq!(
        pick(&load(yaml).await.unwrap(), ["/registry"]),
        json!([["http://b:1", "http://a:1"]])
    );
}

#[tokio::test]
async fn siblings_and_profiles_are_read_and_everything_else_outranks_them() {
    let files = [
        (
            "application.yml",
            "server.port: 1\n---\nspring.profiles: peer1\nserver.port: 2\neureka.instance.hostname: localhost",
        ),
        ("application-peer1.properties", "sample.greeting-text=hi"),
        ("bootstrap.yml", "spring.application.name: old\nserver.port: 3"),
        ("settings.yml", "name: new"),
    ];
    let mut flags = ServerFlags { profile: vec!["peer1".into()], ..Default::default() };
    let settings = load_with(&files[..3], flags.clone()).await.unwrap();
    assert_eq!(
        pick(&settings, ["/listen", "/name", "/greeting"]),
        json!(["0.0.0.0:2", "old", "hi"])
    );
    let by_name = load_with(&[files[1], files[0]], ServerFlags::default()).await.unwrap();
    assert_eq!(pick(&by_name, ["/listen", "/greeting"]), json!(["0.0.0.0:2", "hi"]));
    flags.listen = Some("127.0.0.1:4".into());
    let settings = load_with(&files, flags).await.unwrap();
    assert_eq!(pick(&settings, ["/advertise", "/name"]), json!(["http://localhost:4", "new"]));
    assert_eq!(settings.server.files.len(), files.len());
}

#[tokio::test]
async fn a_guard_is_kept_or_stops_the_start() {
    for (yaml, cause) in [
        ("a: 1\nspring.security.oauth2.resourceserver.jwt.issuer-uri: x", "jwt.issuer-uri ("),
        ("sample.acl: [hunter2]", "sample.acl[0]"),
        ("spring.security.user.name: ann", "MUSTER_PASSWORD"),
        ("security.basic.enabled: true", "MUSTER_PASSWORD"),
        ("spring.security.user.password: '{cipher}hunter2'", "MUSTER_PASSWORD"),
        (
            "spring.security.user.password: ${NO_SUCH_VARIABLE}",
            "`${NO_SUCH_VARIABLE}` has no value",
        ),
        ("server.ssl: {key-store: a.p12, key-store-password: hunter2}", "openssl pkcs12"),
        ("server.ssl.certificate: '-----BEGIN hunter2'", "names no PEM file"),
        (
            "server.ssl: {certificate: c, certificate-private-key: k, client-auth: need, trust-store: t}",
            "MUSTER_TLS_CLIENT_CA",
        ),
        ("spring.config.import: vault://hunter2", "`vault:` is not supported"),
    ] {
        let error = load(yaml).await.unwrap_err();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
    let open = ServerFlags { allow_anonymous: true, ..Default::default() };
    let yaml = "security.secret: '{bcrypt}$2a$x'\nspring.security: {basic.enabled: true, user: {password: '${security.secret}', roles: A}}";
    let settings = load_with(&[("application.yml", yaml)], open).await.unwrap();
    assert_eq!(
        pick(&settings, ["/allow_anonymous", "/users/0/name", "/users/0/admin"]),
        json!([false, "user", true])
    );
}

#[tokio::test]
async fn pem_files_are_used_and_may_stand_in_for_a_key_store() {
    let yaml = "server.ssl: {bundle: web, client-auth: NEED}\nspring.ssl.bundle.pem.web:\n  \
        keystore: {certificate: 'file:/c.pem', private-key: /k.pem}\n  truststore.certificate: classpath:ca.pem";
    let settings = load(yaml).await.unwrap();
    assert_eq!(pick(&settings, ["/tls/cert", "/tls/key"]), json!(["/c.pem", "/k.pem"]));
    assert_eq!(
        settings.server.tls.client_ca.unwrap(),
        settings.server.files[0].with_file_name("ca.pem")
    );
    let files = [
        ("application.yml", "server.ssl.key-store: a.jks"),
        ("settings.yml", "tls: {cert: c, key: k}"),
    ];
    assert!(load_with(&files, ServerFlags::default()).await.is_ok());
    assert_eq!(
        load("server.ssl: {enabled: false, key-store: a.jks}").await.unwrap().server.tls.cert,
        None
    );
}

#[tokio::test]
async fn settings_are_imported_from_a_config_server() {
    let answer = async |headers: HeaderMap| {
        assert_eq!(headers["authorization"], "Basic dXNlcjpwdw==");
        Json(
            json!({"propertySources": [{"source": {"server.port": 5}}, {"source": {"server.port": 6}}]}),
        )
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/config", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(
            listener,
            Router::new().route("/config/registry/default/release(_)1", get(answer)),
        )
        .into_future(),
    );
    let local = "server.port: 1\nspring.application.name: registry\nspring.cloud.config: {password: pw, label: 'gone,release/1'}";
    for import in [
        format!("spring.config.import: configserver:{url}?max-attempts=3"),
        format!("spring.cloud.config.uri: {url}"),
    ] {
        assert_eq!(
            load(&format!("{local}\n{import}")).await.unwrap().server.listen.unwrap(),
            "0.0.0.0:5"
        );
    }
    let optional = format!("{local}\nspring.config.import: optional:configserver:{url}/wrong");
    assert_eq!(load(&optional).await.unwrap().server.listen.unwrap(), "0.0.0.0:1");
    let error =
        load(&format!("{optional}\nspring.cloud.config.fail-fast: true")).await.unwrap_err();
    assert!(error.contains("cannot import settings") && error.contains("404"), "{error}");
}
