//! Finds a plain file that is asked for by name, such as `nginx.conf`, in an application's repositories and folders.

use std::{collections::BTreeSet, sync::Arc};

use indexmap::IndexSet;
use muster_properties::Format;

use crate::{
    access::names_in,
    environment::{Environment, Origin, SourceFile},
    error::ReadError,
    selector::Selector,
    store::Store,
    tree::{Folders, Stamps, Tree, TreeError},
};

#[derive(Debug)]
pub(crate) struct Found {
    pub(crate) file: SourceFile,
    /// The applications with properties of their own that the file, or a folder above it, is named after.
    pub(crate) namesakes: Vec<String>,
    pub(crate) commit: Option<String>,
    pub(crate) content: Vec<u8>,
}

/// Looks in the commits and folders that `environment` came from, so that a file and its placeholders agree.
///
/// Unlike properties, the first folder and the first profile win, as in Spring; `last_folder_first` turns
/// the former round. Blocks.
pub(crate) fn find(
    stores: &[Arc<Store>],
    environment: &Environment,
    selector: &Selector,
    path: &str,
    last_folder_first: bool,
) -> Result<Found, ReadError> {
    for origin in environment.origins.iter().flat_map(|labels| labels.iter().rev()) {
        if let Some(layout) = &origin.layout
            && let Some(store) = stores.iter().find(|store| Arc::ptr_eq(&store.layout, layout))
            && let Some(found) =
                store.note_damage(find_in(store, origin, selector, path, last_folder_first))?
        {
            return Ok(found);
        }
    }
    Err(missing(path, "there is no such file"))
}

fn find_in(
    store: &Store,
    origin: &Origin,
    selector: &Selector,
    path: &str,
    last_folder_first: bool,
) -> Result<Option<Found>, ReadError> {
    let refuse = |error| match error {
        TreeError::Refused(reason) => missing(path, &reason),
        TreeError::Storage(error) => error,
    };
    let (commit, mut stamps) = (origin.commit.clone(), Stamps::begin());
    let checkout = store.check_out(Some(commit.as_ref().unwrap_or(&origin.label)))?;
    let mut tree = checkout.tree(checkout.commit.filter(|_| commit.is_some()), &mut stamps)?;
    let searched = store.layout.search_paths.expand(&mut *tree, selector, &origin.label)?;
    let names = Vec::from_iter(variants(path, selector));
    let mut folders = searched.that_may_hold(&names);
    if last_folder_first {
        folders.reverse();
    }
    for path in
        folders.iter().flat_map(|folder| names.iter().map(move |it| format!("{folder}{it}")))
    {
        if let Some(entry) = tree.find(&path).map_err(refuse)? {
            let real_path = Some(entry.real_path.clone());
            let file = SourceFile { layout: Arc::clone(&store.layout), path, real_path };
            let namesakes = namesakes(&mut *tree, &searched, &file);
            let content = tree.read(entry).map_err(refuse)?;
            return Ok(Some(Found { file, namesakes, commit, content }));
        }
    }
    Ok(None)
}

fn missing(path: &str, reason: &str) -> ReadError {
    ReadError::NotFound(format!("{path} is not served: {reason}"))
}

fn namesakes(tree: &mut dyn Tree, searched: &Folders, file: &SourceFile) -> Vec<String> {
    let mut has_properties = |name: &&str| {
        let folders = searched.that_may_hold(&[format!("{name}.")]);
        let mut paths = folders.iter().flat_map(|folder| {
            Format::EXTENSIONS.map(|(extension, _)| format!("{folder}{name}.{extension}"))
        });
        // A file that cannot be read is there all the same.
        paths.any(|path| !matches!(tree.find(&path), Ok(None)))
    };
    let names: BTreeSet<_> =
        [&file.path].into_iter().chain(&file.real_path).flat_map(|path| names_in(path)).collect();
    names.into_iter().filter(&mut has_properties).map(str::to_owned).collect()
}

/// `nginx-dev.conf` for each profile, then `nginx.conf`.
fn variants(path: &str, selector: &Selector) -> IndexSet<String> {
    let dot = path.rfind('.').filter(|&dot| !path[dot..].contains('/'));
    let (stem, extension) = path.split_at(dot.unwrap_or(path.len()));
    let variant = |profile| {
        if profile == "default" { path.to_owned() } else { format!("{stem}-{profile}{extension}") }
    };
    selector.profiles().chain(["default"]).map(variant).collect()
}
