//! Makes a repository with a ready-made history, and adds to it, as `muster up --demo` needs.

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
    let author = demo_author()?;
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

/// Saves `text` as the file `name` at the top of the repository in `folder`, and commits that file alone.
pub fn commit_file(folder: &Path, name: &str, text: &str, subject: &str) -> anyhow::Result<()> {
    let repository = Repository::open(folder)?;
    let (head, author) = (repository.head()?.peel_to_commit()?, demo_author()?);
    let mut tree = repository.treebuilder(Some(&head.tree()?))?;
    tree.insert(name, repository.blob(text.as_bytes())?, FileMode::Blob.into())?;
    let tree = repository.find_tree(tree.write()?)?;
    let id = repository.commit(Some("HEAD"), &author, &author, subject, &tree, &[&head])?;
    std::fs::write(folder.join(name), text)?;
    Ok(repository.reset_default(Some(&repository.find_object(id, None)?), [name])?)
}

fn demo_author() -> Result<Signature<'static>, git2::Error> {
    Signature::now("Muster demo", "demo@example.com")
}
