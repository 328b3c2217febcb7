//! The gateway.

use std::{cell::Cell, fs, panic::resume_unwind};

use anyhow::{Result, ensure};
use axum::{Router, body::Bytes, extract::DefaultBodyLimit, http::StatusCode, routing};
use muster_harness::{Launch, Server, text_of};
use reqwest::RequestBuilder;
use tempfile::NamedTempFile;

use crate::{
    KIB, MIB,
    caps::Capped,
    requests::{http2, post, serve},
    trial::Sides,
};

/// Each piece of an upload counts for a little more than its bytes, and the network chooses the pieces.
const KEPT: Sides = Sides { within: MIB - 64 * KIB, past: MIB + 1 };
const KEPT_FOR_A_FAILOVER: Sides = Sides { within: 240 * KIB, past: 256 * KIB + 1 };

limits! {
    request_size: gateway(), 5_000_000, "413" => async |gateway, bytes| {
        upload(gateway, "/sized", bytes).await
    };
    upload_kept_for_a_retry: gateway(), KEPT, "try again" => async |gateway, bytes| {
        upload(gateway, "/retried", bytes).await
    };
    upload_kept_for_a_failover: gateway(), KEPT_FOR_A_FAILOVER, "502" => async |gateway, bytes| {
        // The first request leaves a connection in its core's pool, which then closes under the second.
        let client = http2()?;
        arrives(client.post(gateway.url() + "/sized"), 1).await?;
        arrives(client.get(gateway.url() + "/cut"), bytes).await
    };
    forwards: gateway(), 8, "508" => async |gateway, steps| {
        gateway.get_text(&format!("/{steps}")).await.map(drop)
    };
}

async fn gateway() -> Result<Capped<NamedTempFile>> {
    let backend = format!("http://127.0.0.1:{}", serve(backend()).await?);
    let mut routes = format!(
        "spring.cloud.gateway.routes:
- {{uri: '{backend}', predicates: [Path=/sized], filters: [RequestSize]}}
- {{uri: '{backend}', predicates: [Path=/retried], filters: [{{name: Retry, args: {{methods: POST}}}}]}}
- {{uri: '{backend}', predicates: [Path=/cut]}}
- {{uri: 'no://op', predicates: [Path=/0]}}\n"
    );
    for step in 1..10 {
        routes += &format!("- {{uri: 'forward:/{}', predicates: [Path=/{step}]}}\n", step - 1);
    }
    let file = NamedTempFile::with_suffix(".yml")?;
    fs::write(&file, routes)?;
    let launch = Launch::muster("muster-gateway")?.arg("--routes").arg(file.path());
    Capped::start(launch.ready_path("/0"), file).await
}

/// Answers with an upload's length. At `/retried` and `/cut` it does so only when the upload comes a second time.
fn backend() -> Router {
    thread_local!(static LAST_LENGTH: Cell<usize> = const { Cell::new(0) });
    fn again(body: &Bytes) -> Option<String> {
        (LAST_LENGTH.replace(body.len()) == body.len()).then(|| body.len().to_string())
    }
    let measure = async |body: Bytes| body.len().to_string();
    let reluctantly =
        async |body: Bytes| again(&body).ok_or((StatusCode::BAD_GATEWAY, "try again"));
    // Unwinding ends the connection's task.
    let after_a_cut =
        async |body: Bytes| again(&body).unwrap_or_else(|| resume_unwind(Box::new(())));
    Router::new()
        .route("/sized", routing::post(measure))
        .route("/retried", routing::post(reluctantly))
        .route("/cut", routing::get(after_a_cut))
        .layer(DefaultBodyLimit::disable())
}

async fn upload(gateway: &Server, path: &str, bytes: usize) -> Result<()> {
    arrives(post(gateway, path, "text/plain")?, bytes).await
}

async fn arrives(request: RequestBuilder, bytes: usize) -> Result<()> {
    let arrived = text_of(request.body(vec![0; bytes])).await?;
    ensure!(arrived == bytes.to_string(), "{arrived} bytes arrived");
    Ok(())
}
