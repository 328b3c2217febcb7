//! The gateway against nginx and Spring Cloud Gateway, each stripping a prefix and passing on a reply of 1 KB.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use muster_harness::{
    Launch, Server, free_port,
    spring::{self, Jvm},
};
use tempfile::TempDir;

use crate::{
    api::{floor, http_load},
    jvm::Compilers,
    load::Load,
    plan::Plan,
    report::{FLOOR, MUSTER, Report, Target},
    servers::{Contender, Settings, set_up_jvm},
};

const NGINX: &str = "nginx";
const SPRING: &str = "Spring";
/// The usual number of routes.
const ROUTES: u64 = 10;
const REPLY_BYTES: usize = 1024;
/// What our gateway tells a backend.
const FORWARDING: &str = r#"
    proxy_set_header Forwarded 'proto=$scheme;host="$http_host";for="$remote_addr:$remote_port"';
    proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto $scheme;
    proxy_set_header X-Forwarded-Host $http_host; proxy_set_header X-Forwarded-Port $server_port;"#;
const LABEL: &str = "Proxy 1 KB";
const READY: &str = "/service-0/";

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let folder = TempDir::new()?;
    let folder = folder.path();
    let reply = format!("location / {{ return 200 {}; }}", "x".repeat(REPLY_BYTES));
    let backend = Contender::start("backend", nginx(folder, "access_log off;", &reply)?).await?;
    let routes = route_file(folder, &backend, ROUTES)?;

    let mut servers = vec![start_muster(&routes).await?];
    for settings in Settings::BOTH {
        servers.push(start_nginx(folder, &backend, settings).await?);
    }
    let bare = floor::launch()?.args(["--proxy-to", &backend.addr().to_string()]).ready_path(READY);
    servers.push(Contender::start(FLOOR, bare).await?);
    let mut jvms = Vec::new();
    for settings in Settings::BOTH.into_iter().filter(|_| plan.jvms()) {
        jvms.push(start_spring(&routes, settings).await?);
    }
    plan.warm_up(&jvms.iter().map(|jvm| vec![proxy(jvm, ROUTES)]).collect::<Vec<_>>()).await?;

    let report = reports.push_mut(Report::new("Gateway", &[MUSTER]));
    let (compilers, all) = (Compilers::watch(&jvms)?, || servers.iter().chain(&jvms));
    plan.compare(report, LABEL, all().map(|server| proxy(server, ROUTES)))
        .await
        .target(Target::ShareOf(NGINX, 1.5))
        .target(Target::ShareOf(SPRING, 1.0 / 3.0));
    report.memory("Memory", all()).target(Target::ShareOf(SPRING, 0.1));
    compilers.report(report)?;

    let report = reports.push_mut(Report::new("Gateway with a large table", &["1,000 routes"]));
    let crowded = start_muster(&route_file(folder, &backend, 1000)?).await?.named("1,000 routes");
    let loads = [proxy(&crowded, 1000), proxy(&servers[0], ROUTES).named("10 routes")];
    plan.compare(report, LABEL, loads).await.target(Target::FLAT);
    report.memory("Memory", [&crowded]);
    Ok(())
}

async fn start_muster(routes: &Path) -> Result<Contender> {
    Contender::muster(
        Launch::muster("muster-gateway")?.arg("--routes").arg(routes).ready_path(READY),
    )
    .await
}

async fn start_spring(routes: &Path, settings: Settings) -> Result<Contender> {
    let metrics = "--spring.cloud.gateway.server.webflux.metrics.enabled=false";
    let launch = spring::gateway(Jvm::Default, routes)?
        .arg("--eureka.client.enabled=false")
        .args((settings == Settings::Tuned).then_some(metrics));
    Contender::start(settings.name(SPRING), set_up_jvm(launch, settings)).await
}

/// By default nginx logs each request, and opens a connection to the backend for each.
async fn start_nginx(folder: &Path, backend: &Server, settings: Settings) -> Result<Contender> {
    let (log, pool, reuse) = match settings {
        Settings::Defaults => ("access.log", "", ""),
        Settings::Tuned => (
            "off",
            "keepalive 64; keepalive_requests 10000000;",
            "proxy_http_version 1.1; proxy_set_header Connection '';",
        ),
    };
    let http =
        format!("access_log {log}; upstream backend {{ server {}; {pool} }}", backend.addr());
    let locations: String = (0..ROUTES)
        .map(|number| format!("location /service-{number}/ {{ proxy_pass http://backend/; }}"))
        .collect();
    let launch = nginx(folder, &http, &format!("{reuse} {FORWARDING} {locations}"))?;
    Contender::start(settings.name(NGINX), launch).await
}

fn route_file(folder: &Path, backend: &Server, routes: u64) -> Result<PathBuf> {
    let route = |number| {
        format!(
            "\n- {{id: r{number}, uri: '{}', predicates: [Path=/service-{number}/**], filters: [StripPrefix=1]}}",
            backend.url()
        )
    };
    let file = folder.join(format!("routes-{routes}.yml"));
    fs::write(
        &file,
        format!(
            "spring.cloud.gateway.server.webflux.routes:{}",
            (0..routes).map(route).collect::<String>()
        ),
    )?;
    Ok(file)
}

/// One process, with these lines in its `http` and `server` blocks.
fn nginx(folder: &Path, http: &str, server: &str) -> Result<Launch> {
    let port = free_port()?;
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"));
    let settings = format!(
        "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 4096; }}
         http {{ keepalive_requests 10000000; {} {http} server {{ listen 127.0.0.1:{port}; {server} }} }}",
        temporary.concat()
    );
    let file = folder.join(format!("nginx-{port}.conf"));
    fs::write(&file, settings)?;
    let launch = Launch::program("nginx", "/usr/sbin/nginx")
        .args(["-e", "stderr", "-p", "{dir}", "-c"])
        .arg(file);
    Ok(launch.port(port).ready_path(READY))
}

/// Uses each route in turn.
fn proxy(server: &Contender, routes: u64) -> Load<'_> {
    http_load(server, async move |http, number| {
        let reply = http.get(&format!("/service-{}/item", number % routes)).await?;
        ensure!(reply.len() == REPLY_BYTES, "the reply had {} bytes", reply.len());
        Ok(())
    })
}
