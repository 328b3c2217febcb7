//! Thin clients, so that the driver is not what limits the server.

use std::{cell::RefCell, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{
    HeaderMap, HeaderValue, Method, Request, StatusCode, header, request, uri::PathAndQuery,
};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tonic::{
    Streaming,
    client::Grpc,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

/// One gRPC connection.
pub(crate) async fn grpc(addr: SocketAddr) -> Result<Channel> {
    Ok(Endpoint::from_shared(format!("http://{addr}"))?.connect().await?)
}

/// A unary call. `Reply` need declare only the fields that are checked, which spares the driver the rest.
pub(crate) async fn call<Reply: Message + Default + 'static>(
    channel: &Channel,
    method: &'static str,
    request: impl Message + 'static,
) -> Result<Reply> {
    let (mut client, path) = (Grpc::new(channel.clone()), PathAndQuery::from_static(method));
    client.ready().await?;
    Ok(client.unary(tonic::Request::new(request), path, ProstCodec::default()).await?.into_inner())
}

/// Opens a stream both ways, sends `first`, and leaves it open.
pub(crate) async fn open<Reply: Message + Default + 'static>(
    channel: &Channel,
    method: &'static str,
    first: impl Message + 'static,
) -> Result<Streaming<Reply>> {
    let (mut client, path) = (Grpc::new(channel.clone()), PathAndQuery::from_static(method));
    let requests = tonic::Request::new(stream::iter([first]).chain(stream::pending()));
    client.ready().await?;
    Ok(client.streaming(requests, path, ProstCodec::default()).await?.into_inner())
}

/// One HTTP/1.1 connection.
#[derive(Debug)]
pub(crate) struct Http {
    sender: http1::SendRequest<Full<Bytes>>,
    /// What every request carries.
    headers: HeaderMap,
}

impl Http {
    pub(crate) async fn connect(addr: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(addr).await?;
        stream.set_nodelay(true)?;
        Self::over(stream, addr).await
    }

    pub(crate) async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        addr: SocketAddr,
    ) -> Result<Self> {
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self {
            sender,
            headers: [(header::HOST, addr.to_string().try_into()?)].into_iter().collect(),
        })
    }

    pub(crate) fn authorized(mut self, authorization: Option<HeaderValue>) -> Self {
        self.headers.extend(authorization.map(|value| (header::AUTHORIZATION, value)));
        self
    }

    /// Begins a request that asks for JSON.
    pub(crate) fn request(method: Method, path: &str) -> request::Builder {
        Request::builder().method(method).uri(path).header(header::ACCEPT, "application/json")
    }

    /// The body of a successful `GET` that asks for JSON.
    pub(crate) async fn get(&mut self, path: &str) -> Result<Bytes> {
        self.send(Self::request(Method::GET, path), "", StatusCode::OK).await
    }

    /// Sends a request and returns the reply's body. Any status but `expected` is an error.
    pub(crate) async fn send(
        &mut self,
        request: request::Builder,
        body: impl Into<Bytes>,
        expected: StatusCode,
    ) -> Result<Bytes> {
        let request =
            self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let request = request.body(Full::new(body.into()))?;
        let uri = request.uri().clone();
        self.sender.ready().await?;
        let response = self.sender.send_request(request).await.with_context(|| uri.clone())?;
        let status = response.status();
        let body = response.into_body().collect().await?.to_bytes();
        ensure!(status == expected, "{uri} answered {status}: {}", String::from_utf8_lossy(&body));
        Ok(body)
    }
}

/// The last reply that passed a check. Comparing bytes lets every reply be checked without every
/// reply being parsed.
#[derive(Debug, Default)]
pub(crate) struct KnownGood(RefCell<Option<Bytes>>);

impl KnownGood {
    pub(crate) fn check(&self, body: Bytes, check: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        if self.0.borrow().as_ref() != Some(&body) {
            check(&body)?;
            self.0.replace(Some(body));
        }
        Ok(())
    }
}
