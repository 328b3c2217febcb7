//! Makes a repository with a ready-made history, as `muster up --demo` needs.

use std::path::Path;

use git2::{FileMode, Repository, RepositoryInitOptions, ResetType, Signature};

/// Makes `folder` a git repository with these commits, unless it is one. Each commit is a subject, and the name and text
/// of every file. The folder's own files stay as they are. Call [`configure_git`](super::configure_git) first.
pub fn seed_repository(folder: &Path, commits: &[(&str, Vec<(&str, &str)>)]) -> anyhow::Result<()> {
    if folder.join(".git").exists() {
        return Ok(());
    }
    let repository =
        Repository::init_opts(folder, RepositoryInitOptions::new().initial_head("main")?)?;
    let author = Signature::now("Muster demo", "demo@example.com")?;
    let mut head = None;
    for (subject, files) in commits {
        let mut tree = repository.treebuilder(None)?;
        for (name, text) in files {
            tree.insert(name, repository.blob(text.as_bytes())?, FileMode::Blob.into())?;
        }
        let (tree, parents) = (repository.find_tree(tree.write()?)?, Vec::from_iter(&head));
        let id = repository.commit(Some("HEAD"), &author, &author, subject, &tree, &parents)?;
        head = Some(repository.find_commit(id)?);
    }
    // Brings the index in line, so that `git status` shows only the user's own edits.
    Ok(repository.reset(&repository.revparse_single("HEAD")?, ResetType::Mixed, None)?)
}
