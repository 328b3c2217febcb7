//! The `muster` command.

use std::{cell::Cell, fs::File, io::Write, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use muster_harness::{Launch, Server, binary, eventually};
use muster_proto::turbine::{CommandReport, turbine_client::TurbineClient};
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::{process::Command, time::sleep};

use crate::{
    MIB,
    caps::{Subject, cap_as_usual, peak_resident},
    crowd::each,
    requests::link,
    turbine::first_report,
};

limits! {
    standard_input: muster(), MIB, "1 MiB" => async |muster, bytes| {
        muster.run(&["hash-password"], &"p".repeat(bytes)).await.map(drop)
    };
    #[ignore = "needs a release build"]
    rows_of_instances: muster(), 10_000, "10000 rows" => async |muster, count| {
        let turbine = Launch::muster("muster-turbine")?.start().await?;
        let _reporting = report(&turbine, count).await?;
        let arguments = ["breakers", "cart", "--instances", "--json", "--turbine", &turbine.url()];
        let rows = eventually("every instance to be counted", async || {
            let view: Value = serde_json::from_str(&muster.run(&arguments, "").await?)?;
            let rows = view.as_array().context("no rows")?.len();
            ensure!(rows >= count.min(10_000), "there are {rows}");
            Ok(rows)
        }).await?;
        ensure!(rows == count, "there are {rows} rows");
        Ok(())
    };
}

/// Runs of the command, whose memory is looked at each millisecond.
#[derive(Default)]
struct Runs {
    peak: Cell<usize>,
}

impl Subject for Runs {
    fn peak_resident(&self) -> Result<usize> {
        Ok(self.peak.get())
    }
}

impl Runs {
    async fn run(&self, arguments: &[&str], input: &str) -> Result<String> {
        let mut file = NamedTempFile::new()?;
        file.write_all(input.as_bytes())?;
        let mut command = Command::new(binary("muster")?);
        command.args(arguments).stdin(File::open(&file)?).kill_on_drop(true);
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let id = child.id().context("it has no id")?;
        cap_as_usual(id)?;
        let watch = async {
            loop {
                self.peak.update(|peak| peak.max(peak_resident(id).unwrap_or(0)));
                sleep(Duration::from_millis(1)).await;
            }
        };
        let output = tokio::select! {
            output = child.wait_with_output() => output?,
            never = watch => never,
        };
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }
}

async fn muster() -> Result<Runs> {
    Ok(Runs::default())
}

/// So many instances report a command, for as long as the result is kept.
async fn report(turbine: &Server, instances: usize) -> Result<impl Sized + use<>> {
    let links = (0..=instances / 1000).map(|_| link(turbine)).collect::<Result<Vec<_>>>()?;
    each(0..instances, async |at| {
        let mut report = first_report();
        report.reporter.get_or_insert_default().instance_id = at.to_string();
        report.commands =
            vec![CommandReport { name: "pay".into(), window_ms: 10_000, ..Default::default() }];
        let reports = stream::iter([report]).chain(stream::pending());
        Ok(TurbineClient::new(links[at / 1000].clone()).report(reports).await?)
    })
    .await
}
