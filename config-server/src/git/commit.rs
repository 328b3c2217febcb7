//! The files of a commit, read straight from git's objects, so that any label is served without a checkout.

use std::{collections::HashMap, sync::Arc};

use git2::{FileMode, ObjectType, Oid, Repository};

use super::{
    Footprint, Handle, Remote, Submodules,
    submodule::{self, GITMODULES},
};
use crate::{
    error::{Fault, ReadError},
    tree::{
        ContentId, Entry, FolderVersion, Index, Indexes, ObjectId, Tree, TreeError, TreeId,
        check_size, is_git_folder,
    },
};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;
/// How many one read may enter.
pub(crate) const MAX_SUBMODULES: usize = 64;

pub(crate) struct CommitTree<'a> {
    repository: &'a Repository,
    commit: Oid,
    root: Oid,
    submodules: &'a dyn Submodules,
    /// The submodules that have been entered, by their paths.
    mounts: HashMap<String, Mount>,
    /// libgit2 does not keep the largest folders, and would parse one again for each path through it.
    folders: HashMap<Oid, git2::Tree<'a>>,
    /// What has been looked at so far.
    pub(crate) footprint: Footprint,
}

struct Mount {
    remote: Remote,
    repository: Handle,
    root: Oid,
}

enum Node {
    Folder(Oid),
    File { real_path: String, id: Oid },
}

impl<'a> CommitTree<'a> {
    pub(crate) fn new(
        repository: &'a Repository,
        commit: Oid,
        submodules: &'a dyn Submodules,
    ) -> Result<Self, git2::Error> {
        let root = repository.find_commit(commit)?.tree_id();
        let (mounts, folders, footprint) = Default::default();
        Ok(Self { repository, commit, root, submodules, mounts, folders, footprint })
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
            let entry =
                self.entry(entered.last().map_or(self.root, |(_, folder)| *folder), &part)?;
            let Some((id, kind, mode)) = entry.filter(|_| !is_git_folder(&part)) else {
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
            } else if kind == Some(ObjectType::Commit)
                && let Some(root) =
                    self.mount(&real_path, id).map_err(|error| self.blamed(error))?
            {
                entered.push((part, root));
            } else {
                return Ok(None);
            }
        }
        Ok(Some(Node::Folder(entered.pop().map_or(self.root, |(_, folder)| folder))))
    }

    /// Enters the submodule at `path`, and returns its root. It is `None` if submodules are not read.
    fn mount(&mut self, path: &str, commit: Oid) -> Result<Option<Oid>, TreeError> {
        let submodules = self.submodules;
        let Some(superproject) = submodules.superproject() else { return Ok(None) };
        if let Some(mount) = self.mounts.get(path) {
            return Ok(Some(mount.root));
        }
        let mut folders = path.rmatch_indices('/').map(|(end, _)| &path[..end]);
        let outer = folders.find_map(|folder| Some((folder.len() + 1, self.mounts.get(folder)?)));
        let (start, base, root) = match outer {
            Some((start, mount)) => (start, mount.remote.clone(), mount.root),
            None => (0, superproject.clone(), self.root),
        };
        self.footprint.note([&path[..start], GITMODULES].concat());
        let gitmodules = match self.entry(root, GITMODULES)? {
            Some((file, Some(ObjectType::Blob), _)) => self.blob(file)?,
            _ => Vec::new(),
        };
        // Taking it for empty would lose its values in silence.
        let url = submodule::url_of(&String::from_utf8_lossy(&gitmodules), &path[start..])
            .ok_or_else(|| {
                TreeError::Refused(format!("{GITMODULES} has no `url` for the submodule {path:?}"))
            })?;
        if self.mounts.len() == MAX_SUBMODULES {
            return Err(TreeError::Refused(format!(
                "a read enters over {MAX_SUBMODULES} submodules"
            )));
        }
        let refused = |error| TreeError::Refused(format!("the submodule {path:?}: {error:#}"));
        let remote = base.submodule(&url).map_err(refused)?;
        let repository = submodules.open(&remote, commit)?;
        let root = repository.find_commit(commit)?.tree_id();
        self.mounts.insert(path.to_owned(), Mount { remote, repository, root });
        Ok(Some(root))
    }

    /// Makes what is wrong with a submodule this commit's fault, so that it cannot pass for a folder that is absent.
    fn blamed(&self, error: TreeError) -> TreeError {
        let TreeError::Refused(message) = error else { return error };
        let commit = Some(self.commit.to_string());
        ReadError::from(Fault { commit, file: GITMODULES.into(), line: None, message }).into()
    }

    /// The submodule that has an object. An id stands for the same content in any repository.
    fn submodule_with(&self, id: Oid) -> Option<&Repository> {
        let mut repositories = self.mounts.values().map(|mount| &*mount.repository);
        let has = |objects: git2::Odb<'_>| objects.exists_ext(id, git2::OdbLookupFlags::NO_REFRESH);
        repositories.find(|repository| repository.odb().is_ok_and(has))
    }

    fn in_folder<T>(
        &mut self,
        folder: Oid,
        look: impl FnOnce(&git2::Tree<'_>) -> T,
    ) -> Result<T, git2::Error> {
        if let Some(known) = self.folders.get(&folder) {
            return Ok(look(known));
        }
        if let Some(submodule) = self.submodule_with(folder) {
            return Ok(look(&submodule.find_tree(folder)?));
        }
        Ok(look(self.folders.entry(folder).or_insert(self.repository.find_tree(folder)?)))
    }

    /// The id, kind and mode of what has `name`.
    fn entry(
        &mut self,
        folder: Oid,
        name: &str,
    ) -> Result<Option<(Oid, Option<ObjectType>, i32)>, git2::Error> {
        self.in_folder(folder, |folder| {
            folder.get_name(name).map(|it| (it.id(), it.kind(), it.filemode()))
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
        let repository = self.submodule_with(id).unwrap_or(self.repository);
        let (size, _) = repository.odb()?.read_header(id)?;
        check_size(size as u64)?;
        Ok(repository.find_blob(id)?.content().to_vec())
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
        Ok(self.in_folder(folder, |folder| {
            let entries = folder.iter().filter(wanted);
            entries.filter_map(|entry| entry.name().ok().map(str::to_owned)).collect()
        })?)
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
            entry.kind() != Some(ObjectType::Blob) || entry.filemode() == i32::from(FileMode::Link)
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
