//! Servers that do no work, on Muster's libraries, runtime and allocator: the least that it could cost.

use std::net::SocketAddr;

use anyhow::Result;
use axum::{routing::get, serve::ListenerExt};
use clap::Parser;
use http::{Request, StatusCode, Uri, uri::Scheme};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
};
use tokio::net::TcpListener;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const LARGEST_REPLY: usize = 4 << 20;

/// Answers gRPC health checks, and `GET /N` with N bytes.
#[derive(Debug, Parser)]
struct Args {
    listen: SocketAddr,
    /// Passes every request on to this address instead
    #[arg(long)]
    proxy_to: Option<http::uri::Authority>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let listener = TcpListener::bind(args.listen).await?;
    match args.proxy_to {
        Some(backend) => proxy(listener, backend).await,
        None => answer(listener).await,
    }
}

async fn answer(listener: TcpListener) -> Result<()> {
    let filler: &[u8] = vec![0; LARGEST_REPLY].leak();
    let reply = async move |uri: Uri| {
        let length = uri.path()[1..].parse::<usize>().ok();
        length.and_then(|length| filler.get(..length)).ok_or(StatusCode::NOT_FOUND)
    };
    let (_reporter, health) = tonic_health::server::health_reporter();
    let routes = tonic::service::Routes::new(health).prepare().into_axum_router();
    // `with_state` builds the handler's service once, and not for each request.
    let routes = routes.route("/{length}", get(reply)).with_state(());
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    Ok(axum::serve(listener, routes.into_make_service()).await?)
}

async fn proxy(listener: TcpListener, backend: http::uri::Authority) -> Result<()> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let (client, backend) = (client.clone(), backend.clone());
        let forward = service_fn(move |mut request: Request<Incoming>| {
            let mut parts = request.uri().clone().into_parts();
            (parts.scheme, parts.authority) = (Some(Scheme::HTTP), Some(backend.clone()));
            // The client refuses the default URI, which has no host.
            *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
            client.request(request)
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), forward));
    }
}
