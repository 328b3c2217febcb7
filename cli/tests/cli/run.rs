//! `muster run`, with shell scripts for programs. The test itself serves on each program's port, and so sees when it may.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use muster_harness::{GitRepo, Process, Signal, eventually, free_port};
use muster_proto::registry::{GetServiceRequest, Listing, registry_client::RegistryClient};
use muster_sdk::Muster;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::support::{Run, Up, instance, muster};

/// Says which signals it gets, and exits with 7 at SIGTERM.
const SERVER: &str = "
trap 'echo got TERM; exit 7' TERM; trap 'echo got USR1' USR1; trap 'echo got HUP' HUP
echo \"started as $$.\"
while :; do sleep 0.05; done";

fn with_script(run: Run, script: &str) -> Run {
    run.env("PATH", "/usr/bin:/bin").arg("--").arg("sh").arg("-c").arg(script)
}

async fn listings(up: &Up, service: &str, count: usize) -> Result<Vec<Listing>> {
    eventually("the registry's list", async || {
        let request = GetServiceRequest { service: service.into(), polling: false };
        let found = RegistryClient::new(up.link()?).get_service(request).await?.into_inner();
        ensure!(found.listings.len() == count, "{found:?}");
        Ok(found.listings)
    })
    .await
}

/// A caller that polls never says that it has let go, so a drain now waits for over a minute.
async fn hold_drains(up: &Up, service: &str) -> Result<()> {
    let request = GetServiceRequest { service: service.into(), polling: true };
    RegistryClient::new(up.link()?).get_service(request).await?;
    Ok(())
}

async fn comes_to_status(up: &Up, service: &str, status: &str) -> Result<()> {
    eventually(status, async || {
        let listed = up.muster("instances").arg(service).json(0).await?;
        ensure!(listed[0]["status"] == status, "{listed}");
        Ok(())
    })
    .await
}

/// The id that follows `words` in the log.
async fn logged_id(run: &Process, words: &str) -> Result<String> {
    run.logged(words).await?;
    let log = run.log();
    Ok(log.split_once(words).and_then(|it| it.1.split_once('.')).context("no id")?.0.to_owned())
}

