//! The command lines, variables and probes in `deploy/`, run as plain processes.
//!
//! Each container or machine becomes a loopback address of its own, and each mount a folder.

mod chart;
mod compose;
mod full;
mod image;
mod kubernetes;
mod systemd;

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use axum::{Router, http::HeaderMap, routing::get};
use muster_harness::{GitRepo, Process, binary, eventually, http, json_of, text_of};
use reqwest::{Client, redirect::Policy};
use serde_json::Value;
use tokio::net::TcpListener;

const USER: &str = "admin";
const PASSWORD: &str = "chosen-by-the-operator";

/// A container, or a unit on a machine.
#[derive(Default)]
struct Workload {
    /// Its DNS names. Workloads with the same first name share a machine.
    names: Vec<String>,
    command: Vec<String>,
    variables: BTreeMap<String, String>,
    /// Paths that it sees, and the folders that stand for them.
    mounts: Vec<(String, PathBuf)>,
    /// Shell commands that succeed once it is healthy.
    probes: Vec<String>,
}

#[derive(Clone, Copy)]
enum Network {
    /// Each machine has an address of its own, which takes the place of its names and of "every address".
    Separate,
    /// All have this one, in a network and an `/etc/hosts` of the test's own. They listen and look up names as they are told to.
    Shared(IpAddr),
}

struct Running {
    program: String,
    ip: IpAddr,
    is_pod: bool,
    process: Process,
}

fn deploy_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy")
}

fn output_of(command: &mut Command) -> Result<String> {
    output_for(command, "")
}

fn output_for(command: &mut Command, input: &str) -> Result<String> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(input.as_bytes())?;
    let output = command.stdin(Stdio::from(file.reopen()?)).output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn pairs(map: &Value) -> impl Iterator<Item = (String, String)> {
    map.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value)))
}

/// The gateway's routes that the compose file comes with.
fn routes() -> Result<String> {
    Ok(fs::read_to_string(deploy_folder().join("compose/config/muster-gateway.yml"))?)
}

fn repository() -> Result<GitRepo> {
    GitRepo::with_files([("muster-gateway.yml", routes()?)])
}

/// Starts the workloads, uses them as an application and a client would, and stops them.
async fn run_and_use(workloads: &[Workload]) -> Result<()> {
    let servers = start(workloads, Network::Separate).await?;
    use_every_server(&servers).await?;
    stop(servers).await
}

async fn stop(mut servers: Vec<Running>) -> Result<()> {
    for server in servers.iter_mut().rev() {
        let status = server.process.stop().await?;
        ensure!(status.success(), "{} ended with {status}", server.program);
        ensure!(!server.process.log().contains(PASSWORD), "{} logs the password", server.program);
    }
    Ok(())
}

async fn start(workloads: &[Workload], network: Network) -> Result<Vec<Running>> {
    let subnet = [fastrand::u8(1..255), fastrand::u8(..)];
    let ip_of = |name: &String| {
        let host = workloads.iter().position(|it| it.names.contains(name)).expect("it is a name");
        match network {
            Network::Separate => Ipv4Addr::new(127, subnet[0], subnet[1], 1 + host as u8).into(),
            Network::Shared(ip) => ip,
        }
    };
    let names = || workloads.iter().flat_map(|it| &it.names);
    if let Network::Shared(ip) = network {
        let hosts: String = names().map(|name| format!("{ip} {name}\n")).collect();
        fs::write("/etc/hosts", format!("{hosts}{ip} localhost\n"))?;
    }
    let mut servers = Vec::new();
    for workload in workloads {
        let ip = ip_of(&workload.names[0]);
        let mounts = workload.mounts.iter();
        let mut stand_ins: Vec<_> =
            mounts.map(|(at, folder)| (at.clone(), folder.display().to_string())).collect();
        if let Network::Separate = network {
            stand_ins.extend(names().map(|it| (format!("//{it}:"), format!("//{}:", ip_of(it)))));
            stand_ins
                .extend(["0.0.0.0", "[::]", "localhost"].map(|it| (it.into(), ip.to_string())));
        }
        let local = |text: &String| {
            stand_ins.iter().fold(text.clone(), |text, (from, to)| text.replace(from, to))
        };

        let (program, args) = workload.command.split_first().context("there is no command")?;
        let mut command = Command::new(binary(program)?);
        command.args(args.iter().map(local)).env_clear();
        command.envs(workload.variables.iter().map(|(key, value)| (key, local(value))));
        let process = Process::spawn(format!("{program} on {ip}"), command)?;
        for probe in workload.probes.iter().map(local) {
            let mut shell = Command::new("sh");
            shell.args(["-c", &probe]).env("no_proxy", "*");
            eventually(&probe, async || output_of(&mut shell)).await?;
        }
        let is_pod = workload.variables.contains_key("KUBERNETES_SERVICE_HOST");
        servers.push(Running { program: program.clone(), ip, is_pod, process });
    }
    Ok(servers)
}

