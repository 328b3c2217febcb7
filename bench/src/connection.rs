//! Thin clients, so that the driver is not what limits the server.

use std::{cell::RefCell, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, StatusCode, header, request};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tonic::transport::{Channel, Endpoint};

/// One gRPC connection.
pub(crate) async fn grpc(addr: SocketAddr) -> Result<Channel> {
    Ok(Endpoint::from_shared(format!("http://{addr}"))?.connect().await?)
}

/// One HTTP/1.1 connection.
#[derive(Debug)]
pub(crate) struct Http {
    sender: http1::SendRequest<Full<Bytes>>,
    host: HeaderValue,
}

impl Http {
    pub(crate) async fn connect(addr: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(addr).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self { sender, host: addr.to_string().try_into()? })
    }

    /// Begins a request that asks for JSON.
    pub(crate) fn request(method: Method, path: &str) -> request::Builder {
        Request::builder().method(method).uri(path).header(header::ACCEPT, "application/json")
    }

    /// Sends a request and returns the reply's body. Any status but `expected` is an error.
    pub(crate) async fn send(
        &mut self,
        request: request::Builder,
        body: impl Into<Bytes>,
        expected: StatusCode,
    ) -> Result<Bytes> {
        let request = request.header(header::HOST, &self.host).body(Full::new(body.into()))?;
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