async fn has_ended(id: &str) -> Result<()> {
    eventually("the process to end", async || {
        let state = fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
        ensure!(state.is_empty() || state.contains(") Z "), "{state}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_program_is_listed_once_it_serves_and_drained_before_it_hears_of_the_stop() -> Result<()>
{
    let (up, port) = (Up::start().await?, free_port()?);
    let words = format!("run shop --port {port} --zone eu --metadata a=b");
    let mut run = with_script(up.muster(&words), SERVER).spawn()?;
    run.logged("waiting for the health check").await?;
    run.logged("started").await?;
    listings(&up, "shop", 0).await?;
    let _serving = TcpListener::bind(("127.0.0.1", port)).await?;
    let listed = listings(&up, "shop", 1).await?.remove(0).instance.context("no instance")?;
    assert_eq!((listed.id, &*listed.zone), (format!("127.0.0.1:shop:{port}"), "eu"));
    with_script(up.muster(&words), SERVER).fails(2, &["already"]).await?;
    run.signal(Signal::USR1)?;
    run.logged("got USR1").await?;

    hold_drains(&up, "shop").await?;
    run.signal(Signal::TERM)?;
    comes_to_status(&up, "shop", "DRAINING").await?;
    run.signal(Signal::HUP)?;
    run.logged("got HUP").await?;
    ensure!(!run.log().contains("got TERM"), "it was stopped while it still had callers");
    run.signal(Signal::TERM)?;
    assert_eq!(run.exited().await?.code(), Some(7));
    up.muster("instances shop").exits(66).await.map(drop)
}

#[tokio::test]
async fn a_grpc_check_lists_a_program_and_its_exit_removes_it() -> Result<()> {
    let (up, folder) = (Up::start().await?, TempDir::new()?);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let server =
        Muster::builder("any").without_config_server().without_discovery().connect().await?;
    tokio::spawn(server.server(listener).run(std::future::pending::<()>()));

    let unknown = up.muster("register shop").arg(format!("grpc://{address}/no.Such")).spawn()?;
    unknown.logged("waiting for the health check").await?;
    let flag = folder.path().join("crash");
    let run = up.muster("run shop").env("MUSTER_HEALTH_URL", format!("grpc://{address}"));
    let script = "until [ -e \"$FLAG\" ]; do sleep 0.05; done; kill -9 $$";
    let mut run = with_script(run.env("FLAG", &flag), script).spawn()?;
    listings(&up, "shop", 1).await?;
    fs::write(flag, "")?;
    assert_eq!(run.exited().await?.code(), Some(137));
    up.muster("instances shop").exits(66).await.map(drop)
}

#[tokio::test]
async fn input_output_and_status_pass_through_with_no_registry() -> Result<()> {
    let (port, nowhere) = (free_port()?, free_port()?);
    let words = format!("run shop --port {port} --registry http://127.0.0.1:{nowhere}");
    let script = "read -r line; echo \"out $line\"; echo err >&2; exit 42";
    let printed = with_script(muster(&words), script).input("in\n").exits(42).await?;
    ensure!(printed.out == "out in\n" && printed.err.contains("err\n"), "{printed:?}");
    muster(&words).arg("--").arg("/no/such").fails(127, &["cannot run /no/such"]).await?;
    muster(&words).arg("--").arg("/").fails(126, &["cannot run /"]).await?;
    muster("run shop -- true").fails(2, &["--port"]).await?;
    muster("run shop --health tcp://127.0.0.1 -- true").fails(2, &["needs a port"]).await?;
    muster("run shop --config-file a.ini -- true").fails(2, &[".json"]).await.map(drop)
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn nothing_that_the_program_started_outlives_the_run() -> Result<()> {
    let (port, nowhere) = (free_port()?, free_port()?);
    let words = format!("run shop --port {port} --registry http://127.0.0.1:{nowhere}");
    for signal in [Signal::KILL, Signal::TERM] {
        let script = "sleep 600 & echo \"child $!.\"; echo \"parent $$.\"; wait";
        let mut run = with_script(muster(&words), script).spawn()?;
        let ids = [logged_id(&run, "child ").await?, logged_id(&run, "parent ").await?];
        run.signal(signal)?;
        run.exited().await?;
        for id in ids {
            has_ended(&id).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_refusal_to_list_the_program_stops_it() -> Result<()> {
    let up =
        Up::start_with(|it| it.env("MUSTER_USER", "ann").env("MUSTER_PASSWORD", "hush")).await?;
    let serving = TcpListener::bind("127.0.0.1:0").await?;
    let run = up.muster("run shop --health").arg(format!("tcp://{}", serving.local_addr()?));
    with_script(run, "exec sleep 600").fails(77, &["refused"]).await.map(drop)
}

#[tokio::test]
async fn a_program_that_registers_itself_is_drained_removed_and_welcome_back() -> Result<()> {
    let (up, port) = (Up::start().await?, free_port()?);
    up.register(instance("shop", "elsewhere", u32::from(port) + 1)).await?;
    hold_drains(&up, "shop").await?;
    let start = async || {
        let words = format!("run shop --self-registered --port {port} --interval 20ms");
        let run = with_script(up.muster(&words), SERVER).spawn()?;
        run.logged("started").await?;
        up.register(instance("shop", "a-random-id", port.into())).await?;
        run.logged("has registered").await?;
        comes_to_status(&up, "shop", "UP").await?;
        anyhow::Ok(run)
    };
    // The first run is killed in the middle of its drain, which the second undoes.
    for last_signal in [Signal::KILL, Signal::TERM] {
        let mut run = start().await?;
        run.signal(Signal::TERM)?;
        comes_to_status(&up, "shop", "DRAINING").await?;
        ensure!(!run.log().contains("got TERM"));
        run.signal(last_signal)?;
        run.exited().await?;
    }
    let left = listings(&up, "shop", 1).await?.remove(0).instance.context("no instance")?;
    assert_eq!(left.id, "elsewhere");
    up.register(instance("shop", "a-random-id", port.into())).await?;
    ensure!(listings(&up, "shop", 2).await?.iter().all(|listing| listing.edits.is_none()));
    Ok(())
}

#[tokio::test]
async fn configuration_comes_as_a_file_and_as_variables() -> Result<()> {
    let values = |size: u8, more: &str| {
        let own = format!("shop: {{ db.url: 'db://${{DB:none}}', max-size: {size}, own: repo }}");
        [
            ("shop.yml", format!("{own}\nld.preload: evil.so\n{more}")),
            ("shop-eu.yml", "eu: true".into()),
        ]
    };
    let (repo, folder) = (GitRepo::with_files(values(1, ""))?, TempDir::new()?);
    let up = Up::start_with(|launch| launch.args(["--git-uri", &repo.uri()])).await?;
    let file = folder.path().join("shop.json");
    let run =
        up.muster("run shop --profile eu --env-prefix shop --reload-signal HUP --config-file");
    let run = run.arg(&file).env("DB", "main").env("SHOP_OWN", "inherited");
    let script = format!("echo \"$SHOP_DB_URL $SHOP_MAX_SIZE $SHOP_OWN [$LD_PRELOAD]\"; {SERVER}");
    let mut run = with_script(run, &script).spawn()?;
    run.logged("db://main 1 inherited []").await?;
    run.logged("started").await?;
    let read = |file: &Path| anyhow::Ok(serde_json::from_slice::<Value>(&fs::read(file)?)?);
    let shop = json!({ "db": { "url": "db://main" }, "max-size": 1, "own": "repo" });
    assert_eq!(read(&file)?, json!({ "shop": shop, "ld": { "preload": "evil.so" }, "eu": true }));

    let watcher_comes_to = async |state: &str, exit: i32| {
        eventually(state, async || {
            let watcher =
                up.muster("config status").json(exit).await?["watching_instances"][0].take();
            ensure!(watcher["state"] == state, "{watcher}");
            Ok(watcher)
        })
        .await
    };
    repo.commit_files(values(2, ""))?;
    run.logged("got HUP").await?;
    assert_eq!(read(&file)?["shop"]["max-size"], 2);
    assert_eq!(
        watcher_comes_to("NEEDS_RESTART", 0).await?["restart_keys"],
        json!(["SHOP_MAX_SIZE"])
    );

    repo.commit_files(values(3, "circle: '${circle}'"))?;
    watcher_comes_to("REJECTED", 1).await?;
    assert_eq!(read(&file)?["shop"]["max-size"], 2);
    assert_eq!(run.log().matches("started as").count(), 1);
    assert_eq!(run.stop().await?.code(), Some(7));
    Ok(())
}

#[tokio::test]
async fn the_program_is_told_where_xds_is_unless_it_knows() -> Result<()> {
    let up = Up::start().await?;
    let run = |script| {
        let words = format!("run stock --zone east --port {}", free_port()?);
        anyhow::Ok(with_script(up.muster(&words), script))
    };
    let file = run("cat $GRPC_XDS_BOOTSTRAP")?.out().await?;
    let bootstrap: Value = serde_json::from_str(&file)?;
    assert_eq!(
        bootstrap["node"],
        json!({"id": "stock", "cluster": "stock", "locality": {"zone": "east"}})
    );
    assert_eq!(bootstrap["xds_servers"][0]["channel_creds"], json!([{"type": "insecure"}]));
    let read_only = run("printf %s $GRPC_XDS_BOOTSTRAP_CONFIG")?.env("TMPDIR", "/missing");
    assert_eq!(read_only.out().await?, file);
    let own = run("printf %s $GRPC_XDS_BOOTSTRAP")?.env("GRPC_XDS_BOOTSTRAP", "own.json");
    assert_eq!(own.out().await?, "own.json");
    Ok(())
}
