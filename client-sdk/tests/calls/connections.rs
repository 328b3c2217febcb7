//! Pooling, TLS and upgrades, on real sockets, with no `Muster`.

use std::{
    collections::HashSet,
    io::{Read, Write},
    net::SocketAddr,
};

use axum::{Extension, Router, body::Body, extract::Request, routing::get};
use futures_util::{StreamExt, future::join_all, stream};
use http::{StatusCode, Version};
use hyper_util::rt::TokioIo;
use muster_harness::{
    Ca,
    echo::{EchoClient, EchoRequest},
};
use muster_net::{Address, ClientTls, Listener, Peer, ServerTls};
use muster_sdk::{discovery::Roster, grpc::Channel, http::HttpClient};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};
use tower::ServiceExt;

use crate::world::*;

async fn start(routes: Router, tls: Option<ServerTls>) -> (Roster, Backend) {
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = Address::new("127.0.0.1", socket.local_addr().unwrap().port(), tls.is_some());
    (Roster::fixed([address]), Backend::start(Listener::tcp(socket, tls), routes))
}

fn routes() -> Router {
    let upgrade = async |request: Request| {
        tokio::spawn(async {
            let (mut from, mut to) =
                tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await.unwrap()));
            tokio::io::copy(&mut from, &mut to).await
        });
        (StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "mirror")])
    };
    echo("one")
        .route("/peer", get(async |Extension(peer): Extension<Peer>| peer.address.to_string()))
        .route("/upgrade", get(upgrade))
}

async fn peer(client: &HttpClient) -> String {
    client.get("/peer").send().await.unwrap().text().await.unwrap()
}

