//! `muster lock`.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use muster_harness::{
    PATIENCE, Process, Proxy, Signal, binary, eventually, free_port, stores::Redis,
};

use super::{LONG_LEASE, Store, assert_held};

/// Starts a process that ignores `SIGTERM`, and prints its id.
const STUBBORN: &str = r#"(trap "" TERM; exec sleep 90) & echo "child $!"; wait"#;

/// Runs a shell script under `muster lock`, with `script` to give it a terminal.
fn lock_at_a_terminal(url: &str, command: &str) -> Result<Process> {
    let muster = binary("muster")?;
    let line =
        format!("'{}' lock --redis {url} --lease=2s tty -- sh -c '{command}'", muster.display());
    let mut script = Command::new("script");
    // Once the terminal closes, it would end the child by itself.
    let line = format!("{line}; echo status $?; sleep 600");
    script.args(["--quiet", "--command", &line, "/dev/null"]);
    Process::spawn("muster lock at a terminal", script)
}

async fn outcome(mut process: Process) -> Result<(Option<i32>, String)> {
    Ok((process.exited().await?.code(), process.log()))
}

async fn child_of(process: &Process) -> Result<u32> {
    Ok(process.logged("child ").await?.trim_start_matches("child ").trim().parse()?)
}

async fn ends(pid: u32) -> Result<()> {
    eventually("the command's child to end", async || {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        ensure!(stat.is_empty() || stat.contains(") Z "), "{stat}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn waits_for_the_lock_and_passes_on_the_token_and_the_exit_status() -> Result<()> {
    let redis = Redis::start(&[]).await?;
    let store = Store::Redis(redis.url());
    let locks = store.connect().await?;
    let lock = locks.lock("job").lease(LONG_LEASE).acquire().await?;
    let token = lock.token().get();

    for wait in ["0", "200ms"] {
        let refused = outcome(store.muster_lock(&["--wait", wait, "job"], "echo ran")?).await?;
        assert_eq!(
            refused,
            (Some(75), "muster lock: the lock \"job\" is held by another\n".into())
        );
    }
    let mut interrupted = store.muster_lock(&["job"], "echo ran")?;
    let waiting = store.muster_lock(&["job"], "echo $MUSTER_FENCING_TOKEN; exit 42")?;
    redis.reports("PUBSUB NUMSUB redisson_lock__channel:{job}", "\n2").await?;
    interrupted.signal(Signal::TERM)?;
    assert_eq!(outcome(interrupted).await?, (Some(143), String::new()));
    lock.release().await?;
    let (code, next_token) = outcome(waiting).await?;
    assert_eq!(code, Some(42));
    assert_eq!(next_token.trim(), redis.cli("GET redisson_lock_token:{job}")?);
    assert!(next_token.trim().parse::<u64>()? > token);

    let killed = store.muster_lock(&["--wait=0", "job"], "kill -KILL $$")?;
    assert_eq!(outcome(killed).await?.0, Some(137));
    Ok(locks.try_acquire("job").await?.release().await?)
}

#[tokio::test]
async fn stops_the_command_and_its_children_when_the_lock_is_lost() -> Result<()> {
    let redis = Redis::start(&[]).await?;
    let proxy = Proxy::to(redis.addr).await?;
    let url = format!("redis://{}", proxy.addr());
    let plain = Store::Redis(url.clone()).muster_lock(&["--lease=2s", "plain"], STUBBORN)?;
    let at_terminal = lock_at_a_terminal(&url, STUBBORN)?;
    let children = [child_of(&plain).await?, child_of(&at_terminal).await?];

    proxy.hang();
    let (code, log) = outcome(plain).await?;
    ensure!(code == Some(76) && log.contains("could not be renewed in time"), "{code:?}: {log}");
    at_terminal.logged("status 76").await?;
    let (first, second) = (ends(children[0]), ends(children[1]));
    tokio::time::timeout(PATIENCE / 2, async { tokio::try_join!(first, second) }).await??;
    Ok(())
}

#[tokio::test]
async fn the_command_does_not_outlive_muster_lock() -> Result<()> {
    let redis = Redis::start(&[]).await?;
    let store = Store::Redis(redis.url());
    let locks = store.connect().await?;
    for (signal, code) in [(Signal::TERM, Some(143)), (Signal::KILL, None)] {
        let mut holder = store.muster_lock(&["--lease=60s", "job"], STUBBORN)?;
        let child = child_of(&holder).await?;
        assert_held(&locks, "job").await?;
        holder.signal(signal)?;
        assert_eq!(holder.exited().await?.code(), code);
        tokio::time::timeout(PATIENCE / 2, ends(child)).await??;
        assert_eq!(redis.cli("EXISTS job")? == "1", signal == Signal::KILL);
    }
    Ok(())
}

#[tokio::test]
async fn nor_does_a_command_outside_its_process_group() -> Result<()> {
    let redis = Redis::start(&[]).await?;
    // The script's parent is `muster lock`. `timeout` makes a process group of its own.
    let script = r#"timeout 90 sleep 90 & echo "child $!"; sleep 1; kill -KILL $PPID; wait"#;
    let plain = Store::Redis(redis.url()).muster_lock(&["plain"], script)?;
    for holder in [plain, lock_at_a_terminal(&redis.url(), script)?] {
        tokio::time::timeout(PATIENCE / 2, ends(child_of(&holder).await?)).await??;
    }
    Ok(())
}

#[tokio::test]
async fn explains_what_it_cannot_do() -> Result<()> {
    let redis = Redis::start(&[]).await?;
    let (url, nobody) = (redis.url(), format!("127.0.0.1:{}", free_port()?));
    for (words, code, cause) in [
        (format!("--redis {url} job -- no-such-command"), 127, "cannot run no-such-command"),
        (format!("--redis {url} job -- /dev/null"), 126, "Permission denied"),
        (format!("--redis {url} --lease 1ms job -- true"), 2, "from 100ms to 30 days"),
        (format!("--redis {url} --wait 5 job -- true"), 2, "time unit needed"),
        (format!("--redis {url} --zookeeper {nobody} job -- true"), 2, "cannot be used with"),
        (format!("--redis redis://:hunter2@{nobody} job -- true"), 69, "Connection refused"),
        (format!("--redis {nobody} job -- true"), 69, "must start with redis://"),
        (format!("--zookeeper ann:hunter2@{nobody} job -- true"), 69, "no available hosts"),
    ] {
        let mut command = Command::new(binary("muster")?);
        command.env_clear().env("PATH", "/bin").arg("lock").args(words.split(' '));
        let (status, log) = outcome(Process::spawn("muster lock", command)?).await?;
        ensure!(
            status == Some(code) && log.contains(cause) && !log.contains("hunter2"),
            "{words}: {status:?}, {log}"
        );
        ensure!(redis.cli("EXISTS job")? == "0");
    }
    Ok(())
}
