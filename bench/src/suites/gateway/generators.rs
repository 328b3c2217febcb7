//! Load from `wrk` and `h2load`, which take less of the shared cores than the benchmark's own driver would.

use std::{fs, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;

/// Has `wrk` print exact counts.
const SUMMARY: &str = "function done(summary) local e = summary.errors
    print(string.format('\\n%d answered, %d received, %d failed',
        summary.requests, summary.bytes, e.connect + e.read + e.write + e.status + e.timeout)) end";

/// One kind of request, repeated in a closed loop.
#[derive(Clone, Copy)]
pub(super) struct Traffic<'a> {
    pub(super) path: &'a str,
    pub(super) connections: usize,
    /// For HTTP/2, how many requests each connection has in flight.
    pub(super) streams: Option<usize>,
    pub(super) headers: &'a [&'a str],
    /// A request with a body is a `POST`.
    pub(super) body: Option<&'a Path>,
    pub(super) reply_bytes: usize,
}

impl Traffic<'_> {
    /// Returns how many requests were answered. It is an error if any failed, or if the replies were too short.
    pub(super) async fn send(self, folder: &Path, url: &str, time: Duration) -> Result<u64> {
        let mut command = Command::new(if self.streams.is_some() { "h2load" } else { "wrk" });
        command.args(["-t", "1", "-c", &self.connections.to_string()]);
        command.args(self.headers.iter().flat_map(|header| ["-H", header]));
        command.stdout(Stdio::piped()).kill_on_drop(true);
        let url = format!("{url}{}", self.path);
        let (printed, [answered, received, failed]) = match self.streams {
            Some(streams) => self.h2load(command, streams, &url, time).await?,
            None => self.wrk(command, folder, &url, time).await?,
        };
        let is_whole = received >= answered * self.reply_bytes as u64;
        ensure!(
            answered > 0 && failed == 0 && is_whole,
            "not every request was served:\n{printed}"
        );
        Ok(answered)
    }

    async fn wrk(
        self,
        mut command: Command,
        folder: &Path,
        url: &str,
        time: Duration,
    ) -> Result<(String, [u64; 3])> {
        let post = self.body.map(|file| {
            format!("wrk.method = 'POST' wrk.body = io.open('{}'):read('*a')", file.display())
        });
        let script = folder.join("wrk.lua");
        fs::write(&script, format!("{SUMMARY}\n{}", post.unwrap_or_default()))?;
        let child = command.args(["-d", "10", "-s"]).arg(script).arg(url).spawn();
        let child = child.context("cannot run wrk; see `tests/interop/install proxies`")?;
        // It counts only in whole seconds, but reports when it is interrupted.
        tokio::time::sleep(time).await;
        let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        kill_process(pid.context("wrk has ended")?, Signal::INT)?;
        let printed = String::from_utf8(child.wait_with_output().await?.stdout)?;
        let count = |word| number_before(&printed, word);
        let counts = [count(" answered")?, count(" received")?, count(" failed")?];
        Ok((printed, counts))
    }

    async fn h2load(
        self,
        mut command: Command,
        streams: usize,
        url: &str,
        time: Duration,
    ) -> Result<(String, [u64; 3])> {
        command.args(["-m", &streams.to_string(), "-D", &format!("{}ms", time.as_millis())]);
        if let Some(file) = self.body {
            command.arg("-d").arg(file);
        }
        let output = command.arg(url).output().await;
        let output = output.context("cannot run h2load; see `tests/interop/install proxies`")?;
        let printed = String::from_utf8(output.stdout)?;
        let count = |word| number_before(&printed, word);
        let counts = [count(" succeeded")?, count(") data")?, count(" failed")?];
        Ok((printed, counts))
    }
}

fn number_before(printed: &str, word: &str) -> Result<u64> {
    let digits = printed.split_once(word).and_then(|(before, _)| {
        before.rsplit(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
    });
    digits.with_context(|| format!("no number comes before {word:?} in:\n{printed}"))
}