#[tokio::test]
async fn connections_are_reused() {
    let (roster, _backend) = start(routes(), None).await;
    for (builder, connections) in [
        (HttpClient::builder("stock", roster.clone()), 8),
        (HttpClient::builder("stock", roster).http2(), 1),
    ] {
        let (client, mut peers) = (builder.idle_timeout(SECOND * 600).client(), HashSet::new());
        for _ in 0..20 {
            peers.extend(join_all((0..8).map(|_| peer(&client))).await);
        }
        assert!(peers.len() <= connections, "{peers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_is_closed() {
    let world = World::new().await;
    let (mut connections, client) = (world.listen(), world.http().client());
    let server = async {
        let mut pipe = connections.recv().await.unwrap();
        pipe.read_buf(&mut Vec::with_capacity(1000)).await.unwrap();
        pipe.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
        tokio::time::timeout(SECOND * 9, pipe.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
    };
    tokio::join!(server, async {
        client.get("/").send().await.unwrap().success().await.map(drop).unwrap()
    });
}

#[tokio::test(start_paused = true)]
async fn an_upload_goes_on_after_an_early_response_that_nobody_reads() {
    let text = || "x".repeat(1 << 20) + "end";
    let pieces = stream::iter([text(), "ed".into()]).map(Ok::<_, std::io::Error>);
    // The one response is held, and the other is over at once.
    for (body, length, end) in
        [(Body::from_stream(pieces), 2, "ed\r\n0\r\n\r\n"), (Body::from(text()), 0, "end")]
    {
        let world = World::new().await;
        let (mut connections, client) = (world.listen(), world.http().client());
        let server = async {
            let (mut pipe, mut received) = (connections.recv().await.unwrap(), Vec::new());
            pipe.read_buf(&mut received).await.unwrap();
            let head = format!("HTTP/1.1 202 Accepted\r\ncontent-length: {length}\r\n\r\n");
            pipe.write_all(head.as_bytes()).await.unwrap();
            tokio::time::sleep(SECOND).await;
            while !received.ends_with(end.as_bytes()) {
                assert!(pipe.read_buf(&mut received).await.unwrap() > 0);
            }
        };
        let call = client.clone().oneshot(http::Request::post("/").body(body).unwrap());
        let (uploaded, response) = tokio::join!(tokio::time::timeout(SECOND * 3, server), call);
        assert_eq!((uploaded, response.unwrap().status()), (Ok(()), StatusCode::ACCEPTED));
    }
}

#[tokio::test]
async fn a_post_is_not_lost_to_a_pooled_connection_that_the_server_has_just_closed() {
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address: SocketAddr = socket.local_addr().unwrap();
    let (answered, connections) = std::sync::mpsc::channel();
    let server = std::thread::spawn(move || {
        for connection in socket.incoming().take(20) {
            let (mut connection, mut request) = (connection.unwrap(), Vec::new());
            while !request.ends_with(b"order") {
                let mut byte = [0];
                connection.read_exact(&mut byte).unwrap();
                request.extend(byte);
            }
            connection.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
            answered.send(connection).unwrap();
        }
    });
    let client =
        HttpClient::builder("stock", Roster::fixed([Address::from(address)])).attempts(1).client();
    for _ in 0..20 {
        client.post("/").body("order").send().await.unwrap();
        // Nothing is awaited between this and the next request, so the runtime has no chance to see the close.
        drop(connections.recv().unwrap());
    }
    server.join().unwrap();
}

#[tokio::test]
async fn tls_chooses_http2_except_for_an_upgrade() {
    let ca = Ca::new().unwrap();
    let identity = ca.server().unwrap();
    let (roster, _backend) =
        start(routes(), ServerTls::new(&identity.cert_path, &identity.key_path, None).ok()).await;
    let tls = ClientTls::new(Some(ca.cert_path()), None).unwrap();
    let client = HttpClient::builder("stock", roster.clone()).tls(tls.clone()).client();

    assert_eq!(
        join_all((0..8).map(|_| peer(&client))).await.into_iter().collect::<HashSet<_>>().len(),
        1
    );
    assert_eq!(client.get("/peer").send().await.unwrap().into_inner().version(), Version::HTTP_2);

    let upgrade =
        client.get("/upgrade").header("connection", "upgrade").header("upgrade", "mirror");
    let mut upgraded =
        TokioIo::new(hyper::upgrade::on(upgrade.send().await.unwrap().into_inner()).await.unwrap());
    upgraded.write_u32(7).await.unwrap();
    assert_eq!(upgraded.read_u32().await.unwrap(), 7);

    let channel = Channel::builder("stock", roster.clone()).tls(tls).channel();
    EchoClient::new(channel).say(EchoRequest::new("hi")).await.unwrap();

    let stranger = ClientTls::new(Some(Ca::new().unwrap().cert_path()), None).unwrap();
    let error = HttpClient::builder("stock", roster)
        .tls(stranger)
        .client()
        .post("/")
        .send()
        .await
        .unwrap_err();
    assert!(!error.was_sent() && error.to_string().contains("certificate"), "{error}");
}

#[tokio::test]
async fn the_http_client_is_enough_for_a_proxy_of_streaming_grpc() {
    let (roster, _backend) = start(routes(), None).await;
    let upstream =
        HttpClient::builder("stock", roster).breaker(None).bulkhead(None).attempts(1).client();
    let forward = async move |request: Request| {
        upstream.oneshot(request).await.map(|response| response.map(Body::new))
    };
    let (roster, _proxy) = start(Router::new().fallback(forward), None).await;

    let mut client = EchoClient::new(Channel::builder("proxy", roster).channel());
    let (requests, receiver) = tokio::sync::mpsc::channel(1);
    let mut replies = client
        .chat(tokio_stream::wrappers::ReceiverStream::new(receiver))
        .await
        .unwrap()
        .into_inner();
    for text in ["one", "two"] {
        requests.send(EchoRequest::new(text)).await.unwrap();
        assert_eq!(replies.message().await.unwrap().unwrap().text, text);
    }
    requests
        .send(EchoRequest { fail_with: tonic::Code::NotFound.into(), ..EchoRequest::default() })
        .await
        .unwrap();
    assert_eq!(replies.message().await.unwrap_err().code(), tonic::Code::NotFound);
}

#[tokio::test(start_paused = true)]
async fn a_grpc_call_to_an_http1_server_says_so() {
    let world = World::new().await;
    let mut connections = world.listen();
    let server = async {
        let mut pipe = connections.recv().await.unwrap();
        pipe.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
        pipe
    };
    let mut client = EchoClient::new(world.grpc().attempts(1).channel());
    let (reply, _pipe) = tokio::join!(client.say(EchoRequest::new("hi")), server);
    assert!(reply.unwrap_err().message().contains("speaks HTTP/1"));
}

#[tokio::test]
async fn a_refusal_is_read_though_the_server_closes_in_the_middle_of_the_upload() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let roster = Roster::fixed([Address::from(listener.local_addr().unwrap())]);
    std::thread::spawn(move || {
        let mut socket = listener.accept().unwrap().0;
        socket.read_exact(&mut [0; 100]).unwrap();
        std::thread::sleep(MS * 30);
        socket.write_all(b"HTTP/1.1 413 Too Large\r\ncontent-length: 2\r\n\r\nno").unwrap();
    });
    // Blocking the runtime keeps it from seeing the answer before a write has failed.
    let chunks = stream::repeat_with(|| {
        std::thread::sleep(MS * 20);
        Ok::<_, std::io::Error>(vec![0; 10_000])
    });
    let request = Request::post("/").body(Body::from_stream(chunks.take(100))).unwrap();
    let client = HttpClient::builder("stock", roster).client();
    assert_eq!(client.oneshot(request).await.unwrap().status(), 413);
}
