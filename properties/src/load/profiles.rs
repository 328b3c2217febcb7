//! Which profiles are active: those asked for, those included, and the members of their groups.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::Role;
use super::tree::{Node, Tree, split_commas};
use crate::LoadError;
use crate::document::{ACTIVE, DEFAULT, Directive, INCLUDE, LEGACY_ON_PROFILE, ON_PROFILE};
use crate::error::within;

const MAX_PROFILES: usize = 256;

/// The active profiles, lowest precedence first, given the plain files.
pub(super) fn choose(
    tree: &Tree<'_>,
    late_includes: &[String],
) -> Result<IndexSet<String>, LoadError> {
    let requested = tree.request.profiles.to_vec();
    if ignores_files(tree) {
        return Ok(requested.into_iter().collect());
    }
    let mut included = from_variable(tree, INCLUDE).unwrap_or_default();
    for (node, directive) in tree.directives(INCLUDE) {
        included.extend(names(tree, node, directive)?);
    }
    let mut roots = match tree.request.role {
        Role::Server => [requested, included].concat(),
        Role::Application if requested.is_empty() => {
            [included, highest(tree, ACTIVE)?.unwrap_or_default()].concat()
        }
        Role::Application => [included, requested].concat(),
    };
    if roots.is_empty() {
        roots = highest(tree, DEFAULT)?.unwrap_or_else(|| vec!["default".to_owned()]);
    }
    roots.extend_from_slice(late_includes);
    expand_groups(tree, roots)
}

/// Profiles that active documents include, in the manner of Spring Boot before 2.4, and that are not active yet.
///
/// A server refuses that manner in documents of the newer kind, as Spring does. An application takes it anywhere,
/// since it cannot tell which version of Spring Boot its files were written for.
pub(super) fn late_includes(tree: &Tree<'_>) -> Result<Vec<String>, LoadError> {
    if ignores_files(tree) {
        return Ok(Vec::new());
    }
    if tree.request.role == Role::Server {
        tree.nodes().into_iter().try_for_each(refuse_profile_keys)?;
    }
    let mut more = IndexSet::new();
    for (node, directive) in tree.directives(INCLUDE) {
        more.extend(
            names(tree, node, directive)?.into_iter().filter(|name| !tree.profiles.contains(name)),
        );
        limit(tree.profiles.len() + more.len(), node, directive)?;
    }
    Ok(more.into_iter().collect())
}

/// Spring's client first asks a server for `default`, and works out includes and groups from the answer itself.
fn ignores_files(tree: &Tree<'_>) -> bool {
    let first = tree.request.profiles.first();
    tree.request.role == Role::Server
        && first.is_some_and(|first| first.eq_ignore_ascii_case("default"))
}

fn refuse_profile_keys(node: &Node) -> Result<(), LoadError> {
    let conditional = node.for_profile || node.document.directive(ON_PROFILE).is_some();
    let offender =
        [ACTIVE, INCLUDE, DEFAULT].into_iter().find_map(|key| node.document.directive(key));
    match offender.filter(|_| conditional && node.document.directive(LEGACY_ON_PROFILE).is_none()) {
        Some(directive) => {
            Err(node.error(directive.misuse("is not allowed in a profile's own file or document")))
        }
        None => Ok(()),
    }
}

/// Puts each group's members right after it, depth first, keeping only a profile's first place.
fn expand_groups(tree: &Tree<'_>, mut pending: Vec<String>) -> Result<IndexSet<String>, LoadError> {
    let roots: IndexSet<_> = pending.iter().cloned().collect();
    let mut groups = HashMap::new();
    for node in tree.nodes() {
        if !node.document.groups.is_empty() && tree.applies(node, Some(&roots))? {
            for (group, members) in &node.document.groups {
                groups.entry(group.as_str()).or_insert((node, members));
            }
        }
    }
    let mut profiles = IndexSet::new();
    pending.reverse();
    while let Some(profile) = pending.pop() {
        let group = groups.remove(profile.as_str());
        profiles.insert(profile);
        if let Some((node, members)) = group {
            pending.extend(names(tree, node, members)?.into_iter().rev());
            limit(profiles.len(), node, members)?;
        }
    }
    Ok(profiles)
}

/// The list that wins for `key`.
fn highest(tree: &Tree<'_>, key: &'static str) -> Result<Option<Vec<String>>, LoadError> {
    let written = || tree.directives(key).next().map(|(node, it)| names(tree, node, it));
    from_variable(tree, key).map(Ok).or_else(written).transpose()
}

fn from_variable(tree: &Tree<'_>, key: &str) -> Option<Vec<String>> {
    let profiles: Vec<_> = split_commas(&(tree.request.variables)(key)?).collect();
    (!profiles.is_empty()).then_some(profiles)
}

/// The profiles that a directive lists. They become part of file names, so they must follow Spring's rule.
fn names(tree: &Tree<'_>, node: &Node, directive: &Directive) -> Result<Vec<String>, LoadError> {
    let names = tree.list(node, directive)?;
    limit(names.len(), node, directive)?;
    if names.iter().all(|name| is_profile_name(name)) {
        return Ok(names);
    }
    let rule = "must list profiles of letters, digits and `-_.+@` that begin and end with a letter or digit";
    Err(node.error(directive.misuse(rule)))
}

/// Whether Spring allows a profile of this name: letters, digits and `-_.+@`, with a letter or digit at each end.
pub fn is_profile_name(name: &str) -> bool {
    name.starts_with(char::is_alphanumeric)
        && name.ends_with(char::is_alphanumeric)
        && name.chars().all(|c| c.is_alphanumeric() || "-_.+@".contains(c))
}

fn limit(count: usize, node: &Node, directive: &Directive) -> Result<(), LoadError> {
    within(count, MAX_PROFILES, "profiles").map_err(|problem| node.error(directive.error(problem)))
}
