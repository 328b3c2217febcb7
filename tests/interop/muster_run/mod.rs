//! `muster run` with programs that know nothing of it.

mod full;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use muster_harness::{Launch, Process, Signal, binary, eventually, free_port, http, text_of};
use rustix::process::{Pid, kill_process};

/// Serves on the port in its argument, and tells how many processes it sees, zombies included.
const SERVER: &str = "
import glob, http.server, os, signal, sys
class Census(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        processes = glob.glob('/proc/[0-9]*')
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f'parent {os.getppid()}, {len(processes)} processes'.encode())
signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
os.system('true & true &')
http.server.HTTPServer(('127.0.0.1', int(sys.argv[1])), Census).serve_forever()
";

#[tokio::test]
async fn as_a_containers_first_process_it_reaps_orphans_and_obeys_sigterm() -> Result<()> {
    let (registry, port) =
        (Launch::muster("muster-registry")?.start().await?, free_port()?.to_string());
    let mut container = Command::new("unshare");
    container.args(["--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]);
    container.arg(binary("muster")?).args(["run", "stock", "--port", &port, "--health", "/"]);
    container.args(["--registry", &registry.url(), "--", "python3", "-c", SERVER, &port]);
    let mut container = Process::spawn("muster run", container)?;
    registry.logged("instance registered service=stock").await?;
    eventually("no process but the two", async || {
        let seen = text_of(http().get(format!("http://127.0.0.1:{port}/"))).await?;
        ensure!(seen == "parent 1, 2 processes", "{seen}");
        Ok(())
    })
    .await?;

    let id = container.pid();
    let first = std::fs::read_to_string(format!("/proc/{id}/task/{id}/children"))?;
    kill_process(Pid::from_raw(first.trim().parse()?).context("no process")?, Signal::TERM)?;
    assert_eq!(container.exited().await?.code(), Some(3));
    container.logged("drained").await?;
    assert_eq!(registry.get("/eureka/apps/STOCK").send().await?.status(), 404);
    Ok(())
}
