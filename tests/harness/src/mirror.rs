//! A backend that reports what reached it, and a client that sends a request exactly as it is written.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header::HOST},
    response::Response,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

/// An HTTP server on loopback, which stops when dropped.
#[derive(Debug)]
pub struct Backend {
    address: SocketAddr,
    _serving: AbortOnDropHandle<std::io::Result<()>>,
}

impl Backend {
    /// Serves `routes`.
    pub async fn serving(routes: Router) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let serving = tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { address, _serving: AbortOnDropHandle::new(serving) })
    }

    /// Answers with the lines `sent METHOD TARGET`, `> name: value`, and `body TEXT` if there is one.
    ///
    /// | Request header | Effect |
    /// |---|---|
    /// | `reply-status` | That status |
    /// | `reply-header` | A header, as `name=value` |
    /// | `reply-body` | That text, in place of the lines |
    /// | `reply-after` | A wait, in milliseconds |
    /// | `reply-try` | Adds `try N`, which counts requests with this value. With `reply-status`, the third succeeds |
    pub async fn mirror() -> Result<Self> {
        let answer =
            async |tries, request| reflect(tries, request).await.map_err(|error| error.to_string());
        Self::serving(Router::new().fallback(answer).with_state(Tries::default())).await
    }

    /// Its URL, with no slash at the end.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

type Tries = Arc<Mutex<HashMap<String, u32>>>;

async fn reflect(State(tries): State<Tries>, request: Request) -> Result<Response> {
    let (head, body) = request.into_parts();
    let mut lines = vec![format!("sent {} {}", head.method, head.uri)];
    lines.extend(header_lines('>', &head.headers));
    let body = to_bytes(body, usize::MAX).await?;
    lines.extend((!body.is_empty()).then(|| format!("body {}", String::from_utf8_lossy(&body))));

    let asked = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
    let mut status = asked("reply-status").map_or(Ok(StatusCode::OK), str::parse)?;
    if let Some(key) = asked("reply-try") {
        let count =
            *tries.lock().entry(key.to_owned()).and_modify(|count| *count += 1).or_insert(1);
        lines.push(format!("try {count}"));
        if count == 3 {
            status = StatusCode::OK;
        }
    }
    if let Some(millis) = asked("reply-after") {
        tokio::time::sleep(Duration::from_millis(millis.parse()?)).await;
    }
    let mut response = Response::builder().status(status);
    for header in head.headers.get_all("reply-header") {
        let (name, value) = header.to_str()?.split_once('=').context("no `=`")?;
        response = response.header(name, value);
    }
    Ok(response.body(asked("reply-body").map_or_else(|| lines.join("\n"), str::to_owned).into())?)
}

fn header_lines(mark: char, headers: &HeaderMap) -> impl Iterator<Item = String> {
    headers.iter().map(move |(name, value)| {
        format!("{mark} {name}: {}", String::from_utf8_lossy(value.as_bytes()))
    })
}

/// Sends `METHOD TARGET | name: value | body TEXT` on a new connection. The default host is `gateway.test`.
///
/// Returns `status N`, a line `< name: value` for each header of the response, and the lines of its body.
pub async fn exchange(server: SocketAddr, written: &str) -> Result<Vec<String>> {
    let mut parts = written.split(" | ").map(str::trim);
    let (method, target) =
        parts.next().and_then(|line| line.split_once(' ')).context("no target")?;
    let (mut request, mut body) = (Request::builder().method(method).uri(target), Body::empty());
    for part in parts {
        match (part.strip_prefix("body "), part.split_once(": ")) {
            (Some(text), _) => body = text.to_owned().into(),
            (None, header) => {
                request =
                    header.into_iter().fold(request, |it, (name, value)| it.header(name, value))
            }
        }
    }
    let mut request = request.body(body)?;
    request.headers_mut().entry(HOST).or_insert("gateway.test".parse()?);

    let io = TokioIo::new(TcpStream::connect(server).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(io).await?;
    let _driving = AbortOnDropHandle::new(tokio::spawn(connection));
    let (head, body) = sender.send_request(request).await?.into_parts();
    let mut lines = vec![format!("status {}", head.status.as_u16())];
    lines.extend(header_lines('<', &head.headers));
    lines.extend(
        String::from_utf8_lossy(&to_bytes(Body::new(body), usize::MAX).await?)
            .lines()
            .map(str::to_owned),
    );
    Ok(lines)
}

/// The lines of a script, `REQUEST => EXPECTED`, as those two parts. Blank lines and `#` comments are left out.
pub fn cases(script: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines =
        script.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| line.split_once(" => ").unwrap_or((line, "")))
}

/// Runs a script's [`exchange`]s. Each expects lines, with ` | ` between them; after `!`, no line may begin so.
pub async fn check(server: SocketAddr, script: &str) -> Result<()> {
    let mut faults = Vec::new();
    for (request, expected) in cases(script) {
        let lines =
            exchange(server, request.trim_start_matches("~ ")).await.context(request.to_owned())?;
        let holds = |wanted: &&str| match wanted.strip_prefix('!') {
            Some(start) => !lines.iter().any(|line| line.starts_with(start)),
            None => lines.iter().any(|line| line == wanted),
        };
        let missed: Vec<_> = expected.split(" | ").filter(|wanted| !holds(wanted)).collect();
        faults.extend(
            (!missed.is_empty())
                .then(|| format!("{request}\n  expected {missed:?}\n  in {lines:?}")),
        );
    }
    anyhow::ensure!(faults.is_empty(), faults.join("\n"));
    Ok(())
}
