//! The command lines, variables and probes in `deploy/`, run as plain processes.
//!
//! Each container or machine becomes a loopback address of its own, and each mount a folder.

mod compose;
mod image;
mod kubernetes;
mod systemd;

use std::{
    collections::BTreeMap,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use axum::{Router, routing::get};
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

struct Running {
    program: String,
    ip: Ipv4Addr,
    process: Process,
}

fn deploy_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy")
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output()?;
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

/// Starts the workloads, uses them as an application and a client would, and stops them.
async fn run_and_use(workloads: &[Workload]) -> Result<()> {
    let routes = std::fs::read(deploy_folder().join("compose/config/muster-gateway.yml"))?;
    let repository = GitRepo::with_files([("muster-gateway.yml", routes)])?;
    let mut servers = start(workloads, &repository).await?;
    use_every_server(&servers).await?;
    for server in servers.iter_mut().rev() {
        let status = server.process.stop().await?;
        ensure!(status.success(), "{} ended with {status}", server.program);
        ensure!(!server.process.log().contains(PASSWORD), "{} logs the password", server.program);
    }
    Ok(())
}

async fn start(workloads: &[Workload], repository: &GitRepo) -> Result<Vec<Running>> {
    let network = [fastrand::u8(1..255), fastrand::u8(..)];
    let ip_of = |name: &String| {
        let host = workloads.iter().position(|it| it.names.contains(name)).expect("it is a name");
        Ipv4Addr::new(127, network[0], network[1], 1 + host as u8)
    };
    let mut servers = Vec::new();
    for workload in workloads {
        let ip = ip_of(&workload.names[0]);
        let names = workloads.iter().flat_map(|it| &it.names);
        let stand_ins: Vec<_> = names
            .map(|name| (format!("//{name}:"), format!("//{}:", ip_of(name))))
            .chain(["0.0.0.0", "localhost"].map(|own| (own.into(), ip.to_string())))
            .chain([("https://git.example.com/config.git".into(), repository.uri())])
            .chain(workload.mounts.iter().map(|(at, dir)| (at.clone(), dir.display().to_string())))
            .collect();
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
        servers.push(Running { program: program.clone(), ip, process });
    }
    Ok(servers)
}

async fn use_every_server(servers: &[Running]) -> Result<()> {
    let urls = |program: &str, port: u16| -> Vec<String> {
        let running = servers.iter().filter(|it| it.program == program);
        running.map(|it| format!("http://{}:{port}", it.ip)).collect()
    };
    let registries = urls("muster-registry", 8761);
    let signed_in = |url: String| http().get(url).basic_auth(USER, Some(PASSWORD));

    let orders = muster_sdk::Muster::builder("orders")
        .registry(registries.last().context("there is no registry")?)
        .config_server(urls("muster-config", 8888).join(","))
        .credentials(muster_net::Credentials::basic(USER, PASSWORD))
        .connect()
        .await?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let routes = Router::new().route("/orders/7", get(async || "order 7"));
    let serving =
        tokio::spawn(orders.server(listener).http(routes).run(std::future::pending::<()>()));

    for gateway in urls("muster-gateway", 8080) {
        let order = async || text_of(http().get(format!("{gateway}/orders/7"))).await;
        assert_eq!(eventually("the gateway to reach the service", order).await?, "order 7");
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
