//! The files of a commit, read straight from git's objects, so that any label is served without a checkout.

use std::{
    collections::{HashMap, hash_map},
    sync::Arc,
};

use git2::{FileMode, ObjectType, Oid, Repository};

use super::Footprint;
use crate::tree::{
    ContentId, Entry, FolderVersion, Index, Indexes, ObjectId, Tree, TreeError, TreeId, check_size,
    is_git_folder,
};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

pub(crate) struct CommitTree<'a> {
    repository: &'a Repository,
    root: Oid,
    /// libgit2 does not keep the largest folders, and would parse one again for each path through it.
    folders: HashMap<Oid, git2::Tree<'a>>,
    /// What has been looked at so far.
    pub(crate) footprint: Footprint,
}

enum Node {
    Folder(Oid),
    File { real_path: String, id: Oid },
}

impl<'a> CommitTree<'a> {
    pub(crate) fn new(repository: &'a Repository, commit: Oid) -> Result<Self, git2::Error> {
        let root = repository.find_commit(commit)?.tree_id();
        Ok(Self { repository, root, folders: HashMap::new(), footprint: Footprint::default() })
    }

    fn walk(&mut self, path: &str) -> Result<Option<Node>, TreeError> {
        // The next part is the last.
        let mut parts: Vec<String> = path.rsplit('/').map(str::to_owned).collect();
        let mut entered: Vec<(String, Oid)> = Vec::new();
        let mut links = 0;
        while let Some(part) = parts.pop() {
            if matches!(part.as_str(), "" | ".") {
                continue;
            }
            if part == ".." {
                entered.pop().ok_or_else(TreeError::leads_outside)?;
                continue;
            }
            let names = entered.iter().flat_map(|(name, _)| [name.as_str(), "/"]);
            let real_path: String = names.chain([part.as_str()]).collect();
            self.footprint.note(real_path.clone());
            let folder = self.open(entered.last().map_or(self.root, |(_, folder)| *folder))?;
            let entry = folder.get_name(&part).filter(|_| !is_git_folder(&part));
            let Some((id, kind, mode)) =
                entry.map(|entry| (entry.id(), entry.kind(), entry.filemode()))
            else {
                return Ok(None);
            };
            if mode == i32::from(FileMode::Link) {
                links += 1;
                if links > MAX_LINKS {
                    return Err(TreeError::Refused(format!(
                        "it leads through over {MAX_LINKS} links, which may go round in a circle"
                    )));
                }
                parts.extend(self.link_target(id)?.rsplit('/').map(str::to_owned));
            } else if kind == Some(ObjectType::Tree) {
                entered.push((part, id));
            } else if kind == Some(ObjectType::Blob) && parts.is_empty() {
                return Ok(Some(Node::File { real_path, id }));
            } else {
                return Ok(None);
            }
        }
        Ok(Some(Node::Folder(entered.pop().map_or(self.root, |(_, folder)| folder))))
    }

    fn open(&mut self, folder: Oid) -> Result<&git2::Tree<'a>, git2::Error> {
        Ok(match self.folders.entry(folder) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(new) => new.insert(self.repository.find_tree(folder)?),
        })
    }

    fn link_target(&self, id: Oid) -> Result<String, TreeError> {
        const LONGEST_PATH: usize = 4096;
        let target = self.blob(id)?;
        if target.starts_with(b"/") || target.len() > LONGEST_PATH {
            return Err(TreeError::leads_outside());
        }
        Ok(String::from_utf8_lossy(&target).into_owned())
    }

    fn blob(&self, id: Oid) -> Result<Vec<u8>, TreeError> {
        let (size, _) = self.repository.odb()?.read_header(id)?;
        check_size(size as u64)?;
        Ok(self.repository.find_blob(id)?.content().to_vec())
    }

    fn folder(&mut self, path: &str) -> Result<Option<Oid>, TreeError> {
        match self.walk(path) {
            Ok(Some(Node::Folder(folder))) => Ok(Some(folder)),
            Ok(_) | Err(TreeError::Refused(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn names_where(
        &mut self,
        path: &str,
        wanted: impl Fn(&git2::TreeEntry<'_>) -> bool,
    ) -> Result<Vec<String>, TreeError> {
        let Some(folder) = self.folder(path)? else { return Ok(Vec::new()) };
        let entries = self.open(folder)?.iter().filter(wanted);
        Ok(entries.filter_map(|entry| entry.name().ok().map(str::to_owned)).collect())
    }
}

impl Tree for CommitTree<'_> {
    fn find(&mut self, path: &str) -> Result<Option<Entry>, TreeError> {
        Ok(match self.walk(path)? {
            Some(Node::File { real_path, id }) => {
                Some(Entry { real_path, id: ContentId::Blob(padded(id)), content: None })
            }
            _ => None,
        })
    }

    fn read(&mut self, entry: Entry) -> Result<Vec<u8>, TreeError> {
        match entry.id {
            ContentId::Blob(id) => self.blob(Oid::from_bytes(&id[..self.root.as_bytes().len()])?),
            ContentId::Sha256(_) => unreachable!("a commit's files are blobs"),
        }
    }

    fn is_folder(&mut self, path: &str) -> Result<bool, TreeError> {
        Ok(self.folder(path)?.is_some())
    }

    fn subfolders(&mut self, path: &str) -> Result<Vec<String>, TreeError> {
        self.names_where(path, |entry| {
            entry.kind() == Some(ObjectType::Tree) || entry.filemode() == i32::from(FileMode::Link)
        })
    }

    fn names(&mut self, path: &str) -> Result<Vec<String>, TreeError> {
        self.names_where(path, |_| true)
    }

    fn folder_version(&mut self, path: &str) -> Result<Option<FolderVersion>, TreeError> {
        Ok(self.folder(path)?.map(padded).map(FolderVersion::Git))
    }

    fn index(&mut self, pattern: &str, caches: &Indexes) -> Result<Arc<Index>, TreeError> {
        self.footprint.note_every_folder();
        let key = (TreeId::Git(padded(self.root)), pattern.to_owned());
        caches
            .indexes
            .get_or_insert_with(&key, || Index::build(self, pattern, caches).map(Arc::new))
    }
}

fn padded(id: Oid) -> ObjectId {
    std::array::from_fn(|at| id.as_bytes().get(at).copied().unwrap_or_default())
}
