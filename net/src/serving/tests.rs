use axum::response::IntoResponse;
use http_body_util::BodyExt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex},
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
    task::JoinHandle,
};

use super::*;
use crate::{Listener, cores::Cores};

const LARGE: usize = 100_000;
const SECOND: Duration = Duration::from_secs(1);

/// Answers with the request's path. For two paths it does so before it has read the body.
async fn answer(request: Request<Incoming>, _: Peer) -> Response {
    let path = request.uri().path().to_owned();
    match &*path {
        "/large" => return vec![0_u8; LARGE].into_response(),
        "/drops-body" => {}
        "/reads-later" => drop(tokio::spawn(request.into_body().collect())),
        _ => drop(request.into_body().collect().await),
    }
    format!("<{path}>").into_response()
}

struct Client {
    pipe: DuplexStream,
    stop: Option<oneshot::Sender<()>>,
    server: JoinHandle<()>,
}

impl Client {
    async fn connect() -> Self {
        let ((connect, pipes), (pipe, far)) = (mpsc::channel(1), duplex(1000));
        connect.send(far).await.unwrap();
        let (stop, stopped) = oneshot::channel();
        let server = tokio::spawn(Listener::memory(pipes).serve(answer, stopped.map(drop)));
        Self { pipe, stop: Some(stop), server }
    }

    /// Sends each piece, with time after it for the connection to come to rest.
    async fn send(&mut self, pieces: &[&str]) {
        for piece in pieces {
            // The server may have closed the connection, which the responses show.
            _ = self.pipe.write_all(piece.as_bytes()).await;
            sleep(2 * DELAY_BEFORE_REST).await;
        }
    }

    /// The paths that were answered before the connection closed.
    async fn answered(mut self) -> Vec<String> {
        let mut received = String::new();
        self.pipe.read_to_string(&mut received).await.unwrap();
        received.split(['<', '>']).skip(1).step_by(2).map(String::from).collect()
    }
}

/// How much of a response arrives for a client that pauses after each fifth of it.
async fn received_with_pauses(pause: Duration) -> usize {
    let (mut client, mut received) = (Client::connect().await, Vec::new());
    client.pipe.write_all(b"GET /large HTTP/1.1\r\n\r\n").await.unwrap();
    while (&mut client.pipe).take(LARGE as u64 / 5).read_to_end(&mut received).await.unwrap() > 0 {
        sleep(pause).await;
    }
    received.len()
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_is_served_and_one_that_has_stopped_is_dropped() {
    assert!(received_with_pauses(STALL_TIMEOUT - SECOND).await > LARGE);
    assert!(received_with_pauses(2 * STALL_TIMEOUT + SECOND).await < LARGE / 4);
}

#[tokio::test(start_paused = true)]
async fn requests_are_answered_in_order_wherever_the_client_pauses() {
    let requests = "GET /a HTTP/1.1\r\n\r\nPUT /b HTTP/1.1\r\ncontent-length: 2\r\n\r\nhi\
                    PUT /c HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\nGET /d HTTP/1.1\r\n\r\n";
    for pause in 0..requests.len() {
        let mut client = Client::connect().await;
        client.send(&[&requests[..pause], &requests[pause..]]).await;
        assert_eq!(client.answered().await, ["/a", "/b", "/c", "/d"], "after {pause} bytes");
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_arrives_after_its_response_is_not_taken_for_a_request() {
    let body = "GET /body HTTP/1.1\r\n\r\n";
    for expected in [&["/drops-body"][..], &["/reads-later", "/next"]] {
        let head =
            format!("PUT {} HTTP/1.1\r\ncontent-length: {}\r\n\r\n", expected[0], body.len());
        let mut client = Client::connect().await;
        client.send(&[&head, body, "GET /next HTTP/1.1\r\n\r\n"]).await;
        assert_eq!(client.answered().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_served_after_a_malformed_request_or_a_late_preface() {
    for wrong in ["GET / HTTP/1.1\r\nno colon\r\n\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"] {
        let (mut client, began) = (Client::connect().await, Instant::now());
        client.send(&["GET /a HTTP/1.1\r\n\r\n", wrong, "GET /b HTTP/1.1\r\n\r\n"]).await;
        assert_eq!(client.answered().await, ["/a"]);
        assert!(began.elapsed() < STALL_TIMEOUT);
    }
}

#[tokio::test(start_paused = true)]
async fn the_time_for_a_head_counts_from_the_last_response_however_it_trickles() {
    for pieces in [&[][..], &["GET /b HT", "TP/1.1\r\n", "a: b\r\n"]] {
        let mut client = Client::connect().await;
        sleep(STALL_TIMEOUT / 2).await;
        let began = Instant::now();
        client.send(&["GET /a HTTP/1.1\r\n\r\n"]).await;
        client.send(pieces).await;
        assert_eq!(client.answered().await, ["/a"]);
        assert!(began.elapsed().abs_diff(IDLE_TIMEOUT) < SECOND, "{:?}", began.elapsed());
    }
    let (silent, began) = (Client::connect().await, Instant::now());
    assert!(silent.answered().await.is_empty());
    assert!(began.elapsed().abs_diff(IDLE_TIMEOUT) < SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_seen_just_after_a_long_pause_is_answered() {
    let mut client = Client::connect().await;
    client.send(&["GET /a HTTP/1.1\r\n\r\n"]).await;
    tokio::time::advance(2 * IDLE_TIMEOUT).await;
    sleep(LAST_LOOK / 2).await;
    client.send(&["GET /b HTTP/1.1\r\n\r\n"]).await;
    assert_eq!(client.answered().await, ["/a", "/b"]);
}

#[tokio::test(start_paused = true)]
async fn stopping_closes_a_resting_connection_and_waits_for_a_request() {
    let (mut resting, mut busy) = (Client::connect().await, Client::connect().await);
    resting.send(&["GET /a HTTP/1.1\r\n\r\n"]).await;
    busy.send(&["PUT /b HTTP/1.1\r\ncontent-length: 2\r\n\r\nh"]).await;
    (resting.stop, busy.stop) = (None, None);
    sleep(SECOND).await;
    assert!(resting.server.is_finished() && !busy.server.is_finished());
    busy.send(&["i"]).await;
    assert!(busy.server.is_finished());
    assert_eq!([resting.answered().await, busy.answered().await], [["/a"], ["/b"]]);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_listener_cuts_a_request_off() {
    let (mut client, began) = (Client::connect().await, Instant::now());
    client.send(&["PUT /a HTTP/1.1\r\ncontent-length: 2\r\n\r\nh"]).await;
    client.server.abort();
    assert!(client.answered().await.is_empty() && began.elapsed() < STALL_TIMEOUT);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn cores_take_connections_in_turn_and_the_port_closes_at_the_stop() {
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, (stop, stopped)) = (socket.local_addr().unwrap(), oneshot::channel::<()>());
    let name_core = |_, _| async { crate::cores::current().to_string().into_response() };
    let listener = Listener::tcp(socket, None).on_cores(Cores::start().unwrap());
    let server = tokio::spawn(listener.serve(name_core, stopped.map(drop)));
    for core in ["1", "2", "1"] {
        let (mut client, mut received) =
            (TcpStream::connect(address).await.unwrap(), String::new());
        client.write_all(b"GET / HTTP/1.1\r\nconnection: close\r\n\r\n").await.unwrap();
        client.read_to_string(&mut received).await.unwrap();
        assert!(received.ends_with(core), "{received}");
    }
    drop(stop);
    server.await.unwrap();
    assert!(TcpStream::connect(address).await.is_err());
}
