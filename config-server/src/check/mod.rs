//! Finds what a server would refuse in a folder of files, without serving them.

mod names;

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    path::Path,
    sync::Arc,
};

use anyhow::Context;
use muster_properties::{Format, Properties};

use self::names::Names;
use crate::{
    cipher::Cipher,
    environment::{plaintexts, policy_in},
    error::{Fault, ReadError},
    loader::Loader,
    selector::Selector,
    settings::ConfigSettings,
    tree::{DiskTree, Folder, Layout, SearchPaths, Stamps, Tree},
};

/// What [`check`] found.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Checked {
    /// How many property files there are.
    pub files: usize,
    /// In order of file and line.
    pub faults: BTreeSet<Fault>,
    /// Each application that the files speak of, with each profile that makes a difference to it.
    pub requests: BTreeSet<(String, String)>,
}

/// Parses, decrypts and loads the property files under `root`, as a server with these settings would.
///
/// It looks in the settings' search paths or, if they have none, in every folder that is not hidden.
///
/// # Errors
///
/// If a folder or a key cannot be read. What is wrong with a file is in the result.
pub fn check(root: &Path, settings: &ConfigSettings) -> anyhow::Result<Checked> {
    let mut search_paths = settings.every_search_path();
    if search_paths.is_empty() {
        search_paths.push("**".into());
    }
    let searched = SearchPaths::new(true, &search_paths, false)?;
    let root = root.canonicalize().with_context(|| format!("cannot read {}", root.display()))?;
    let folder = Folder::whole(root, Arc::new([]));
    let decrypts = !settings.encrypt.pass_through;
    let mut checker = Checker {
        folder: &folder,
        loader: Loader::new(settings.properties_charset),
        cipher: decrypts.then(|| Cipher::new(&settings.encrypt)).transpose()?,
        checked: Checked::default(),
    };
    let mut all_names = Names::default();
    let mut pending = vec![String::new()];
    while let Some(path) = pending.pop() {
        let (folders, files) = list(&folder.root, &path)?;
        pending.extend(folders);
        if searched.could_search(&path) {
            let names = checker.parse(&files)?;
            checker.load(&path, &names)?;
            all_names.absorb(names, &path);
        }
    }
    Ok(Checked { requests: all_names.requests(), ..checker.checked })
}

/// The paths of a folder's subfolders, each ending in `/`, and of its other entries.
fn list(root: &Path, folder: &str) -> anyhow::Result<(Vec<String>, Vec<String>)> {
    let (mut folders, mut files) = (Vec::new(), Vec::new());
    let on_disk = root.join(folder);
    for entry in
        fs::read_dir(&on_disk).with_context(|| format!("cannot list {}", on_disk.display()))?
    {
        let entry = entry?;
        match entry.file_name().to_str().filter(|name| !name.starts_with('.')) {
            Some(name) if entry.file_type()?.is_dir() => folders.push(format!("{folder}{name}/")),
            Some(name) => files.push(format!("{folder}{name}")),
            None => {}
        }
    }
    Ok((folders, files))
}

struct Checker<'a> {
    folder: &'a Folder,
    loader: Loader,
    cipher: Option<Cipher>,
    checked: Checked,
}

impl Checker<'_> {
    /// Covers every document, whichever profiles select it.
    fn parse(&mut self, paths: &[String]) -> Result<Names, ReadError> {
        let mut stamps = Stamps::begin();
        let mut tree = DiskTree::new(self.folder, &mut stamps)?;
        let mut names = Names::default();
        for path in paths {
            let Some(format) = Format::of_path(path) else { continue };
            if format == Format::Xml && !declares_properties(&mut tree, path) {
                continue;
            }
            match self.loader.file(&mut tree, path, format) {
                Ok(None) => continue,
                Ok(Some(file)) => {
                    file.documents().for_each(|document| self.decrypt(document, path));
                    names.add(path, file.profiles());
                }
                Err(fault) => {
                    self.checked.faults.insert(fault);
                    names.add(path, std::iter::empty());
                }
            }
            self.checked.files += 1;
        }
        Ok(names)
    }

    /// Covers what only a request shows: imports, and the keys that choose profiles.
    fn load(&mut self, path: &str, names: &Names) -> anyhow::Result<()> {
        let search_paths = SearchPaths::new(true, &[path.to_owned()], false)?;
        let layout = Arc::new(Layout::of_folder(String::new(), search_paths));
        let mut decrypted = HashSet::new();
        for (application, profile) in names.own_requests() {
            // No client can ask for a name that this refuses.
            let Ok(selector) = Selector::new(application.into(), profile.into(), None) else {
                continue;
            };
            let mut stamps = Stamps::begin();
            let mut tree = DiskTree::new(self.folder, &mut stamps)?;
            match self.loader.load(&mut tree, &layout, &selector, "", None) {
                Ok(sources) => {
                    if let Some(Err(invalid)) = policy_in(&sources) {
                        let file =
                            sources.iter().find(|it| it.has_policy()).map_or("", |it| it.path());
                        let (file, message) = (file.to_owned(), invalid.to_string());
                        self.checked.faults.insert(Fault {
                            commit: None,
                            file,
                            line: None,
                            message,
                        });
                    }
                    for source in sources {
                        if decrypted.insert(source.name.clone()) {
                            self.decrypt(&source.properties, source.path());
                        }
                    }
                }
                Err(ReadError::Broken(fault)) => {
                    self.checked.faults.insert(Arc::unwrap_or_clone(fault));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn decrypt(&mut self, document: &Properties, path: &str) {
        if let Some(cipher) = &self.cipher {
            let failures = plaintexts(document, path, cipher).filter_map(Result::err);
            self.checked.faults.extend(failures.map(|(_, fault)| fault));
        }
    }
}

/// Most XML in a repository is something else, such as `logback.xml`. Java's format must name its document type.
fn declares_properties(tree: &mut dyn Tree, path: &str) -> bool {
    let content = tree.find(path).ok().flatten().and_then(|entry| tree.read(entry).ok());
    content.is_some_and(|bytes| String::from_utf8_lossy(&bytes).contains("<!DOCTYPE properties"))
}
