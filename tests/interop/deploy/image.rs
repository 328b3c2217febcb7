//! What a container gets from its image.

use std::fs;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Workload, deploy_folder, items, text};

/// A container of the Dockerfile's stage `target`. A list in `args` replaces the image's `CMD`.
pub(super) fn container(target: &str, args: &Value) -> Result<Workload> {
    let dockerfile = fs::read_to_string(deploy_folder().join("Dockerfile"))?;
    let instructions = |stage: &str, keyword: &str| -> Vec<&str> {
        let heading = format!(" AS {stage}");
        let lines = dockerfile.lines().skip_while(|line| !line.ends_with(&heading)).skip(1);
        let lines = lines.take_while(|line| !line.starts_with("FROM "));
        lines.filter_map(|line| line.strip_prefix(keyword)).collect()
    };
    let list = |keyword| -> Result<Vec<String>> {
        let found = instructions(target, keyword).pop();
        Ok(serde_json::from_str(found.with_context(|| format!("{target} has no {keyword}"))?)?)
    };
    let args = if args.is_array() { items(args).map(text).collect() } else { list("CMD ")? };
    let variables = instructions("base", "ENV ").into_iter().filter_map(|it| it.split_once('='));
    Ok(Workload {
        command: [list("ENTRYPOINT ")?, args].concat(),
        variables: variables.map(|(key, value)| (key.into(), value.into())).collect(),
        ..Workload::default()
    })
}

impl Workload {
    /// Stands for a read-only root: without a volume, the image's data folder cannot be written.
    pub(super) fn seal(&mut self) {
        self.mounts.push((self.variables["MUSTER_DATA_DIR"].clone(), "/dev/null/read-only".into()));
    }
}
