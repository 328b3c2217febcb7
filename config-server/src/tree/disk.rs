//! The files of a plain folder or a work tree, read in place. Each is stamped, so that a later change is noticed.

use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_properties::saved;

use super::{
    Entry, FolderVersion, Index, Indexes, Stamps, Tree, TreeError, TreeId, check_size,
    is_git_folder, saves,
};
use crate::error::ReadError;

/// A folder to serve. Its paths are kept as given, since a deployment may swap a link among them.
#[derive(Debug)]
pub(crate) struct Folder {
    pub(crate) root: PathBuf,
    /// Only what really lies in one of these is served.
    pub(crate) served: Vec<PathBuf>,
    /// The real paths of the server's own settings, keys and data, which are never served.
    pub(crate) hidden: Arc<[PathBuf]>,
}

impl Folder {
    /// A folder all of which is served, except for `hidden`.
    pub(crate) fn whole(root: PathBuf, hidden: Arc<[PathBuf]>) -> Self {
        Self { served: vec![root.clone()], root, hidden }
    }
}

pub(crate) struct DiskTree<'a> {
    folder: &'a Folder,
    real_root: PathBuf,
    real_served: Vec<PathBuf>,
    stamps: &'a mut Stamps,
    /// The folder in which a file was last missed. A writer that creates one there will be seen.
    watched: Option<PathBuf>,
}

impl<'a> DiskTree<'a> {
    /// Everything that is looked at from here on is recorded in `stamps`.
    pub(crate) fn new(folder: &'a Folder, stamps: &'a mut Stamps) -> Result<Self, ReadError> {
        let real_root = folder
            .root
            .canonicalize()
            .map_err(|error| ReadError::unreadable(&folder.root, error))?;
        let real_served =
            folder.served.iter().filter_map(|served| served.canonicalize().ok()).collect();
        Ok(Self { folder, real_root, real_served, stamps, watched: None })
    }

    /// The real path of what is at `path`, if anything is that may be served.
    fn locate(&mut self, path: &str) -> Result<Option<PathBuf>, TreeError> {
        let given = self.folder.root.join(path);
        if !self.folder.served.iter().any(|served| given.starts_with(served)) {
            return Ok(None);
        }
        if given.symlink_metadata().is_err() && !saves::reappears(&self.real_root.join(path)) {
            return self.absent(&given);
        }
        self.stamps.note_edited(&given);
        let real = match given.canonicalize() {
            Ok(real) => real,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(TreeError::Refused(error.to_string())),
        };
        let inside = self.real_served.iter().find_map(|served| real.strip_prefix(served).ok());
        let inside = inside.ok_or_else(TreeError::leads_outside)?;
        let hidden = inside.iter().filter_map(|name| name.to_str()).any(is_git_folder)
            || self.folder.hidden.iter().any(|hidden| real.starts_with(hidden));
        Ok((!hidden).then_some(real))
    }

    /// Records an absence by the nearest folder that exists, whose one stamp covers many candidates.
    fn absent(&mut self, given: &Path) -> Result<Option<PathBuf>, TreeError> {
        let nearest = given.ancestors().skip(1).find(|path| path.symlink_metadata().is_ok());
        let nearest = nearest.unwrap_or(given);
        if self.watched.as_deref() != Some(nearest) {
            saved::watch(self.watched.insert(nearest.to_owned()));
        }
        self.stamps.note_edited(nearest);
        match given.symlink_metadata() {
            // Taking it for absent would serve the other files' values as if they were all.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(failure(given, error)),
            _ => Ok(None),
        }
    }

    fn names_where(
        &self,
        path: &str,
        wanted: impl Fn(&fs::DirEntry) -> bool,
    ) -> Result<Vec<String>, TreeError> {
        let folder = self.folder.root.join(path);
        let entries = fs::read_dir(&folder).map_err(|error| failure(&folder, error))?;
        let names = entries.flatten().filter(wanted).map(|entry| entry.file_name());
        // Kubernetes keeps a mounted folder's real files in `..data` and its like.
        Ok(names
            .flat_map(|name| name.into_string())
            .filter(|name| !name.starts_with(".."))
            .collect())
    }
}

impl Tree for DiskTree<'_> {
    fn find(&mut self, path: &str) -> Result<Option<Entry>, TreeError> {
        let Some(real) = self.locate(path)?.filter(|real| real.is_file()) else { return Ok(None) };
        check_size(real.metadata().map_or(0, |metadata| metadata.len()))?;
        let (save, is_outdated) = saves::read(&real).map_err(|error| failure(&real, error))?;
        check_size(save.content.len() as u64)?;
        if is_outdated {
            self.stamps.note_unfinished();
        }
        let real_path =
            real.strip_prefix(&self.real_root).map_or(path.into(), Path::to_string_lossy);
        Ok(Some(Entry { real_path: real_path.into_owned(), id: save.id, content: Some(save) }))
    }

    fn read(&mut self, entry: Entry) -> Result<Vec<u8>, TreeError> {
        Ok(entry.content.map(|save| save.content.clone()).unwrap_or_default())
    }

    fn is_folder(&mut self, path: &str) -> Result<bool, TreeError> {
        match self.locate(path) {
            Ok(real) => Ok(real.is_some_and(|real| real.is_dir())),
            Err(TreeError::Refused(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn subfolders(&mut self, path: &str) -> Result<Vec<String>, TreeError> {
        if !self.is_folder(path)? {
            return Ok(Vec::new());
        }
        self.names_where(path, |entry| entry.file_type().is_ok_and(|kind| !kind.is_file()))
    }

    fn names(&mut self, path: &str) -> Result<Vec<String>, TreeError> {
        self.names_where(path, |_| true)
    }

    fn folder_version(&mut self, path: &str) -> Result<Option<FolderVersion>, TreeError> {
        Ok(self.stamps.conclusive(&self.folder.root.join(path)).map(FolderVersion::Disk))
    }

    fn index(&mut self, pattern: &str, caches: &Indexes) -> Result<Arc<Index>, TreeError> {
        let key = (TreeId::Disk(self.real_root.clone()), pattern.to_owned());
        let is_current = |index: &Arc<Index>| {
            index.stamps.iter().all(|it| it.were_unchanged_after(self.stamps.as_of))
        };
        let index = match caches.indexes.get(&key).filter(is_current) {
            Some(index) => index,
            // An index that another load is still building could miss a save that this read must see.
            None => {
                let mut stamps = Stamps::begin();
                let mut index =
                    Index::build(&mut DiskTree::new(self.folder, &mut stamps)?, pattern, caches)?;
                index.stamps = Some(Arc::new(stamps));
                let index = Arc::new(index);
                caches.indexes.insert(key, Arc::clone(&index));
                index
            }
        };
        index.stamps.iter().for_each(|stamps| self.stamps.include(stamps));
        Ok(index)
    }
}

fn failure(path: &Path, error: io::Error) -> TreeError {
    match error.kind() {
        ErrorKind::PermissionDenied => TreeError::Refused(error.to_string()),
        _ => ReadError::unreadable(path, error).into(),
    }
}
