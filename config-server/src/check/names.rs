//! Works out, from the names of files, which applications and profiles `muster config check` should try to load.

use std::collections::{BTreeMap, BTreeSet};

use crate::selector::{SHARED, Selector};

const DEFAULT: &str = "default";

/// By each file's name without its extension, the profiles that its documents name.
#[derive(Debug, Default)]
pub(super) struct Names(BTreeMap<String, BTreeSet<String>>);

impl Names {
    pub(super) fn add<'a>(&mut self, path: &str, profiles: impl Iterator<Item = &'a str>) {
        let name = path.rsplit('/').next().unwrap_or(path);
        let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
        self.0.entry(stem.to_owned()).or_default().extend(profiles.map(str::to_owned));
    }

    /// Adds the files of `folder`. Shared files in a subfolder are taken for those of an application of its name, as
    /// under the search path `{application}`.
    pub(super) fn absorb(&mut self, other: Self, folder: &str) {
        let owner = folder.rsplit('/').find(|name| !name.is_empty());
        for (stem, profiles) in other.0 {
            let stem = match (owner, stem.strip_prefix(SHARED)) {
                (Some(owner), Some(rest)) if rest.is_empty() || rest.starts_with('-') => {
                    self.0.entry(owner.to_owned()).or_default();
                    format!("{owner}{rest}")
                }
                _ => stem,
            };
            self.0.entry(stem).or_default().extend(profiles);
        }
    }

    /// The requests that reach each file and document. `a-b` is the application `a-b`, and also the profile `b` if `a`
    /// has a file: only a request tells them apart.
    pub(super) fn own_requests(&self) -> BTreeSet<(&str, &str)> {
        let mut requests = BTreeSet::new();
        for (stem, named) in &self.0 {
            let splits = stem.match_indices('-').map(|(at, _)| (&stem[..at], &stem[at + 1..]));
            requests
                .extend(splits.filter(|(name, _)| *name == SHARED || self.0.contains_key(*name)));
            if !stem.starts_with("application-") {
                let profiles = named.iter().map(String::as_str).chain([DEFAULT]);
                requests.extend(profiles.map(|profile| (stem.as_str(), profile)));
            }
        }
        requests
    }

    /// Those, and each application under the shared files' profiles too.
    pub(super) fn requests(&self) -> BTreeSet<(String, String)> {
        let own = self.own_requests();
        let shared: Vec<_> = own.iter().filter(|(name, _)| *name == SHARED).collect();
        let applications = own.iter().filter(|(_, profile)| *profile == DEFAULT);
        let crossed = applications
            .flat_map(|(name, _)| shared.iter().map(move |(_, profile)| (*name, *profile)));
        crossed
            .chain(own.iter().copied())
            .filter(|&(name, profile)| Selector::new(name.into(), profile.into(), None).is_ok())
            .map(|(name, profile)| (name.to_owned(), profile.to_owned()))
            .collect()
    }
}