async fn use_every_server(servers: &[Running]) -> Result<()> {
    let urls = |program: &str, port: u16| -> Vec<String> {
        let running = servers.iter().filter(|it| it.program == program);
        running.map(|it| format!("http://{}", SocketAddr::new(it.ip, port))).collect()
    };
    let registries = urls("muster-registry", 8761);
    let signed_in = |url: String| http().get(url).basic_auth(USER, Some(PASSWORD));

    let orders = muster_sdk::Muster::builder("orders")
        .registry(registries.last().context("there is no registry")?)
        .config_server(urls("muster-config", 8888).join(","))
        .credentials(muster_net::Credentials::basic(USER, PASSWORD))
        .connect()
        .await?;
    let listener = TcpListener::bind((servers[0].ip, 0)).await?;
    let client = async |headers: HeaderMap| headers["x-forwarded-for"].as_bytes().to_vec();
    let routes = Router::new()
        .route("/orders/7", get(async || "order 7"))
        .route("/orders/client", get(client));
    let serving =
        tokio::spawn(orders.server(listener).http(routes).run(std::future::pending::<()>()));

    for gateway in urls("muster-gateway", 8080) {
        let order = async || text_of(http().get(format!("{gateway}/orders/7"))).await;
        assert_eq!(eventually("the gateway to reach the service", order).await?, "order 7");
        // In a pod there is an Ingress in front, whose word for the client's address counts.
        let request = http().get(format!("{gateway}/orders/client"));
        let clients = text_of(request.header("x-forwarded-for", "203.0.113.7")).await?;
        assert_eq!(clients.starts_with("203.0.113.7"), servers[0].is_pod, "{clients}");
    }
    // Every server but the registry is listed, and so is the service.
    let expected = format!("UP_{}_", servers.len() - registries.len() + 1);
    for registry in &registries {
        let list = format!("{registry}/eureka/apps");
        assert_eq!(http().get(&list).send().await?.status(), 401);
        eventually("every node to list everything", async || {
            let apps = json_of(signed_in(list.clone())).await?;
            ensure!(apps["applications"]["apps__hashcode"] == *expected, "{apps}");
            Ok(())
        })
        .await?;
    }
    for program in ["config", "dashboard", "gateway", "turbine"] {
        text_of(signed_in(format!("{}/eureka/apps/muster-{program}", registries[0]))).await?;
    }
    for dashboard in urls("muster-dashboard", 7979) {
        use_dashboard(&dashboard).await?;
    }
    serving.abort();
    Ok(())
}

/// Signs in, and waits until a page shows each server's answer.
async fn use_dashboard(url: &str) -> Result<()> {
    let client = Client::builder().no_proxy().redirect(Policy::none()).build()?;
    let form =
        client.post(format!("{url}/sign-in")).body(format!("user={USER}&password={PASSWORD}"));
    let answer = form.header("content-type", "application/x-www-form-urlencoded").send().await?;
    let cookie = answer.headers().get("set-cookie").context("the sign-in failed")?;
    for (page, server) in
        [("fleet", "registry"), ("config", "configuration server"), ("breakers", "aggregator")]
    {
        eventually(server, async || {
            let html =
                text_of(client.get(format!("{url}/{page}")).header("cookie", cookie)).await?;
            ensure!(html.contains(&format!(r#"class="stack" data-key="{server}""#)), "{html}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}
