use std::fs;

use axum::{Json, Router, http::HeaderMap, routing::get};
use base64::{Engine, prelude::BASE64_STANDARD};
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

/// Only settings are loaded here, so nothing is sent to that port.
#[tokio::test]
async fn springs_default_registry_is_assumed_and_is_shown_no_credentials() {
    let yaml = "spring.security.user.password: hush";
    let server = load(yaml).await.unwrap().server;
    let [url] = &server.registry[..] else { panic!("{:?}", server.registry) };
    assert_eq!(url.to_string(), "http://localhost:8761/eureka");
    let own = server.own_credentials().unwrap();
    assert!(own.is_some() && url.clone().or_credentials(own.as_ref()).credentials().is_none());

    let given = ServerFlags { registry: Some("localhost:1".into()), ..Default::default() };
    let settings = load_with(&[("application.yml", yaml)], given).await.unwrap();
    assert_eq!(pick(&settings, ["/registry"]), json!([["http://localhost:1"]]));
    assert!(load("eureka.client.enabled: false").await.unwrap().server.registry.is_empty());
}

#[tokio::test]
async fn another_registry_stops_the_start_unless_it_is_switched_off() {
    for (yaml, starts) in [
        ("spring.cloud.nacos.discovery.server-addr: a", false),
        ("spring.cloud.consul.host: a", false),
        ("spring.cloud.zookeeper.connectString: a", false),
        ("spring.cloud: {discovery.enabled: false, nacos.config.server-addr: a}", false),
        ("spring.cloud.consul: {host: a, enabled: false}", true),
        ("spring.cloud.consul: {host: a, discovery.enabled: false}", true),
        ("spring.cloud: {discovery.enabled: false, nacos.discovery.server-addr: a}", true),
    ] {
        let refusal = load(yaml).await.err();
        assert_eq!(refusal.is_none(), starts, "{yaml}");
        assert!(refusal.is_none_or(|error| error.contains("does not speak to: spring.cloud.")));
    }
}

#[tokio::test]
async fn only_the_keys_that_are_named_are_ignored() {
    let yaml = "security.oauth2.resource.userInfoUri: a\nokta.oauth2.issuer: b";
    let load_ignoring = async |keys: &str| {
        let flags = ServerFlags { ignore_spring_keys: Some(keys.into()), ..Default::default() };
        load_with(&[("application.yml", yaml)], flags).await
    };
    let error =
        load_ignoring("security.oauth2.resource.user-info-uri,okta.oauth").await.unwrap_err();
    assert!(error.contains("okta.oauth2.issuer") && !error.contains("userInfoUri"), "{error}");
    load_ignoring("security.oauth2, okta").await.unwrap();
    load("security: {basic.enabled: false, ignored: /**}").await.unwrap();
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
        ("keycloak.realm: hunter2\nsample.greeting-text: ${keycloak.realm}", "keycloak.realm ("),
        ("spring.security.user.roles: A", "login in Java code"),
        ("eureka.instance.metadata-map: {user: a, password: hunter2}", "login in Java code"),
        ("jwt.secret: hunter2", "jwt.secret ("),
        ("spring.security.user.name: ann", "MUSTER_PASSWORD"),
        ("security.basic.enabled: true", "MUSTER_PASSWORD"),
        ("spring.security.user.password: '{cipher}hunter2'", "MUSTER_PASSWORD"),
        (
            "spring.security.user.password: ${NO_SUCH_VARIABLE}",
            "`${NO_SUCH_VARIABLE}` has no value",
        ),
        ("server.ssl.key-store-password: hunter2", "names no key store"),
        ("server.ssl.bundle: absent", "names no key store"),
        ("server.ssl.key-store: 'base64:hunter2!'", "key-store is not valid base64"),
        (
            "server.ssl: {certificate: c, certificate-private-key: k, client-auth: need}",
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
        (
            "application.yml",
            "server.ssl: {key-store: a.jks, key-store-password: '${NO_LONGER_SET}'}",
        ),
        ("settings.yml", "tls: {cert: c, key: k}"),
    ];
    assert!(load_with(&files, ServerFlags::default()).await.is_ok());
    assert_eq!(
        load("server.ssl: {enabled: false, key-store: a.jks}").await.unwrap().server.tls.cert,
        None
    );
}

