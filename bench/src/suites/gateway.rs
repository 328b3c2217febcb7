//! The gateway against nginx and Spring Cloud Gateway, each stripping a prefix and passing on a reply of 1 KB.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use http::{Method, StatusCode};
use muster_harness::{
    Launch, Server, free_port,
    spring::{self, Jvm},
};
use tempfile::TempDir;

use crate::{
    connection::Http,
    load::{CONNECTIONS, Load},
    plan::Plan,
    report::{Report, Target},
    servers::{self, memory},
};

const REPLY_BYTES: usize = 1024;
/// What our gateway tells a backend.
const FORWARDING: &str = r#"
    proxy_set_header Forwarded 'proto=$scheme;host="$http_host";for="$remote_addr:$remote_port"';
    proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto $scheme;
    proxy_set_header X-Forwarded-Host $http_host; proxy_set_header X-Forwarded-Port $server_port;"#;
const READY: &str = "/service-0/";

pub(super) async fn run(plan: Plan) -> Result<()> {
    let folder = TempDir::new()?;
    let folder = folder.path();
    let reply = format!("location / {{ return 200 {}; }}", "x".repeat(REPLY_BYTES));
    let backend = nginx(folder, "", &reply).await?;
    let (few, many) = (route_file(folder, &backend, 10)?, route_file(folder, &backend, 1000)?);

    let start = async |routes: &Path| {
        servers::muster(
            Launch::muster("muster-gateway")?.arg("--routes").arg(routes).ready_path(READY),
        )
        .await
    };
    let (muster, crowded) = (start(&few).await?, start(&many).await?);
    let upstream = format!(
        "upstream backend {{ server {}; keepalive 64; keepalive_requests 10000000; }}",
        backend.addr()
    );
    let locations = (0..10)
        .map(|number| format!("location /service-{number}/ {{ proxy_pass http://backend/; }}"));
    let locations = format!(
        "proxy_http_version 1.1; proxy_set_header Connection ''; {FORWARDING} {}",
        locations.collect::<String>()
    );
    let nginx = nginx(folder, &upstream, &locations).await?;
    let spring =
        servers::spring(spring::gateway(Jvm::Default, &few)?.arg("--eureka.client.enabled=false"))
            .await?;

    let [ours, by_nginx, by_spring] = [&muster, &nginx, &spring].map(|server| proxy(server, 10));
    plan.warm_up(100, &[&by_spring]).await?;
    let label = format!("Proxy 1 KB, {CONNECTIONS} connections");

    let mut report = Report::new("Gateway: beside nginx", &["Muster", "nginx"]);
    report.load(&label, &plan.compare([&ours, &by_nginx]).await?).target(Target::Ratio(1.0 / 1.5));
    report.figure("Memory, MiB", memory([&muster, &nginx])?);
    print!("{report}");

    let mut report = Report::new("Gateway: beside Spring Cloud Gateway", &["Muster", "Spring"]);
    report.load(&label, &plan.compare([&ours, &by_spring]).await?).target(Target::Ratio(3.0));
    report.figure("Memory, MiB", memory([&muster, &spring])?).target(Target::Ratio(10.0));
    print!("{report}");

    let mut report = Report::new("Gateway: a large table", &["1,000 routes", "10 routes"]);
    report
        .load(&label, &plan.compare([&proxy(&crowded, 1000), &ours]).await?)
        .target(Target::Ratio(0.8));
    report.figure("Memory, MiB", memory([&crowded, &muster])?);
    print!("{report}");
    Ok(())
}

fn route_file(folder: &Path, backend: &Server, routes: usize) -> Result<PathBuf> {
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

/// One process, with no log of requests.
async fn nginx(folder: &Path, upstream: &str, server: &str) -> Result<Server> {
    let port = free_port()?;
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"));
    let settings = format!(
        "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 4096; }}
         http {{ access_log off; keepalive_requests 10000000; {} {upstream} server {{ listen 127.0.0.1:{port}; {server} }} }}",
        temporary.concat()
    );
    let file = folder.join(format!("nginx-{port}.conf"));
    fs::write(&file, settings)?;
    let launch = Launch::program("nginx", "/usr/sbin/nginx")
        .args(["-e", "stderr", "-p", "{dir}", "-c"])
        .arg(file);
    let mut server = launch.port(port).ready_path(READY).start().await?;
    server.keep_quiet();
    Ok(server)
}

/// Uses each route in turn.
fn proxy(server: &Server, routes: u64) -> Load<'_> {
    let connect = async || Http::connect(server.addr()).await;
    Load::new(server, CONNECTIONS, connect, async move |http: &mut Http, number| {
        let request = Http::request(Method::GET, &format!("/service-{}/item", number % routes));
        let reply = http.send(request, "", StatusCode::OK).await?;
        ensure!(reply.len() == REPLY_BYTES, "the reply had {} bytes", reply.len());
        Ok(())
    })
}
