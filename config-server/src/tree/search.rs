//! Expands search paths, with their placeholders and wildcards, to the folders in which an application's files may be.

use std::{
    path::PathBuf,
    sync::{Arc, LazyLock},
};

use indexmap::IndexSet;
use wildmatch::WildMatch;

use super::{Index, Indexes, Tree, TreeError};
use crate::{
    error::ReadError,
    selector::{Selector, fill},
};

/// Bounds what one request's wildcards may visit.
const MAX_VISITS: usize = 100_000;

/// What can be said of a repository or folder without reading it.
#[derive(Debug)]
pub(crate) struct Layout {
    /// The URI without credentials, or `file:` and the folder.
    pub(crate) location: String,
    pub(crate) search_paths: SearchPaths,
    /// The applications whose names are in the URI, and which therefore own every file.
    pub(crate) owner: Option<String>,
    /// Whether it is a plain folder, whose labels name subfolders.
    pub(crate) is_folder: bool,
    pub(crate) skips_unknown_labels: bool,
}

impl Layout {
    pub(crate) fn of_folder(location: String, search_paths: SearchPaths) -> Self {
        Self { location, search_paths, owner: None, is_folder: true, skips_unknown_labels: false }
    }
}

/// Folder names with placeholders and Ant wildcards, lowest precedence first. The root is `""`.
#[derive(Clone, Debug)]
pub(crate) struct SearchPaths {
    templates: Vec<String>,
    /// Each folder's subfolder that is named after the label is searched too.
    label_folders: bool,
    indexes: Arc<LazyLock<Indexes>>,
}

/// The folders that are searched for one request, lowest precedence first.
pub(crate) struct Folders(Vec<Matched>);

enum Matched {
    Named(Vec<String>),
    Wildcard(Arc<Index>),
}

impl Folders {
    /// Those in which a path that starts with one of `prefixes` may exist. Each ends in `/`, except for the root.
    pub(crate) fn that_may_hold(&self, prefixes: &[String]) -> Vec<String> {
        let mut folders = IndexSet::new();
        for matched in &self.0 {
            match matched {
                Matched::Named(named) => folders.extend(named.iter().cloned()),
                Matched::Wildcard(index) => folders.extend(index.folders_with(prefixes)),
            }
        }
        folders.into_iter().collect()
    }
}

impl SearchPaths {
    pub(crate) fn new(root: bool, paths: &[String], label_folders: bool) -> anyhow::Result<Self> {
        let mut templates = IndexSet::new();
        templates.extend(root.then(String::new));
        for path in paths {
            let parts: Vec<_> = parts(path.trim()).filter(|&part| part != ".").collect();
            anyhow::ensure!(!parts.contains(&".."), "the search path {path:?} must not hold `..`");
            templates.insert(parts.join("/"));
        }
        let indexes = Arc::new(LazyLock::<Indexes>::new(Indexes::new));
        Ok(Self { templates: templates.into_iter().collect(), label_folders, indexes })
    }

    pub(crate) fn templates(&self) -> impl Iterator<Item = &str> {
        self.templates.iter().map(String::as_str)
    }

    /// The folders that exist.
    pub(crate) fn expand(
        &self,
        tree: &mut dyn Tree,
        selector: &Selector,
        label: &str,
    ) -> Result<Folders, ReadError> {
        let mut patterns = IndexSet::new();
        for template in self.templates() {
            for profile in selector.profiles() {
                patterns.extend(
                    selector.applications().map(|name| fill(template, name, profile, label)),
                );
            }
        }
        if self.label_folders {
            let fixed = self.templates().filter(|template| !template.contains('{'));
            patterns.extend(fixed.map(|template| format!("{template}/{label}")));
        }
        let mut visits = 0;
        let matched = patterns.iter().map(|pattern| {
            if !is_pattern(pattern) {
                return matching_folders(tree, pattern, &mut visits).map(Matched::Named);
            }
            let index = tree.index(pattern, &self.indexes)?;
            visit(&mut visits, index.visits)?;
            Ok(Matched::Wildcard(index))
        });
        matched.collect::<Result<_, _>>().map(Folders).map_err(|error| match error {
            TreeError::Refused(message) => ReadError::Invalid(message),
            TreeError::Storage(error) => error,
        })
    }

    /// Whether `folder` could be searched for some request.
    pub(crate) fn could_search(&self, folder: &str) -> bool {
        self.templates().any(|template| {
            let pattern = fill(template, "*", "*", "*");
            Self::matches(&pattern, folder)
                || (self.label_folders && Self::matches(&format!("{pattern}/**"), folder))
        })
    }

    /// Whether a path matches an Ant pattern.
    pub(crate) fn matches(pattern: &str, path: &str) -> bool {
        fn matches(pattern: &[&str], path: &[&str]) -> bool {
            match (pattern, path) {
                (["**", rest @ ..], _) => (0..=path.len()).any(|skip| matches(rest, &path[skip..])),
                ([part, rest @ ..], [name, deeper @ ..]) => {
                    WildMatch::new(part).matches(name) && matches(rest, deeper)
                }
                _ => pattern.is_empty() && path.is_empty(),
            }
        }
        matches(&parts(pattern).collect::<Vec<_>>(), &parts(path).collect::<Vec<_>>())
    }
}

/// The folders of a search path that come before its first placeholder or wildcard.
pub(crate) fn fixed_part(template: &str) -> PathBuf {
    parts(template).take_while(|part| !is_pattern(part)).collect()
}

/// Whether a search path stands for more than one folder.
fn is_pattern(path: &str) -> bool {
    path.contains(['{', '*', '?'])
}

fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|part| !part.is_empty())
}

fn visit(visits: &mut usize, more: usize) -> Result<(), TreeError> {
    *visits += more;
    if *visits > MAX_VISITS {
        return Err(TreeError::Refused(format!(
            "the search paths visit over {MAX_VISITS} folders"
        )));
    }
    Ok(())
}

pub(super) fn matching_folders(
    tree: &mut dyn Tree,
    pattern: &str,
    visits: &mut usize,
) -> Result<Vec<String>, TreeError> {
    let parts: Vec<_> = parts(pattern).collect();
    let mut found = Vec::new();
    let mut pending = vec![(String::new(), parts.as_slice())];
    while let Some((folder, parts)) = pending.pop() {
        visit(visits, 1)?;
        let inside = |name: &str| format!("{folder}{name}/");
        match parts {
            [] => {
                if tree.is_folder(&folder)? {
                    found.push(folder);
                }
            }
            ["**", rest @ ..] => {
                pending.extend(tree.subfolders(&folder)?.iter().map(|name| (inside(name), parts)));
                pending.push((folder, rest));
            }
            [part, rest @ ..] if is_pattern(part) => {
                let (part, names) = (WildMatch::new(part), tree.subfolders(&folder)?);
                pending.extend(
                    names.iter().filter(|name| part.matches(name)).map(|name| (inside(name), rest)),
                );
            }
            [name, rest @ ..] => pending.push((inside(name), rest)),
        }
    }
    found.sort_by(|a, b| a.split('/').cmp(b.split('/')));
    Ok(found)
}
