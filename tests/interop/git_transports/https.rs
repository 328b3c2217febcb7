//! `git http-backend` behind TLS with a private CA, and a proxy in front of that.

use std::{net::SocketAddr, path::Path, process::Stdio};

use anyhow::{Context, Result};
use axum::{
    body::{Body, to_bytes},
    http::{Request, Response, StatusCode, header},
    response::IntoResponse,
};
use muster_harness::{Ca, GitRepo, Proxy};
use muster_sdk::net::{Credentials, Listener, ServerTls};
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    process::Command,
};

use super::{assert_follows, assert_refuses, repository};

/// Serves `repo` to `ci:hunter2`, and to the token `hunter2` given as a user name.
async fn serve(repo: &GitRepo, ca: &Ca) -> Result<SocketAddr> {
    let identity = ca.server()?;
    let tls = ServerTls::new(&identity.cert_path, &identity.key_path, None)?;
    let socket = TcpListener::bind("127.0.0.1:0").await?;
    let (address, root) = (socket.local_addr()?, repo.path().to_owned());
    let accepted = [Credentials::basic("ci", "hunter2"), Credentials::basic("hunter2", "")];
    let handle = move |request: Request<_>, _| {
        let shown = request.headers().get(header::AUTHORIZATION);
        let (known, root) =
            (accepted.iter().any(|login| Some(login.header()) == shown), root.clone());
        async move {
            if !known {
                return (
                    StatusCode::UNAUTHORIZED,
                    [(header::WWW_AUTHENTICATE, "Basic realm=\"git\"")],
                )
                    .into_response();
            }
            run_backend(&root, request.map(Body::new)).await.expect("git http-backend runs")
        }
    };
    tokio::spawn(Listener::tcp(socket, Some(tls)).serve(handle, std::future::pending()));
    Ok(address)
}

/// Runs git's CGI program for one request.
async fn run_backend(root: &Path, request: Request<Body>) -> Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let mut git = Command::new("git")
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", root)
        .env("GIT_HTTP_EXPORT_ALL", "1")
        .env("REQUEST_METHOD", head.method.as_str())
        .env("PATH_INFO", head.uri.path())
        .env("QUERY_STRING", head.uri.query().unwrap_or_default())
        .env("CONTENT_TYPE", "application/x-git-upload-pack-request")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    git.stdin.take().context("no stdin")?.write_all(&to_bytes(body, 1 << 20).await?).await?;
    let mut output = git.wait_with_output().await?.stdout;
    let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").context("no CGI head")?;
    let body = output.split_off(end + 4);
    let mut response = Response::builder();
    for (name, value) in str::from_utf8(&output)?.lines().filter_map(|line| line.split_once(": ")) {
        response = if name == "Status" {
            response.status(&value[..3])
        } else {
            response.header(name, value)
        };
    }
    Ok(response.body(body.into())?)
}

/// A proxy that wants `me:hunter2`, and tunnels every `CONNECT` to `target`.
async fn proxy(target: SocketAddr) -> Result<SocketAddr> {
    async fn tunnel(client: TcpStream, target: SocketAddr) -> Result<()> {
        let login = Credentials::basic("me", "hunter2");
        let mut client = BufReader::new(client);
        loop {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                anyhow::ensure!(client.read_line(&mut head).await? > 0, "closed");
            }
            if head.starts_with("CONNECT ") && head.contains(login.header().to_str()?) {
                break;
            }
            let challenge = "HTTP/1.1 407 Login\r\nProxy-Authenticate: Basic realm=\"x\"\r\nContent-Length: 0\r\n\r\n";
            client.write_all(challenge.as_bytes()).await?;
        }
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await?;
        Ok(())
    }
    let socket = TcpListener::bind("127.0.0.1:0").await?;
    let address = socket.local_addr()?;
    tokio::spawn(async move {
        while let Ok((client, _)) = socket.accept().await {
            tokio::spawn(tunnel(client, target));
        }
    });
    Ok(address)
}

#[tokio::test]
async fn https_takes_a_password_or_token_and_checks_the_certificate() -> Result<()> {
    let (repo, ca, home) = (repository()?, Ca::new()?, TempDir::new()?);
    let (address, home, ca_file) = (serve(&repo, &ca).await?, home.path(), ca.cert_path());
    let uri = |login| format!("https://{login}{address}/.git");
    for git in [
        json!({ "uri": uri(""), "username": "ci", "password": "hunter2", "ca_file": ca_file }),
        json!({ "uri": uri("ci:hunter2@"), "ca_file": ca_file }),
        json!({ "uri": uri("hunter2@"), "ca_file": ca_file }),
        json!({ "uri": uri("ci:hunter2@"), "skip_tls_verification": true }),
    ] {
        assert_follows(home, &repo, git).await?;
    }
    let other = Ca::new()?;
    for (git, cause) in [
        (json!({ "uri": uri("ci:hunter2@") }), "certificate"),
        (json!({ "uri": uri("ci:hunter2@"), "ca_file": other.cert_path() }), "certificate"),
        (json!({ "uri": uri("ci:hunter22@"), "ca_file": ca_file }), "authentication failed"),
        (json!({ "uri": uri(""), "ca_file": ca_file }), "authentication failed"),
    ] {
        assert_refuses(home, git, cause).await?;
    }
    Ok(())
}

#[tokio::test]
async fn https_goes_through_a_proxy() -> Result<()> {
    let (repo, ca, home) = (repository()?, Ca::new()?, TempDir::new()?);
    let address = serve(&repo, &ca).await?;
    let proxy = proxy(address).await?;
    // The URI names a port that is cut, so only the proxy leads to the repository.
    let blocked = Proxy::to(address).await?;
    blocked.cut();
    let git = |password| {
        let (uri, proxy) = (
            format!("https://ci:hunter2@{}/.git", blocked.addr()),
            format!("http://me:{password}@{proxy}"),
        );
        json!({ "uri": uri, "ca_file": ca.cert_path(), "proxy": proxy })
    };
    assert_follows(home.path(), &repo, git("hunter2")).await?;
    assert_refuses(home.path(), git("hunter22"), "proxy").await
}
