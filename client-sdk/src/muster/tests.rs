use super::*;

fn application() -> MusterBuilder {
    Muster::builder("orders").config(Config::empty())
}

async fn connect(builder: MusterBuilder, set: &[(&str, &str)]) -> Result<Muster, ConnectError> {
    let lookup =
        |name: &str| set.iter().find(|(known, _)| *known == name).map(|(_, it)| it.to_string());
    builder.connect_with(&lookup).await
}

#[tokio::test]
async fn a_bad_setting_is_blamed_on_where_it_was_given() {
    let tls_pair = "MUSTER_CLIENT_TLS_CERT and MUSTER_CLIENT_TLS_KEY: set both or neither";
    for (builder, variable, message) in [
        (application(), ("MUSTER_REGISTRY_URL", "a:b"), "MUSTER_REGISTRY_URL: the port must"),
        (application().registry(","), ("MUSTER_REGISTRY_URL", "a:1"), "the registry's URL: it"),
        (application(), ("MUSTER_HOST", "orders:8080"), "MUSTER_HOST: expected a name or an IP"),
        (
            application(),
            ("MUSTER_SPRING_POLL_INTERVAL", "30"),
            "MUSTER_SPRING_POLL_INTERVAL: expected a time",
        ),
        (application(), ("MUSTER_EUREKA_DRAIN", "soon"), "MUSTER_EUREKA_DRAIN: expected a time"),
        (application(), ("MUSTER_USER", "ann"), "MUSTER_USER and MUSTER_PASSWORD: set both"),
        (application(), ("MUSTER_CLIENT_TLS_CERT", "chain.pem"), tls_pair),
        (application(), ("MUSTER_CLIENT_TLS_KEY", "key.pem"), tls_pair),
        (
            application(),
            ("MUSTER_CLIENT_TLS_CA", "missing.pem"),
            "MUSTER_CLIENT_TLS_*: cannot read missing.pem",
        ),
    ] {
        let error = connect(builder, &[variable]).await.unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}

#[tokio::test]
async fn variables_describe_the_instance_unless_the_code_does() {
    let variables = [
        ("MUSTER_HOST", "orders.test\r"),
        ("MUSTER_ZONE", "eu-1a"),
        ("MUSTER_VERSION", "1.10"),
        ("MUSTER_SPRING_POLL_INTERVAL", "5s"),
        ("MUSTER_REGISTRY_URL", "None"),
        ("MUSTER_CONFIG_URL", "none"),
    ];
    let describe = async |builder| {
        let muster = connect(builder, &variables).await.unwrap();
        assert!(muster.0.discovery_is_off);
        let address = muster.advertised("127.0.0.1:81".parse().unwrap(), false).await;
        format!("{address} {} {}", muster.zone(), muster.0.description.version)
    };
    assert_eq!(describe(Muster::builder("orders")).await, "orders.test:81 eu-1a 1.10");
    let in_code = application().host(crate::registration::Host::Ip).zone("b").version("2");
    assert_eq!(describe(in_code).await, "127.0.0.1:81 b 2");
}

#[tokio::test]
async fn a_discovery_that_cannot_be_read_fails_calls_and_never_means_the_registry() {
    let roster = Roster::fixed([Address::new("127.0.0.1", 1, false)]);
    let keys = "muster.client: {default.discovery: k8s, prices.discovery: registry}";
    let builder = Muster::builder("orders").without_config_server().config_defaults(keys);
    let muster = connect(builder.discovery(move |_: &str| roster.clone()), &[]).await.unwrap();
    let failure = muster.http("stock").client().get("/").send().await.unwrap_err().to_string();
    assert!(failure.contains("muster.client.default.discovery"), "{failure}");
    assert_eq!(muster.discover("prices").view().members().len(), 1);
}

#[cfg(feature = "server")]
#[tokio::test]
async fn the_tls_variables_open_a_mutual_tls_port_unless_the_code_says_otherwise()
-> anyhow::Result<()> {
    use axum::response::IntoResponse;
    use muster_harness::Ca;

    use muster_net::{ClientTls, Listener, ServerTls};

    let ca = Ca::new()?;
    let (server, client) = (ca.server()?, ca.client("orders")?);
    let tls = ServerTls::new(&server.cert_path, &server.key_path, Some(ca.cert_path()))?;
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = Address::new("127.0.0.1", socket.local_addr()?.port(), true);
    let answer = |_, _| async { "7".into_response() };
    tokio::spawn(Listener::tcp(socket, Some(tls)).serve(answer, std::future::pending()));

    let variables = [
        ("MUSTER_CLIENT_TLS_CA", ca.cert_path()),
        ("MUSTER_CLIENT_TLS_CERT", client.cert_path.as_path()),
        ("MUSTER_CLIENT_TLS_KEY", client.key_path.as_path()),
    ]
    .map(|(name, file)| (name, file.to_str().unwrap()));
    let count = async |builder: MusterBuilder, set: &[(&str, &str)]| {
        let roster = Roster::fixed([address.clone()]);
        let muster = connect(builder.discovery(move |_: &str| roster.clone()), set).await?;
        anyhow::Ok(muster.http("stock").client().get("/").send().await?.text().await?)
    };
    assert_eq!(count(application(), &variables).await?, "7");
    assert!(count(application(), &variables[..1]).await.is_err());
    assert!(count(application().tls(ClientTls::default()), &variables).await.is_err());
    Ok(())
}
