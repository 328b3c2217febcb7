//! Every fuzz target, in one program so that the crates are linked once. `docs/testing.md` says what each checks.
//!
//! A parser that is private to its crate is reached through that crate's feature `fuzzing`. One whose file stands alone
//! is compiled in here by its path instead.

#![no_main]

mod config;
mod credentials;
mod gateway;
mod properties;
mod registry;
mod sdk;

use std::{env, sync::LazyLock};

use tokio::runtime::{Builder, Runtime};

/// It runs only while a target waits on it, so that what a server does counts for the input that caused it.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());

static TARGET: LazyLock<String> =
    LazyLock::new(|| env::var("FUZZ_TARGET").expect("FUZZ_TARGET names a folder in `seeds`"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = &*String::from_utf8_lossy(bytes);
    match TARGET.as_str() {
        "cookies" => credentials::cookies(bytes),
        "descriptors" => sdk::descriptors(bytes),
        "dns" => registry::dns(bytes),
        "eureka" => muster_registry::fuzzing::eureka_body(text),
        "eureka_list" => sdk::eureka_list(bytes),
        "gitmodules" => muster_config::fuzzing::gitmodules(text),
        "hystrix" => muster_turbine::fuzzing::hystrix_stream(&chunks(bytes)),
        "jdbc_url" => config::jdbc_url(text),
        "journal" => registry::in_a_folder(|it| muster_registry::fuzzing::journal_file(it, bytes)),
        "key_store" => credentials::key_store(bytes),
        "paths" => muster_gateway::fuzzing::guarded_path(text),
        "policy" => config::rollout_policy(bytes),
        "prometheus" => {
            let pages = Vec::from_iter(bytes.split(|byte| *byte == b'\x0c'));
            muster_turbine::fuzzing::resilience4j_pages(&pages);
        }
        "properties" => properties::file(bytes),
        "records" => registry::in_a_folder(|it| muster_registry::fuzzing::record_file(it, bytes)),
        "regex" => gateway::regex(text),
        "routes" => muster_gateway::fuzzing::route_file(bytes),
        "spiffe" => credentials::certificate(bytes),
        "sql" => config::sql_query(text),
        "tokens" => credentials::token(text),
        "variables" => config::variables(text),
        "vault" => config::vault_secret(text),
        "xds" => registry::xds_requests(bytes),
        "xds_metadata" => registry::xds_metadata(text),
        other => panic!("there is no target {other}"),
    }
});

/// Each chunk's first byte also gives its length, so a plain stream is a seed and every mutation moves the cuts.
fn chunks(mut rest: &[u8]) -> Vec<&[u8]> {
    let mut chunks = Vec::new();
    while let Some(first) = rest.first() {
        let chunk;
        (chunk, rest) = rest.split_at(rest.len().min(1 + usize::from(first % 32).pow(2)));
        chunks.push(chunk);
    }
    chunks
}
