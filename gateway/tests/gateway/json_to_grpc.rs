//! `JsonToGrpc`, in front of a real gRPC server.

use std::fs;

use anyhow::Result;
use axum::Router;
use muster_harness::{echo::Echoer, mirror::Backend};
use prost::Message;
use tempfile::TempDir;

use crate::support::{Gateway, everything};

/// A folder with the echo service's descriptors, and their location.
fn descriptors() -> Result<(TempDir, String)> {
    let folder = TempDir::new()?;
    let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/harness/proto");
    let file = folder.path().join("echo.pb");
    fs::write(&file, protox::compile(["echo.proto"], [sources])?.encode_to_vec())?;
    Ok((folder, format!("file:{}", file.display())))
}

#[tokio::test]
async fn json_becomes_a_call_and_its_reply_becomes_json() -> Result<()> {
    let backend =
        Backend::serving(Router::new().fallback_service(Echoer::new("one").server())).await?;
    let (_folder, file) = descriptors()?;
    let filters = format!("'JsonToGrpc={file}, Echo, Say', PrefixPath=/other");
    let routes = everything(&filters) + "\nspring.codec.max-in-memory-size: 100B";
    let gateway = Gateway::start(&backend.url(), &routes).await?;
    let script = format!(
        r#"POST /a?b | body {{"text": "hi"}} => {{"text":"hi","servedBy":"one"}}
        GET /a => {{"servedBy":"one"}}
        GET /a => < content-type: application/json
        POST /a | body {{"failWith": 5}} => status 500
        POST /a | body {{"txet": "hi"}} => status 400
        POST /a | body {{"text": "hi"}} more => status 400
        POST /a | body {{"text": "{}"}} => status 413"#,
        "x".repeat(100)
    );
    gateway.check(&script).await?;

    let older = everything(&format!("'JsonToGrpc={file}, echo.proto, muster.test.v1.Echo, Say'"));
    let gateway = Gateway::start(&backend.url(), &older).await?;
    gateway.check(r#"GET / => {"served_by":"one"}"#).await?;
    Gateway::start("${dead}", &older)
        .await?
        .check("GET / => < content-type: application/json")
        .await
}

#[tokio::test]
async fn a_method_that_cannot_be_called_stops_the_start() -> Result<()> {
    let (_folder, file) = descriptors()?;
    for (arguments, expected) in [
        (format!("{file}, Ecco, Say"), "no service `Ecco`"),
        (format!("{file}, Echo, Sing"), "no method `Sing`"),
        (format!("{file}, Echo, Chat"), "streams"),
        ("missing.pb, Echo, Say".to_owned(), "cannot read"),
        ("routes.yml, Echo, Say".to_owned(), "--descriptor_set_out"),
    ] {
        let routes = everything(&format!("'JsonToGrpc={arguments}'"));
        let error = Gateway::start("${dead}", &routes).await.err().expect("it started");
        assert!(format!("{error:#}").contains(expected), "{error:#}");
    }
    Ok(())
}
