//! Commits a few versions of the sample configuration, so that the dashboard has a history to show.

use std::path::Path;

use git2::{Repository, RepositoryInitOptions, ResetType, Signature};

use crate::sample_config::FILES;

/// Each commit's subject, and how its `orders.yml` differs from the sample's. The second does not parse.
const COMMITS: [(&str, Option<&str>); 3] = [
    ("Open the shop", Some("limits:\n  max-items: 3\n")),
    ("Allow larger orders", Some("limits:\n  max-items: [5\n")),
    ("Mend the limit on orders", None),
];

/// Makes `folder` a git repository, unless it is one. Its files stay as they are.
pub(crate) fn seed(folder: &Path) -> Result<(), git2::Error> {
    if folder.join(".git").exists() {
        return Ok(());
    }
    let repository =
        Repository::init_opts(folder, RepositoryInitOptions::new().initial_head("main")?)?;
    let author = Signature::now("Muster demo", "demo@example.com")?;
    let mut head = None;
    for (subject, orders) in COMMITS {
        let mut tree = repository.treebuilder(None)?;
        for (name, text) in FILES {
            let text = orders.filter(|_| name == "orders.yml").unwrap_or(text);
            tree.insert(name, repository.blob(text.as_bytes())?, git2::FileMode::Blob.into())?;
        }
        let (tree, parents) = (repository.find_tree(tree.write()?)?, Vec::from_iter(&head));
        let id = repository.commit(Some("HEAD"), &author, &author, subject, &tree, &parents)?;
        head = Some(repository.find_commit(id)?);
    }
    // Brings the index in line, so that `git status` shows only the user's own edits.
    repository.reset(&repository.revparse_single("HEAD")?, ResetType::Mixed, None)
}
