//! Showing that the Java peers were warm when they were measured.

use std::time::Duration;

use anyhow::Result;

use crate::{
    report::Report,
    servers::{Contender, thread_time},
};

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