#[tokio::test]
async fn tls_comes_from_key_stores_bundles_and_keys_that_are_written_out() {
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/src/key_store/samples");
    let text = |name| fs::read_to_string(format!("{samples}/{name}")).unwrap();
    let (jks, p12) = (format!("file:{samples}/server.jks"), format!("{samples}/server.p12"));
    let encoded = format!("base64:{}", BASE64_STANDARD.encode(fs::read(&p12).unwrap()));
    let folded = text("server.pem").replace('\n', " ");
    let bundle = |kind: &str, content: Value| json!({ "server.ssl": { "bundle": "web", "client-auth": "need" }, kind: content });
    let (in_jks, in_pem) = ("spring.ssl.bundle.jks.web", "spring.ssl.bundle.pem.web");
    for file in [
        json!({ "server.ssl": {
            "key-store": jks, "key-store-password": "store-password", "keyPassword": "key-password", "key-alias": "Server",
            "client-auth": "need", "trust-store": p12, "trust-store-password": "store-password",
        } }),
        json!({ "server.ssl": { "key-store": encoded, "key-store-password": "store-password" } }),
        bundle(
            in_jks,
            json!({
                "keystore": { "location": jks, "password": "store-password" }, "key.password": "key-password",
                "truststore.location": jks,
            }),
        ),
        bundle(
            in_pem,
            json!({
                "keystore": { "certificate": folded, "private-key": text("server.pem"), "private-key-password": "key-password" },
                "truststore.certificate": folded,
            }),
        ),
    ] {
        let file = file.to_string();
        let settings = load(&file).await.unwrap();
        assert!(settings.server.tls.load().unwrap().is_some());
        assert_eq!(settings.server.tls.client_authorities().is_some(), file.contains("need"));
        let shown = format!("{} {settings:?}", settings.masked());
        assert!(!shown.contains("-password") && !shown.contains("BEGIN"), "{shown}");

        let mistyped = file.replace(r#":"key-password""#, r#":"hunter2""#);
        let mistyped = mistyped.replace(r#":"store-password""#, r#":"hunter2""#);
        let error = load(&mistyped).await.unwrap().server.tls.load().unwrap_err().to_string();
        assert!(error.contains("password") && !error.contains("hunter2"), "{error}");
    }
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

#[tokio::test]
async fn a_config_server_is_found_in_eureka_with_the_path_and_login_that_it_publishes() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let instance = |status: &str, path: &str| {
        json!({
            "hostName": "127.0.0.1", "status": status,
            "port": { "$": address.port(), "@enabled": "true" }, "securePort": { "$": 443, "@enabled": "false" },
            "metadata": { "configPath": path, "password": "pw" },
        })
    };
    let listing = json!({ "application": { "instance": [instance("DOWN", "/down"), instance("UP", "/up")] } });
    let answer = |port: u16| {
        get(async move |headers: HeaderMap| {
            assert_eq!(headers["authorization"], "Basic dXNlcjpwdw==");
            Json(json!({ "propertySources": [{ "source": { "server.port": port } }] }))
        })
    };
    let routes = Router::new()
        .route("/eureka/apps/CONFIGSERVER", get(async move || Json(listing)))
        .route("/down/application/default", answer(4))
        .route("/up/application/default", answer(5));
    tokio::spawn(axum::serve(listener, routes).into_future());
    let yaml = format!(
        "spring.cloud.config.discovery.enabled: true\neureka.client.service-url.defaultZone: http://{address}/eureka/"
    );
    assert_eq!(load(&yaml).await.unwrap().server.listen.unwrap(), "0.0.0.0:5");
}
