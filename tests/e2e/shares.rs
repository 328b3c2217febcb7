//! One slow or misbehaving party cannot spend what all share.

use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr},
    process::Stdio,
    time::Instant,
};

use anyhow::{Result, ensure};
use futures_util::future::{join_all, try_join_all};
use muster_harness::{Launch, PATIENCE, Server, binary, eventually, free_port, http, text_of};
use reqwest::{Client, ClientBuilder};
use serde_json::json;
use tempfile::{NamedTempFile, TempDir};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpSocket, TcpStream},
    process::Command,
};

const MIB: u64 = 1024 * 1024;
/// Of the password `U*U`.
const QUICK_HASH: &str = "$2a$05$CCCCCCCCCCCCCCCCCCCCC.E5YPO9kmyuRGyh0XouQYb4YMJKvyOeW";
const SLOW_HASH: &str = "$2a$10$CCCCCCCCCCCCCCCCCCCCC.E5YPO9kmyuRGyh0XouQYb4YMJKvyoeW";

fn host(number: u8) -> IpAddr {
    Ipv4Addr::new(127, 0, 0, number).into()
}

fn client_at(number: u8) -> ClientBuilder {
    Client::builder().no_proxy().timeout(PATIENCE).local_address(host(number))
}

/// Sends a request, and waits for its answer to begin or its connection to be closed, but reads nothing.
async fn ask_and_never_read(server: &Server, path: &str) -> Result<TcpStream> {
    let mut socket = TcpStream::connect(server.addr()).await?;
    let accept = "accept: application/octet-stream";
    socket
        .write_all(format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n{accept}\r\n\r\n").as_bytes())
        .await?;
    socket.readable().await?;
    Ok(socket)
}

#[tokio::test]
async fn large_files_that_are_never_read_take_bounded_memory() -> Result<()> {
    let (folder, content) = (TempDir::new()?, vec![b'x'; 15 * MIB as usize]);
    // Each client has a file of its own, so that no cache can share one response among them.
    fs::write(folder.path().join("0.bin"), &content)?;
    for number in 1..50 {
        fs::File::create(folder.path().join(format!("{number}.bin")))?.set_len(15 * MIB)?;
    }
    let launch = Launch::muster("muster-config")?.arg("--config-dir").arg(folder.path());
    let server = launch.start().await?;
    let path = |number| format!("/shop/default/master/{number}.bin?resolvePlaceholders=false");

    let (http2, mut unread) = (client_at(1).http2_prior_knowledge().build()?, Vec::new());
    for number in 0..50 {
        let socket = ask_and_never_read(&server, &path(number)).await?;
        let request = http2.get(server.url() + &path(number));
        unread.push((socket, request.header("accept", "application/octet-stream").send().await));
    }
    eventually("memory to be bounded", async || {
        let resident = server.rss()? / MIB;
        ensure!(resident < 450, "it holds {resident} MiB");
        Ok(())
    })
    .await?;
    eventually("a client that reads to be served", async || {
        let request = server.get(&path(0)).header("accept", "application/octet-stream");
        ensure!(request.send().await?.bytes().await? == content);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_client_that_opens_every_connection_it_can_locks_nobody_out() -> Result<()> {
    let limited = r#"ulimit -n 256 && exec "$0" --listen 127.0.0.1:{port} --data-dir {dir}"#;
    let launch = Launch::program("muster-registry", "sh").args(["-c", limited]);
    let registry = launch.arg(binary("muster-registry")?).start().await?;
    let _silent = try_join_all((0..400).map(async |_| {
        let socket = TcpSocket::new_v4()?;
        socket.bind((host(2), 0).into())?;
        socket.connect(registry.addr()).await
    }))
    .await?;
    for number in 3..20 {
        text_of(client_at(number).build()?.get(registry.url() + "/eureka/apps")).await?;
    }
    // It can still open files of its own.
    ensure!(registry.descriptors()? < 250);
    Ok(())
}

async fn registry_with_users() -> Result<Server> {
    let user = |name: &str, hash| json!({ "name": name, "password_hash": hash, "admin": true });
    let mut users = Vec::from_iter((0..30).map(|number| user(&format!("u{number}"), QUICK_HASH)));
    users.extend([user("quick", QUICK_HASH), user("slow", SLOW_HASH)]);
    let settings = NamedTempFile::with_suffix(".yml")?;
    fs::write(&settings, json!({ "users": users }).to_string())?;
    Launch::muster("muster-registry")?.arg("--settings").arg(settings.path()).start().await
}

async fn sign_in(client: &Client, server: &Server, user: &str, password: &str) -> Result<u16> {
    let request = client.get(server.url() + "/eureka/apps").basic_auth(user, Some(password));
    Ok(request.send().await?.status().as_u16())
}

#[tokio::test]
async fn guesses_are_slowed_and_logged_with_their_address() -> Result<()> {
    let registry = registry_with_users().await?;
    let (guesser, owner) = (client_at(2).build()?, client_at(3).build()?);
    let (began, mut checked) = (Instant::now(), 0);
    for guess in 0..500 {
        match sign_in(&guesser, &registry, "quick", &guess.to_string()).await? {
            401 => checked += 1,
            status => assert_eq!(status, 429),
        }
        if guess % 100 == 50 {
            assert_eq!(sign_in(&owner, &registry, "quick", "U*U").await?, 200);
            assert_eq!(sign_in(&guesser, &registry, "u0", "U*U").await?, 200);
        }
    }
    assert!(checked <= 11 + 4 * (began.elapsed().as_secs() + 1), "{checked} were checked");
    assert!(registry.logged("wrong password").await?.contains("address=127.0.0.2"));
    Ok(())
}

#[tokio::test]
async fn a_crowd_that_guesses_at_one_hashed_user_locks_no_other_out() -> Result<()> {
    let (registry, proxy) = (&registry_with_users().await?, &client_at(2).build()?);
    let guesses = (0..300).map(async |n| sign_in(proxy, registry, "slow", &n.to_string()).await);
    let others = async {
        registry.logged("wrong password").await?;
        try_join_all((0..30).map(async |n| sign_in(proxy, registry, &format!("u{n}"), "U*U").await))
            .await
    };
    let (guesses, others) = tokio::join!(try_join_all(guesses), others);
    assert_eq!(others?, [200; 30]);
    assert!(guesses?.iter().all(|status| [401, 429].contains(status)));
    Ok(())
}

#[tokio::test]
async fn a_dead_backend_under_load_is_logged_a_few_times_and_then_summed_up() -> Result<()> {
    let routes = NamedTempFile::with_suffix(".yml")?;
    let dead = format!("{{uri: 'http://127.0.0.1:{}', predicates: [Path=/dead]}}", free_port()?);
    let ready = "{uri: 'no://op', predicates: [Path=/ready]}";
    fs::write(&routes, format!("spring.cloud.gateway.routes: [{dead}, {ready}]"))?;
    let launch = Launch::muster("muster-gateway")?.arg("--routes").arg(routes.path());
    let mut gateway = launch.ready_path("/ready").start().await?;
    for _ in 0..100 {
        for response in join_all((0..10).map(|_| gateway.get("/dead").send())).await {
            assert!(response?.status().is_server_error());
        }
    }
    ensure!(gateway.stop().await?.success());
    let log = gateway.log();
    assert!(log.lines().count() < 200 && log.contains("more lines like this"), "{log}");
    Ok(())
}

#[tokio::test]
async fn a_log_that_nobody_reads_holds_up_no_request_and_its_losses_are_counted() -> Result<()> {
    let ((_unread, log), folder) = (io::pipe()?, TempDir::new()?);
    let address = format!("127.0.0.1:{}", free_port()?);
    let _registry = Command::new(binary("muster-registry")?)
        .args(["--listen", &address, "--data-dir"])
        .arg(folder.path())
        // At this level HTTP/2 logs kilobytes for each request.
        .env("RUST_LOG", "trace")
        .stdout(Stdio::null())
        .stderr(log)
        .kill_on_drop(true)
        .spawn()?;
    let http2 = client_at(1).http2_prior_knowledge().build()?;
    eventually("lines to be lost", async || {
        try_join_all((0..50).map(|_| text_of(http2.get(format!("http://{address}/"))))).await?;
        let metrics = text_of(http().get(format!("http://{address}/metrics"))).await?;
        let lost = metrics.lines().find_map(|it| it.strip_prefix("muster_log_lines_lost_total "));
        ensure!(lost.is_some_and(|lost| lost != "0"), "{lost:?} lines are lost");
        Ok(())
    })
    .await
}
