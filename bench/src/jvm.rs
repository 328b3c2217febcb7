//! Giving the Java peers their best, and showing that they had it.

use std::time::Duration;

use anyhow::Result;
use muster_harness::Launch;

use crate::{
    report::Report,
    servers::{Contender, Settings, thread_time},
};

/// With either settings Tomcat keeps a connection for more than its default of 100 requests.
pub(crate) fn set_up(launch: Launch, settings: Settings) -> Launch {
    let launch = launch.arg("--server.tomcat.max-keep-alive-requests=-1");
    match settings {
        Settings::Defaults => launch,
        // The parallel collector spends no CPU on short pauses, and the others record each request.
        Settings::Tuned => launch
            .env("JDK_JAVA_OPTIONS", "-XX:+UseParallelGC -Dio.netty.leakDetection.level=disabled")
            .args(["--logging.level.root=warn", "--management.observations.enable.all=false"]),
    }
}

/// Watches how much of some JVMs' CPU time goes to their compilers, which is little once they are warm.
#[derive(Debug)]
pub(crate) struct Compilers<'a>(Vec<(&'a Contender, [Duration; 2])>);

impl<'a> Compilers<'a> {
    pub(crate) fn watch(jvms: impl IntoIterator<Item = &'a Contender>) -> Result<Self> {
        jvms.into_iter().map(|jvm| Ok((jvm, times(jvm)?))).collect::<Result<_>>().map(Self)
    }

    pub(crate) fn report(self, report: &mut Report) -> Result<()> {
        for (jvm, [compilers_before, all_before]) in self.0 {
            let [compilers, all] = times(jvm)?;
            let share =
                compilers.saturating_sub(compilers_before).div_duration_f64(all - all_before);
            report
                .row("JIT compilers while measured, % of the JVM's CPU")
                .set(jvm.name(), [share * 100.0]);
        }
        Ok(())
    }
}

fn times(jvm: &Contender) -> Result<[Duration; 2]> {
    Ok([thread_time(jvm, "Compiler")?, jvm.cpu_time()?])
}
