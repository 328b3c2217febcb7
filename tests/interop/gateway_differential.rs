//! One route file and the same requests for Spring Cloud Gateway and for ours.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use muster_harness::{
    Launch, free_port,
    mirror::{Backend, cases, exchange},
    spring::{self, Jvm},
    stores::Redis,
};

/// What both are meant to agree on. The rest is framing, tracing, and figures that depend on the time.
const COMPARED: &[&str] = &[
    "status ",
    "sent ",
    "body ",
    "try ",
    "{\"n",
    "{\"id",
    "[",
    "> cause-",
    "> host",
    "> cookie",
    "> authorization",
    "> origin",
    "> proxy-",
    "> x-",
    "< x-",
    "< content-encoding",
    "< content-security-policy",
    "< errormessage: Request Header",
    "< permissions-policy",
    "< referrer-policy",
    "< strict-transport-security",
    "< location",
    "< set-cookie",
    "< access-control-",
];
const VARYING: [&str; 2] = ["> x-b3-", "< x-ratelimit-remaining"];

/// Sorted by name, since only the order among one header's lines means anything.
fn essence(mut lines: Vec<String>) -> Vec<String> {
    let among = |line: &str, starts: &[&str]| starts.iter().any(|start| line.starts_with(start));
    lines.retain(|line| among(line, COMPARED) && !among(line, &VARYING));
    lines.sort_by_key(|line| line.split(':').next().map(str::to_owned));
    lines
}

#[tokio::test]
async fn each_predicate_and_filter_acts_as_in_spring_cloud_gateway() -> Result<()> {
    compare("routes", "/many").await
}

#[tokio::test]
async fn a_base_path_and_a_proxy_in_front_act_as_in_spring_cloud_gateway() -> Result<()> {
    compare("base_path", "/shop/many").await
}

#[tokio::test]
async fn the_keys_for_every_route_act_as_in_spring_cloud_gateway() -> Result<()> {
    compare("keys", "/many").await
}

/// Starts both gateways on `NAME.yml`, and sends them the requests in `NAME.txt`.
async fn compare(name: &str, ready_path: &str) -> Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../gateway/tests/gateway");
    let routes = folder.join(format!("{name}.yml")).canonicalize()?;
    let (backend, redis) = (Backend::mirror().await?, Redis::start(&[]).await?);
    let dead = format!("http://127.0.0.1:{}", free_port()?);
    let start = |launch: Launch| {
        launch.env("BACKEND", backend.url()).env("DEAD", &dead).ready_path(ready_path).start()
    };
    let real = spring::gateway(Jvm::QuickStart, &routes)?.args([
        "--eureka.client.enabled=false",
        &format!("--spring.data.redis.port={}", redis.addr.port()),
    ]);
    let ours = Launch::muster("muster-gateway")?
        .arg("--spring-config")
        .arg(&routes)
        .env("EUREKA_CLIENT_ENABLED", "false");
    let (real, ours) = tokio::try_join!(start(real), start(ours))?;

    let mut faults = Vec::new();
    for (case, _) in cases(&fs::read_to_string(folder.join(format!("{name}.txt")))?) {
        let request = case.trim_start_matches("~ ");
        // The backend counts tries by this header, and each gateway needs a count of its own.
        let expected = essence(
            exchange(real.addr(), &request.replace("reply-try: ", "reply-try: real-")).await?,
        );
        let seen = essence(exchange(ours.addr(), request).await?);
        if (expected == seen) != (request == case) {
            faults.push(format!("{case}\n  Spring {expected:?}\n  Muster {seen:?}"));
        }
    }
    ensure!(faults.is_empty(), "only the cases marked `~` should differ:\n{}", faults.join("\n"));
    Ok(())
}
