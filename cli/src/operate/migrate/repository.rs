//! The configuration repository on this disk, which stands in for the config server that the other servers ask.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_config::{ConfigSettings, Settings};
use muster_properties::{Disk, Fault, File, Files, Format, Layer, Request, Source};
use muster_server_kit::ServerFlags;
use wildmatch::WildMatch;

use super::project::{Kind, Module, walk};

pub(super) struct Repository {
    root: PathBuf,
    /// Lowest precedence first. The root is the empty one.
    search_paths: Vec<String>,
}

impl Repository {
    /// The `given` folder, or else the one that the project's config server names. That server also says where in it
    /// to search.
    pub(super) async fn find(
        modules: &[Module],
        flags: &ServerFlags,
        given: Option<PathBuf>,
    ) -> Option<Self> {
        let mut servers = modules.iter().filter(|module| module.kinds.contains(&Kind::Config));
        let mut settings = ConfigSettings::default();
        if let Some(file) = servers.find_map(|module| module.file.as_ref()) {
            let found = Settings::check_spring(file, flags, |_, _| Ok(Vec::new())).await;
            settings = found.map_or(settings, |found| found.settings.own);
        }
        let ConfigSettings { git, folder, .. } = settings;
        if given.is_none() && folder.path.is_dir() {
            return Some(Self { root: folder.path, search_paths: folder.search_paths });
        }
        let uri = git.uri.expose();
        let checkout =
            uri.strip_prefix("file:").map(|path| path.strip_prefix("//").unwrap_or(path));
        let checkout = checkout.map(PathBuf::from).filter(|path| path.join(".git").exists());
        let search_paths = [String::new()].into_iter().chain(git.search_paths).collect();
        Some(Self { root: given.or(checkout)?, search_paths })
    }

    /// What a config server would answer, highest first. Values stay encrypted.
    pub(super) fn read(&self, application: &str, profiles: &str) -> anyhow::Result<Vec<Layer>> {
        let words = |list: &str| Vec::from_iter(list.split(',').map(|word| word.trim().to_owned()));
        let (names, profiles) = (words(application), words(profiles));
        let folders = walk(&self.root, &[])?.0;
        let folders: Vec<_> =
            folders.iter().filter_map(|it| it.strip_prefix(&self.root).ok()?.to_str()).collect();
        let mut locations = Vec::new();
        for path in &self.search_paths {
            let path = path.trim_matches('/').replace("{application}", application);
            for profile in &profiles {
                let pattern = WildMatch::new(&path.replace("{profile}", profile));
                for folder in folders.iter().filter(|folder| pattern.matches(folder)) {
                    let location =
                        if folder.is_empty() { String::new() } else { format!("{folder}/") };
                    if !locations.contains(&location) {
                        locations.push(location);
                    }
                }
            }
        }
        let request = Request::server(&names, &profiles, &locations);
        let loaded = muster_properties::load(&mut Under(&self.root), &request)?;
        let layer = |source: Source| {
            Layer::new(self.root.join(source.path).display().to_string(), source.properties)
        };
        Ok(loaded.sources.into_iter().map(layer).collect())
    }
}

/// The files under a folder.
struct Under<'a>(&'a Path);

impl Files for Under<'_> {
    fn read(&mut self, path: &str, format: Format) -> Result<Option<Arc<File>>, Fault> {
        Disk.read(&self.0.join(path).to_string_lossy(), format)
    }
}
