//! The gateway, nginx and HAProxy, set up to do the same job: two threads or workers, pooled connections to the backends,
//! no buffering, no access log, and the same forwarding headers.

use std::{fs, net::SocketAddr, path::Path, time::Duration};

use anyhow::Result;
use muster_harness::{Ca, Identity, Launch, Server, eventually, free_port};

use super::{FORWARDING, NGINX, READY, backends::Backends, nginx};
use crate::servers::{self, MUSTER, thread_time};

const WORKERS: usize = 2;
const GRPC_SERVICE: &str = "/muster.test.v1.Echo/";

pub(super) struct Proxy {
    pub(super) name: &'static str,
    processes: Vec<Server>,
}

impl Proxy {
    pub(super) fn addr(&self) -> SocketAddr {
        self.processes[0].addr()
    }

    pub(super) fn url(&self) -> String {
        self.processes[0].url()
    }

    pub(super) fn cpu_time(&self) -> Result<Duration> {
        self.processes.iter().map(|process| thread_time(process, "")).sum()
    }

    /// In bytes. What nginx's workers share counts twice, so only a change in it means much.
    pub(super) fn memory(&self) -> Result<u64> {
        self.processes.iter().map(|process| process.rss()).sum()
    }
}

/// Each proxy sends `/service-0/` to nginx and `/service-1/` to our own backend, without that prefix, and passes gRPC on.
pub(super) struct Setup<'a> {
    pub(super) folder: &'a Path,
    pub(super) backends: &'a Backends,
    /// With it they speak TLS, and offer HTTP/2.
    pub(super) ca: Option<&'a Ca>,
}

impl Setup<'_> {
    pub(super) async fn start(&self) -> Result<[Proxy; 3]> {
        let identity = self.ca.map(Ca::server).transpose()?;
        let tls = identity.as_ref();
        Ok([
            Proxy { name: MUSTER, processes: vec![self.launch(self.muster(tls)?).await?] },
            Proxy { name: NGINX, processes: self.nginx_workers(tls).await? },
            Proxy { name: "HAProxy", processes: vec![self.launch(self.haproxy(tls)?).await?] },
        ])
    }

    async fn launch(&self, launch: Launch) -> Result<Server> {
        let client = self.ca.map(Ca::https).transpose()?;
        servers::start(client.into_iter().fold(launch.ready_path(READY), Launch::https)).await
    }

    fn muster(&self, tls: Option<&Identity>) -> Result<Launch> {
        let (files, own) = (self.backends.files.addr(), self.backends.own);
        let routes = format!(
            "spring.cloud.gateway.server.webflux.routes:
- {{id: files, uri: 'http://{files}', predicates: [Path=/service-0/**], filters: [StripPrefix=1]}}
- {{id: own, uri: 'http://{own}', predicates: [Path=/service-1/**], filters: [StripPrefix=1]}}
- {{id: grpc, uri: 'http://{own}', predicates: [Path={GRPC_SERVICE}**]}}"
        );
        let file = self.folder.join(format!("routes-{}.yml", free_port()?));
        fs::write(&file, routes)?;
        let launch = Launch::muster("muster-gateway")?.arg("--routes").arg(file);
        let launch =
            launch.env("RUST_LOG", "warn").env("TOKIO_WORKER_THREADS", WORKERS.to_string());
        Ok(tls.into_iter().fold(launch, |launch, tls| {
            launch.env("MUSTER_TLS_CERT", &tls.cert_path).env("MUSTER_TLS_KEY", &tls.key_path)
        }))
    }

    /// They share a port and have no master process, whose workers would outlive it if it were killed.
    async fn nginx_workers(&self, tls: Option<&Identity>) -> Result<Vec<Server>> {
        let (files, own, port) = (self.backends.files.addr(), self.backends.own, free_port()?);
        let pools = [("files", files), ("own", own), ("grpc", own)].map(|(name, addr)| {
            format!(
                "upstream {name} {{ server {addr}; keepalive 1024; keepalive_requests 10000000; }}"
            )
        });
        let certificate = tls.map(|tls| {
            let (cert, key) = (tls.cert_path.display(), tls.key_path.display());
            format!("ssl_certificate {cert}; ssl_certificate_key {key}; ssl_protocols TLSv1.3;")
        });
        let http =
            format!("access_log off; {} {}", pools.concat(), certificate.unwrap_or_default());
        let server = format!(
            "proxy_http_version 1.1; proxy_buffering off; proxy_request_buffering off;
             location /service-0/ {{ proxy_pass http://files/; proxy_set_header Connection ''; {FORWARDING} }}
             location = /service-0/large {{ proxy_pass http://files/large; proxy_buffer_size 64k;
                 proxy_buffers 8 64k; proxy_set_header Connection ''; {FORWARDING} }}
             location /service-1/ {{ proxy_pass http://own/; client_body_buffer_size 128k;
                 proxy_set_header Connection ''; {FORWARDING} }}
             location = /service-1/socket {{ proxy_pass http://own/socket; proxy_set_header Connection upgrade;
                 proxy_set_header Upgrade $http_upgrade; {FORWARDING} }}
             location {GRPC_SERVICE} {{ grpc_pass grpc://grpc; {} }}",
            FORWARDING.replace("proxy_", "grpc_")
        );
        let listen = if tls.is_some() { "reuseport ssl http2" } else { "reuseport" };
        let mut workers = Vec::new();
        for _ in 0..WORKERS {
            let worker = self.launch(nginx(self.folder, port, listen, &http, &server)?).await?;
            // Another worker may have answered for it. It writes this file once it listens.
            let pid_file = worker.dir().join("nginx.pid");
            eventually("nginx to listen", async || Ok(fs::metadata(&pid_file)?)).await?;
            workers.push(worker);
        }
        Ok(workers)
    }

    fn haproxy(&self, tls: Option<&Identity>) -> Result<Launch> {
        let (files, own, port) = (self.backends.files.addr(), self.backends.own, free_port()?);
        let mut bind = format!("127.0.0.1:{port}");
        if let Some(tls) = tls {
            let pem = self.folder.join(format!("haproxy-{port}.pem"));
            fs::write(&pem, [&*tls.cert_pem, &tls.key_pem].concat())?;
            bind += &format!(" ssl crt {} alpn h2,http/1.1", pem.display());
        }
        let scheme = if tls.is_some() { "https" } else { "http" };
        let strip = format!("http-request set-path %[path,bytes({})]", "/service-0".len());
        let settings = format!(
            r#"global
    nbthread {WORKERS}
    maxconn 4096
defaults
    mode http
    http-reuse always
    timeout connect 5s
    timeout client 2m
    timeout server 2m
frontend front
    bind {bind}
    option forwardfor
    http-request set-header Forwarded 'proto={scheme};host="%[req.hdr(host)]";for="%ci:%cp"'
    http-request set-header X-Forwarded-Proto {scheme}
    http-request set-header X-Forwarded-Host %[req.hdr(host)]
    http-request set-header X-Forwarded-Port {port}
    use_backend files if {{ path_beg /service-0/ }}
    use_backend own if {{ path_beg /service-1/ }}
    use_backend grpc if {{ path_beg {GRPC_SERVICE} }}
backend files
    {strip}
    server only {files}
backend own
    {strip}
    server only {own}
backend grpc
    server only {own} proto h2
"#
        );
        let file = self.folder.join(format!("haproxy-{port}.cfg"));
        fs::write(&file, settings)?;
        Ok(Launch::program("haproxy", "/usr/sbin/haproxy").args(["-db", "-f"]).arg(file).port(port))
    }
}
