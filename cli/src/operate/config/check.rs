//! `muster config check`: loads a folder with the config server's own code, so that CI can find faults without a
//! server.

use std::path::{Path, PathBuf};

use muster_config::{Checked, ConfigSettings, Flags, Settings};
use muster_server_kit::ServerFlags;
use serde_json::json;

use super::{Fault, Place};
use crate::operate::{
    failure::{Exit, Failure, Outcome},
    output::{Output, counted, note},
};

#[derive(clap::Args)]
#[command(after_help = "It needs no server. Keys come from ENCRYPT_KEY or the settings.")]
pub(crate) struct Args {
    /// The configuration repository's work tree, or a plain folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Check only the top folder and these, as the server's flag names them [default: every folder]
    #[arg(long, value_name = "P[,P]")]
    search_paths: Option<String>,
    /// Take the keys, search paths and charset from the server's settings file
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// Take them from a Spring server's application.yml
    #[arg(long, value_name = "FILE")]
    spring_config: Option<PathBuf>,
    /// Leave {cipher} values unchecked, where the key is not at hand
    #[arg(long)]
    no_decrypt: bool,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let Self { dir, search_paths, settings, spring_config, no_decrypt, output } = self;
        let files =
            ServerFlags { settings, spring_config, not_serving: true, ..Default::default() };
        let flags = Flags { search_paths, ..Default::default() };
        let loaded = Settings::load(&files, &flags).await;
        let mut settings = loaded.map_err(|error| Exit::Usage.because(error))?.own;
        settings.encrypt.pass_through |= no_decrypt;
        let checked = check_folder(&dir, &settings)?;

        let faults = checked.faults.into_iter().map(|fault| Fault {
            // As a path from here, so that an editor or a CI page can follow it.
            place: Place {
                file: dir.strip_prefix(".").unwrap_or(&dir).join(fault.file).display().to_string(),
                line: fault.line,
            },
            message: fault.message,
            commit: String::new(),
        });
        let faults: Vec<_> = faults.collect();
        output.show(&json!({ "files": checked.files, "faults": faults }), |screen| {
            faults.iter().try_for_each(|fault| screen.line(fault))?;
            let (found, files) = (counted(faults.len(), "fault"), counted(checked.files, "file"));
            screen.line(format!("{found} in {files}"))
        })?;
        if faults.iter().any(|fault| fault.message.contains("ENCRYPT_KEY")) {
            note("Without the key, --no-decrypt checks all the rest.");
        }
        Ok(Exit::found_if(!faults.is_empty()))
    }
}

/// A folder with nothing to check is an error, or a wrong path would pass for a clean repository.
pub(super) fn check_folder(dir: &Path, settings: &ConfigSettings) -> Result<Checked, Failure> {
    if !dir.is_dir() {
        return Err(Exit::NotFound.because(format!("{} is not a folder", dir.display())));
    }
    let checked =
        muster_config::check(dir, settings).map_err(|error| Exit::Usage.because(error))?;
    if checked.files == 0 {
        let cause = format!("there is no YAML or .properties file in {}", dir.display());
        return Err(Exit::NotFound.because(cause));
    }
    Ok(checked)
}
