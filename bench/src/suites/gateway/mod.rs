//! The gateway against nginx and Spring Cloud Gateway, each stripping a prefix and passing on a reply of 1 KB, and
//! against nginx and HAProxy on other [`traffic`].

mod backends;
mod generators;
mod proxies;
mod traffic;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use http::HeaderValue;
use muster_harness::{
    Launch, Server, SigningKey, free_port,
    spring::{self, Jvm},
};
use serde_json::json;
use tempfile::TempDir;

use self::backends::Backends;
use crate::{
    api::floor,
    connection::Http,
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
/// It needs no token.
const OPEN: &str = "/public/ready";

pub(super) async fn run(plan: Plan, reports: &mut Vec<Report>) -> Result<()> {
    let folder = TempDir::new()?;
    let folder = folder.path();
    let backends = Backends::start(folder).await?;
    traffic::run(plan, reports, folder, &backends).await?;
    let backend = backends.files;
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

    drop((jvms, crowded));
    with_a_token(plan, reports, &routes, &servers[0]).await
}

/// Every request has the same JWT. `unchecked` has no access rules, and passes the token on unread.
async fn with_a_token(
    plan: Plan,
    reports: &mut Vec<Report>,
    routes: &Path,
    unchecked: &Contender,
) -> Result<()> {
    const UNCHECKED: &str = "No check";
    const NO_TOKEN: &str = "No token";
    let (key, key_file) = (SigningKey::new("bench")?, routes.with_file_name("key.pem"));
    fs::write(&key_file, key.pem()?)?;
    let claims = json!({ "sub": "ann", "aud": "shop", "scope": "read write", "exp": u32::MAX });
    let token = HeaderValue::try_from(format!("Bearer {}", key.sign(&claims)))?;
    let file = routes.with_file_name("guarded.yml");
    let guard = format!(
        "
spring.security.oauth2.resourceserver.jwt: {{public-key-location: 'file:{}', audiences: shop}}
muster.gateway:
  access: [{{path: {OPEN}, allow: anyone}}, {{path: /**, allow: authenticated}}]",
        key_file.display()
    );
    let open =
        format!("\n- {{uri: 'no://op', predicates: [Path={OPEN}], filters: [SetStatus=200]}}");
    fs::write(&file, fs::read_to_string(routes)? + &open + &guard)?;

    let launch = Launch::muster("muster-gateway")?.arg("--routes").arg(&file).ready_path(OPEN);
    let (ours, mut jvms) = (Contender::muster(launch).await?, Vec::new());
    for settings in Settings::BOTH.into_iter().filter(|_| plan.jvms()) {
        let location = format!("--spring.config.additional-location=file:{}", file.display());
        let launch = spring::java_in("security", "gateway", Jvm::Default)?.arg(location);
        let launch = set_up_jvm(launch, settings).ready_path(OPEN);
        jvms.push(Contender::start(settings.name(SPRING), launch).await?);
    }
    let load = |server| proxy_with(server, ROUTES, Some(token.clone()));
    plan.warm_up(&jvms.iter().map(|jvm| vec![load(jvm)]).collect::<Vec<_>>()).await?;

    let report = reports.push_mut(Report::new("Gateway with a JWT", &[MUSTER]));
    let compilers = Compilers::watch(&jvms)?;
    let loads =
        [load(&ours), load(unchecked).named(UNCHECKED), proxy(unchecked, ROUTES).named(NO_TOKEN)];
    plan.compare(report, LABEL, loads.into_iter().chain(jvms.iter().map(load)))
        .await
        .target(Target::ShareOf(NO_TOKEN, 1.15))
        .target(Target::ShareOf(SPRING, 0.2));
    compilers.report(report)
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
    let launch =
        nginx(folder, free_port()?, "", &http, &format!("{reuse} {FORWARDING} {locations}"))?;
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

/// One process, with these options for `listen`, and these lines in its `http` and `server` blocks.
fn nginx(folder: &Path, port: u16, listen: &str, http: &str, server: &str) -> Result<Launch> {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"));
    let settings = format!(
        "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 8192; }}
         http {{ keepalive_requests 10000000; {} {http} server {{ listen 127.0.0.1:{port} backlog=4096 {listen}; {server} }} }}",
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
    proxy_with(server, routes, None)
}

fn proxy_with(server: &Contender, routes: u64, authorization: Option<HeaderValue>) -> Load<'_> {
    let connect =
        async move || Ok(Http::connect(server.addr()).await?.authorized(authorization.clone()));
    Load::new(server, connect, async move |http: &mut Http, number| {
        let reply = http.get(&format!("/service-{}/item", number % routes)).await?;
        ensure!(reply.len() == REPLY_BYTES, "the reply had {} bytes", reply.len());
        Ok(())
    })
}
