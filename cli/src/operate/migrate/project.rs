//! Finds the modules of a project that are Spring Cloud's servers.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use muster_properties::{Charset, File, Format, Setting};
use serde::Serialize;

use super::{
    build::{self, read_text},
    java::Source,
};
use crate::operate::output::note;

/// Folders of built or fetched files.
const SKIPPED: [&str; 5] = ["build", "node_modules", "out", "src", "target"];

/// In the order in which they are replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Eureka,
    Config,
    Gateway,
    Turbine,
    Dashboard,
}

/// What shows each kind: parts of a library's name, the beginnings of annotations, and keys.
const SIGNS: [(Kind, [&[&str]; 3]); 5] = [
    (Kind::Eureka, [&["eureka-server"], &["@EnableEurekaServer"], &["eureka.server"]]),
    (
        Kind::Config,
        [&["cloud-config-server"], &["@EnableConfigServer"], &["spring.cloud.config.server"]],
    ),
    (
        Kind::Gateway,
        [
            &[
                "cloud-starter-gateway",
                "cloud-gateway-server",
                "starter-zuul",
                "starter-netflix-zuul",
            ],
            &["@EnableZuul"],
            &["spring.cloud.gateway", "zuul"],
        ],
    ),
    (Kind::Turbine, [&["netflix-turbine", "starter-turbine"], &["@EnableTurbine"], &["turbine"]]),
    (Kind::Dashboard, [&[], &["@EnableHystrixDashboard"], &[]]),
];

pub(super) struct Module {
    pub(super) folder: PathBuf,
    /// Where its Spring files are.
    pub(super) resources: PathBuf,
    /// The file to start from.
    pub(super) file: Option<PathBuf>,
    /// Every profile that its files name.
    pub(super) profiles: BTreeSet<String>,
    /// Its libraries, as `group:artifact`, with those that it inherits.
    pub(super) libraries: Vec<String>,
    pub(super) sources: Vec<Source>,
    pub(super) kinds: Vec<Kind>,
}

/// The servers at or under `root`. A folder that has only a server's Spring files counts too, if it is `root` itself.
pub(super) fn modules(root: &Path) -> anyhow::Result<Vec<Module>> {
    let mut modules = Vec::new();
    for folder in walk(root, &SKIPPED)?.0 {
        let main = folder.join("src/main");
        if main.is_dir() {
            modules.push(Module::read(root, folder, main.join("resources"))?);
        }
    }
    if modules.is_empty() {
        modules.push(Module::read(root, root.to_owned(), root.to_owned())?);
    }
    modules.retain(|module| !module.kinds.is_empty());
    Ok(modules)
}

impl Module {
    fn read(root: &Path, folder: PathBuf, resources: PathBuf) -> anyhow::Result<Self> {
        let mut sources = Vec::new();
        for language in ["java", "kotlin", "groovy"].map(|it| folder.join("src/main").join(it)) {
            let files = if language.is_dir() { walk(&language, &[])?.1 } else { Vec::new() };
            for path in files.into_iter().filter(|path| Source::is_one(path)) {
                sources.push(Source::new(&path, &read_text(&path)?));
            }
        }
        let own_libraries = build::libraries(&folder)?;
        let (files, mut profiles, mut keys) =
            (spring_files(&resources), BTreeSet::new(), Vec::new());
        let mut unreadable = Vec::new();
        for (path, profile) in &files {
            profiles.extend(profile.clone());
            let file = match parse(path) {
                Ok(file) => file,
                Err(error) => {
                    unreadable.push(format!("{}: {error}", path.display()));
                    continue;
                }
            };
            profiles.extend(file.profiles().map(str::to_owned));
            let written = file.documents().flat_map(|document| document.keys());
            keys.extend(written.map(|key| Setting { key: key.clone(), origin: String::new() }));
        }
        let has_library = |part: &&str| own_libraries.iter().any(|it| it.contains(part));
        let has_annotation = |name: &&str| sources.iter().any(|it| it.text.contains(name));
        let has_key = |prefix: &&str| keys.iter().any(|key| key.is_under(prefix));
        let kinds = SIGNS.iter().filter(|(kind, [libraries, annotations, prefixes])| {
            // Clients often have stray keys of their servers. A gateway needs no annotation, and its library may be
            // behind one of the company's own.
            let trusts_keys = *kind == Kind::Gateway || own_libraries.is_empty();
            libraries.iter().any(has_library)
                || annotations.iter().any(has_annotation)
                || (trusts_keys && prefixes.iter().any(has_key))
        });
        let kinds: Vec<_> = kinds.map(|(kind, _)| *kind).collect();
        // A server's own check reports such a file.
        for fault in unreadable.iter().filter(|_| kinds.is_empty() && own_libraries.is_empty()) {
            note(format!("muster: cannot tell whether this is a server's file: {fault}"));
        }
        let mut libraries = own_libraries;
        for parent in folder.ancestors().skip(1).take_while(|it| it.starts_with(root)) {
            libraries.extend(build::libraries(parent)?);
        }
        // A file for all profiles stands for its whole folder. One for a profile would also switch that on.
        let file = files.into_iter().min_by_key(|(_, profile)| profile.is_some()).map(|it| it.0);
        Ok(Self { folder, resources, file, profiles, libraries, sources, kinds })
    }

    /// The name of its folder.
    pub(super) fn name(&self) -> String {
        self.folder.file_name().unwrap_or(self.folder.as_os_str()).to_string_lossy().into_owned()
    }

    /// The first of its libraries whose name has one of `parts`.
    pub(super) fn library(&self, parts: &[&str]) -> Option<&str> {
        let mut names = self.libraries.iter().map(String::as_str);
        names.find(|name| parts.iter().any(|part| name.contains(part)))
    }
}

/// The `application*` and `bootstrap*` files, each with the profile in its name.
fn spring_files(resources: &Path) -> Vec<(PathBuf, Option<String>)> {
    let in_folder = |folder: PathBuf| list(&folder).unwrap_or_default();
    let named = |path: PathBuf| {
        let stem = path.file_stem()?.to_str()?;
        let (name, profile) =
            stem.split_once('-').map_or((stem, None), |it| (it.0, Some(it.1.to_owned())));
        let is_usual = matches!(name, "application" | "bootstrap")
            && matches!(path.extension()?.to_str()?, "yml" | "yaml" | "properties");
        (is_usual && path.is_file()).then_some((path, profile))
    };
    let found: Vec<_> = in_folder(resources.to_owned()).into_iter().filter_map(named).collect();
    if found.is_empty() {
        return in_folder(resources.join("config")).into_iter().filter_map(named).collect();
    }
    found
}

fn parse(path: &Path) -> anyhow::Result<File> {
    let format = Format::of_path(&path.to_string_lossy()).context("it is not a property file")?;
    Ok(File::parse(&fs::read(path)?, format, Charset::Utf8)?)
}

/// The folders at and under `root`, and their files. It follows no link to a folder, and enters no hidden one.
pub(super) fn walk(root: &Path, skipped: &[&str]) -> anyhow::Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let (mut folders, mut files, mut next) = (vec![root.to_owned()], Vec::new(), 0);
    while let Some(folder) = folders.get(next) {
        next += 1;
        for path in list(folder).with_context(|| format!("cannot list {}", folder.display()))? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if path.is_file() {
                files.push(path);
            } else if path.is_dir()
                && !path.is_symlink()
                && !name.starts_with('.')
                && !skipped.contains(&&*name)
            {
                folders.push(path);
            }
        }
    }
    Ok((folders, files))
}

fn list(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<std::io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
