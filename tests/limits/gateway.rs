//! The gateway.

use std::{
    fs,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use anyhow::{Result, ensure};
use axum::{Router, body::Bytes, extract::DefaultBodyLimit, http::StatusCode, routing};
use muster_harness::{Launch, Server, text_of};
use tempfile::NamedTempFile;

use crate::{
    KIB, MIB,
    requests::{post, serve},
    trial::{Capped, Sides},
};

/// Each piece of an upload counts for a little more than its bytes, and the network chooses the pieces.
const KEPT: Sides = Sides { within: MIB - 64 * KIB, past: MIB + 1 };

limits! {
    request_size: gateway(), 5_000_000, "413" => async |gateway, bytes| {
        upload(gateway, "/sized", bytes).await
    };
    upload_kept_for_a_retry: gateway(), KEPT, "try again" => async |gateway, bytes| {
        upload(gateway, "/retried", bytes).await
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

/// Answers with an upload's length. At `/retried` it does so only when the upload comes a second time.
fn backend() -> Router {
    static LAST_LENGTH: AtomicUsize = AtomicUsize::new(0);
    let measure = async |body: Bytes| body.len().to_string();
    let reluctantly = async |body: Bytes| {
        let is_again = LAST_LENGTH.swap(body.len(), Relaxed) == body.len();
        is_again.then(|| body.len().to_string()).ok_or((StatusCode::BAD_GATEWAY, "try again"))
    };
    Router::new()
        .route("/sized", routing::post(measure))
        .route("/retried", routing::post(reluctantly))
        .layer(DefaultBodyLimit::disable())
}

async fn upload(gateway: &Server, path: &str, bytes: usize) -> Result<()> {
    let arrived = text_of(post(gateway, path, "text/plain")?.body(vec![0; bytes])).await?;
    ensure!(arrived == bytes.to_string(), "{arrived} bytes arrived");
    Ok(())
}
