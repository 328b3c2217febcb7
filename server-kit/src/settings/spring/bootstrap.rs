//! Spring's `bootstrap` mode, in which a config server reads its own settings from the repository that it serves.

use anyhow::Context;
use muster_properties::Layer;

use super::{SpringFile, common, local::LocalFiles, remote::application_and_profiles};
use crate::{Overrides, OwnSettings, Settings};

pub(super) const SWITCH: &str = "spring.cloud.config.server.bootstrap";
/// The keys that say whose settings to read.
pub(super) const SELECTING_KEYS: [&str; 3] =
    ["spring.cloud.config.name", "spring.cloud.config.profile", "spring.cloud.config.label"];

/// What the server's sources hold for it, highest first. It fails if they cannot be read, since the local files often
/// have a weak password that the repository replaces.
pub(super) async fn read<T: OwnSettings>(
    files: &LocalFiles,
    imported: &[Layer],
    complete: impl Fn(Overrides) -> anyhow::Result<Settings<T>>,
) -> anyhow::Result<Vec<Layer>> {
    let environment = files.environment(imported.to_vec());
    if environment.get(SWITCH)? != Some(true) {
        return Ok(Vec::new());
    }
    // Only what finds the sources and their clones is mapped. Other keys may refer to values that the sources hold.
    let settings = {
        let mut spring = SpringFile::new(&environment, files);
        common::map_listen(&mut spring)?;
        T::from_spring(&mut spring)?;
        SpringFile::refuse(&spring.problems)?;
        complete(spring.overrides)?
    };
    let (application, profiles) = application_and_profiles(&environment, files)?;
    let label: Option<String> = environment.get("spring.cloud.config.label")?;
    let layers = T::bootstrap(settings, &application, &profiles, label.as_deref()).await;
    layers.with_context(|| format!("{SWITCH} is on, but the server's own settings cannot be read"))
}
