//! What stands behind the proxies: nginx for downloads, and a server of our own for what nginx cannot answer.

use std::{fs, net::SocketAddr, path::Path, thread};

use anyhow::Result;
use axum::{
    body::Body,
    extract::Request,
    response::IntoResponse,
    routing::{get, post},
    serve::ListenerExt,
};
use http::{
    StatusCode,
    header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, UPGRADE},
};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use muster_harness::{echo::Echoer, free_port};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
};

use super::{REPLY_BYTES, nginx};
use crate::servers::Contender;

pub(super) const LARGE_BYTES: usize = 1 << 20;
pub(super) const UPLOAD_BYTES: usize = 64 << 10;
/// RFC 6455's example of a key, and the answer to it.
pub(super) const WEBSOCKET_KEY: &str = "dGhlIHNhbXBsZSBub25jZQ==";
const WEBSOCKET_ACCEPT: &str = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";
/// The heads of binary frames of 1 KB. A client's ends with its mask.
pub(super) const CLIENT_FRAME: [u8; 8] = [0x82, 0xfe, 4, 0, 0, 0, 0, 0];
pub(super) const SERVER_FRAME: [u8; 4] = [0x82, 0x7e, 4, 0];

pub(super) struct Backends {
    /// It answers `/large` with 1 MB, and any other path with 1 KB.
    pub(super) files: Contender,
    /// It takes `/upload`, echoes a WebSocket at `/socket`, and serves gRPC.
    pub(super) own: SocketAddr,
}

impl Backends {
    pub(super) async fn start(folder: &Path) -> Result<Self> {
        fs::write(folder.join("large"), vec![b'x'; LARGE_BYTES])?;
        let locations = format!(
            "location / {{ return 200 {}; }} location = /large {{ root {}; }}",
            "x".repeat(REPLY_BYTES),
            folder.display()
        );
        let launch = nginx(folder, free_port()?, "", "access_log off; sendfile on;", &locations)?;
        Ok(Self { files: Contender::start("backend", launch).await?, own: serve()? })
    }
}

/// Serves on a thread of its own, so that it does not wait for the driver.
fn serve() -> Result<SocketAddr> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let addr = socket.local_addr()?;
    let routes = tonic::service::Routes::new(Echoer::new("").server()).into_axum_router();
    let routes = routes.route("/upload", post(take_upload)).route("/socket", get(open_websocket));
    thread::spawn(move || {
        runtime.block_on(async {
            let listener = socket.listen(4096)?.tap_io(|io| drop(io.set_nodelay(true)));
            axum::serve(listener, routes.with_state(())).await
        })
    });
    Ok(addr)
}

async fn take_upload(mut body: Body) -> StatusCode {
    let mut length = 0;
    while let Some(Ok(frame)) = body.frame().await {
        length += frame.data_ref().map_or(0, bytes::Bytes::len);
    }
    if length == UPLOAD_BYTES { StatusCode::OK } else { StatusCode::BAD_REQUEST }
}

async fn open_websocket(request: Request) -> impl IntoResponse {
    tokio::spawn(echo_frames(request));
    let headers =
        [(CONNECTION, "upgrade"), (UPGRADE, "websocket"), (SEC_WEBSOCKET_ACCEPT, WEBSOCKET_ACCEPT)];
    (StatusCode::SWITCHING_PROTOCOLS, headers)
}

/// Fails when the client leaves.
async fn echo_frames(request: Request) -> Result<()> {
    let mut socket = TokioIo::new(hyper::upgrade::on(request).await?);
    let mut frame = [0; CLIENT_FRAME.len() + REPLY_BYTES];
    loop {
        socket.read_exact(&mut frame).await?;
        let reply = &mut frame[CLIENT_FRAME.len() - SERVER_FRAME.len()..];
        reply[..SERVER_FRAME.len()].copy_from_slice(&SERVER_FRAME);
        socket.write_all(reply).await?;
    }
}
