//! `muster migrate check`: what would become of a Spring project's servers. It reads their files with the servers' own
//! code, and their builds and sources for what files do not show.

mod build;
mod code;
mod java;
mod libraries;
mod project;
mod report;
mod repository;
mod restate;
mod server;

use std::path::PathBuf;

use muster_server_kit::ServerFlags;
use serde_json::json;

use self::{repository::Repository, server::Check};
use super::{
    failure::{Exit, Outcome},
    output::{Output, counted},
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Say what carries over from a Spring project's servers, and what needs a decision. Exits with 1 if anything does
    Check(Args),
}

#[derive(clap::Args)]
#[command(after_help = "It only reads files, and contacts no server.")]
pub(crate) struct Args {
    /// The project's folder, or one module's
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The active profiles, in place of those that the files choose
    #[arg(long, value_name = "P[,P]", value_delimiter = ',')]
    profile: Vec<String>,
    /// A checkout of the configuration repository [default: the folder that the project's config server serves]
    #[arg(long, value_name = "DIR")]
    config_repo: Option<PathBuf>,
    /// Keys that the servers will be told to ignore, with the flag of this name
    #[arg(long, value_name = "KEY[,KEY]")]
    ignore_spring_keys: Option<String>,
    /// The classes and libraries that you have dealt with, by the names that the report gives in brackets, or whole modules
    #[arg(long, value_name = "NAME[,NAME]", value_delimiter = ',')]
    decided: Vec<String>,
    #[command(flatten)]
    output: Output,
}

impl Command {
    pub(super) async fn run(self) -> Outcome {
        let Self::Check(Args { dir, profile, config_repo, ignore_spring_keys, decided, output }) =
            self;
        if let Some(missing) = config_repo.iter().chain([&dir]).find(|dir| !dir.is_dir()) {
            return Err(Exit::NotFound.because(format!("{} is not a folder", missing.display())));
        }
        let modules = project::modules(&dir).map_err(|error| Exit::Usage.because(error))?;
        if modules.is_empty() {
            let cause = format!(
                "there is no Eureka, config, gateway or Turbine server in {}",
                dir.display()
            );
            return Err(Exit::NotFound
                .because(cause)
                .hint("Give the folder that has the servers' src/main, or a folder above it."));
        }
        let flags = ServerFlags { profile, ignore_spring_keys, ..Default::default() };
        let repository = Repository::find(&modules, &flags, config_repo).await;
        let check = Check { root: &dir, flags, repository, decided };
        let mut reports = Vec::new();
        for module in modules.iter().filter(|module| !check.is_decided(&module.name())) {
            for &kind in &module.kinds {
                reports.push(check.server(module, kind).await);
            }
        }
        reports.sort_by_key(|report| report.kind);

        let decisions: usize = reports.iter().map(|report| report.decisions.len()).sum();
        output.show(&json!({ "servers": reports, "decisions": decisions }), |screen| {
            reports.iter().try_for_each(|report| report.show(screen))?;
            let (servers, decisions) =
                (counted(reports.len(), "server"), counted(decisions, "decision"));
            screen.line(format!("{servers}, {decisions} to take"))
        })?;
        Ok(Exit::found_if(decisions > 0))
    }
}
