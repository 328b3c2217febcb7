//! Backends behind a proxy, or with authorities of their own, and what a backend hears of the way that a request took.

use std::{fs, net::Ipv4Addr};

use anyhow::{Result, ensure};
use muster_harness::{Ca, eventually, http, mirror::Backend, text_of};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use crate::support::{Gateway, everything};

/// Plays a proxy's part in one connection: it expects and answers these bytes, and then joins the client to `port`.
async fn play(listener: TcpListener, dialogue: Vec<[Vec<u8>; 2]>, port: u16) -> Result<()> {
    let (mut client, _) = listener.accept().await?;
    for [expected, answer] in dialogue {
        let mut heard = vec![0; expected.len()];
        client.read_exact(&mut heard).await?;
        ensure!(heard == expected, "the proxy heard {}", heard.escape_ascii());
        client.write_all(&answer).await?;
    }
    let mut backend = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    copy_bidirectional(&mut client, &mut backend).await?;
    Ok(())
}

#[tokio::test]
async fn a_backend_is_reached_through_each_kind_of_proxy() -> Result<()> {
    let backend = Backend::mirror().await?;
    let port = backend.url().parse::<http::Uri>()?.port_u16().unwrap_or_default();
    // Nothing listens on port 1, so an answer can only have come through the proxy.
    let connect = b"CONNECT 127.0.0.1:1 HTTP/1.1\r\nHost: 127.0.0.1:1\r\nProxy-Authorization: Basic bWU6cHc=\r\n\r\n";
    let login = "username: me, password: pw";
    let cases: [(_, &[[&[u8]; 2]]); 3] = [
        (login.to_owned(), &[[connect, b"HTTP/1.1 200 OK\r\n\r\n"]]),
        (
            "type: SOCKS4".to_owned(),
            &[[&[4, 1, 0, 1, 127, 0, 0, 1, 0], &[0, 90, 0, 0, 0, 0, 0, 0]]],
        ),
        (
            format!("type: socks5, {login}"),
            &[
                [&[5, 1, 2], &[5, 2]],
                [b"\x01\x02me\x02pw", &[1, 0]],
                [&[5, 1, 0, 1, 127, 0, 0, 1, 0, 1], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]],
            ],
        ),
    ];
    for (keys, dialogue) in cases {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let at = format!("host: 127.0.0.1, port: {}", listener.local_addr()?.port());
        let dialogue = dialogue.iter().map(|turn| turn.map(<[u8]>::to_vec)).collect();
        let routes =
            format!("{}\nspring.cloud.gateway.httpclient.proxy: {{{at}, {keys}}}", everything(""));
        let gateway = Gateway::start("http://127.0.0.1:1", &routes).await?;
        tokio::select! {
            answered = gateway.check("GET /a => sent GET /a") => answered?,
            ended = play(listener, dialogue, port) => panic!("{keys}: {ended:?}"),
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_proxy_that_is_down_is_never_bypassed_unless_the_keys_say_so() -> Result<()> {
    let backend = Backend::mirror().await?;
    let routes = |pattern: &str| {
        let keys = format!("host: 127.0.0.1, port: 1, non-proxy-hosts-pattern: '{pattern}'");
        format!("{}\nspring.cloud.gateway.httpclient.proxy: {{{keys}}}", everything(""))
    };
    let gateway = Gateway::start(&backend.url(), &routes("localhost|127")).await?;
    gateway.check("GET / => status 502").await?;
    gateway.save(&routes(r"localhost|127\..*"))?;
    eventually("the new keys", async || gateway.check("GET / => status 200").await).await
}

#[tokio::test]
async fn springs_keys_name_the_authorities_and_the_identity_for_backends() -> Result<()> {
    let (ca, other, backend) = (Ca::new()?, Ca::new()?, Backend::mirror().await?);
    let (server, client) = (ca.server()?, ca.client("edge")?);
    let secure = async |asks_who: bool| {
        Gateway::with(&backend.url(), &everything(""), |settings| {
            settings.server.tls.cert = Some(server.cert_path.clone());
            settings.server.tls.key = Some(server.key_path.clone());
            settings.server.tls.client_ca = asks_who.then(|| ca.cert_path().to_owned());
            Ok(())
        })
        .await
    };
    let (open, strict) = (secure(false).await?, secure(true).await?);
    let store = client.key_path.with_extension("both");
    fs::write(&store, [fs::read(&client.cert_path)?, fs::read(&client.key_path)?].concat())?;
    let [ca, other, cert, key, store] =
        [ca.cert_path(), other.cert_path(), &client.cert_path, &client.key_path, &store]
            .map(|path| format!("'file:{}'", path.display()));
    let ssl = "spring.cloud.gateway.httpclient.ssl";
    let bundle = format!(
        "{ssl}.ssl-bundle: inner\nspring.ssl.bundle.pem.inner: \
         {{truststore.certificate: {ca}, keystore: {{certificate: {cert}, private-key: {key}}}}}"
    );
    for (inner, keys, status) in [
        (&open, format!("{ssl}.trusted-x509-certificates: [{other}, {ca}]"), 200),
        (&open, format!("{ssl}.trusted-x509-certificates: [{other}]"), 502),
        (&strict, format!("{ssl}.trusted-x509-certificates: [{ca}]"), 502),
        (&strict, format!("{ssl}: {{trusted-x509-certificates: [{ca}], key-store: {store}}}"), 200),
        (&strict, bundle, 200),
    ] {
        let routes = format!("{}\n{keys}", everything(""));
        let outer = Gateway::start(&format!("https://{}", inner.addr()), &routes).await?;
        assert_eq!(http().get(outer.url("/")).send().await?.status(), status, "{keys}");
    }
    Ok(())
}

#[tokio::test]
async fn forwarded_can_name_the_gateway() -> Result<()> {
    let backend = Backend::mirror().await?;
    let routes = everything("") + "\nspring.cloud.gateway.forwarded.by.enabled: true";
    let gateway = Gateway::start(&backend.url(), &routes).await?;
    let seen = text_of(http().get(gateway.url("/"))).await?;
    let own = std::net::SocketAddr::new(muster_net::interface_ip(), gateway.addr().port());
    assert!(seen.contains(&format!("\";by=\"{own}\"")), "{seen}");
    Ok(())
}
