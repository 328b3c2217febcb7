//! Who may read what.
//!
//! A grant names applications, but a request can reach other files than its application's: by an import, a link, a
//! profile that is the end of another application's name, or simply by asking for one. So each file is checked too.

use std::path::Path;

use muster_properties::Format;
use muster_server_kit::{Caller, Denied, Grant::ReadConfig, Users};

use crate::{
    environment::{Environment, SourceFile},
    selector::{SHARED, Selector, fill},
    tree::{Layout, SearchPaths, fixed_part},
};

#[derive(Debug)]
pub(crate) struct Access {
    users: Users,
}

impl Access {
    pub(crate) fn new(users: Users) -> Self {
        Self { users }
    }

    /// Comes before anything is read or fetched.
    pub(crate) fn check_selector(caller: &Caller, selector: &Selector) -> Result<(), Denied> {
        selector.applications().try_for_each(|name| match name {
            SHARED => caller.require_any(ReadConfig),
            _ => caller.require(ReadConfig, name),
        })
    }

    /// `environment` must be the one that was loaded for `selector`.
    pub(crate) fn check_environment(
        &self,
        caller: &Caller,
        selector: &Selector,
        environment: &Environment,
    ) -> Result<(), Denied> {
        if caller.may_all(ReadConfig) {
            return Ok(());
        }
        // A file's check may go through every user's grants, so its outcome holds until any of those change.
        let key = (caller.grants_digest(), self.users.holders().1);
        if environment.authorized.read().contains(&key) {
            return Ok(());
        }
        let mut files = environment.sources.iter().filter_map(|source| source.file.as_ref());
        files.try_for_each(|file| self.check_file(caller, selector, file, &[]))?;
        for name in environment.sources.iter().flat_map(|source| &source.namesakes) {
            let is_own = |user: &Caller| selector.applications().any(|it| user.may(ReadConfig, it));
            if self.users.holders().0.iter().any(|user| user.may(ReadConfig, name) && !is_own(user))
            {
                caller.require(ReadConfig, name)?;
            }
        }
        environment.authorized.write().insert(key);
        Ok(())
    }

    /// `namesakes` are applications that surely exist, whether or not a grant names them.
    pub(crate) fn check_file(
        &self,
        caller: &Caller,
        selector: &Selector,
        file: &SourceFile,
        namesakes: &[String],
    ) -> Result<(), Denied> {
        if caller.may_all(ReadConfig) || file.layout.owner.is_some() {
            return Ok(());
        }
        let mut paths = [&file.path].into_iter().chain(&file.real_path);
        paths.try_for_each(|path| self.check_path(caller, selector, &file.layout, path, namesakes))
    }

    fn check_path(
        &self,
        caller: &Caller,
        selector: &Selector,
        layout: &Layout,
        path: &str,
        namesakes: &[String],
    ) -> Result<(), Denied> {
        let search = &layout.search_paths;
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        // The folders on the way, except those that the search paths name outright, which are everyone's.
        let common =
            search.templates().map(fixed_part).filter(|fixed| Path::new(path).starts_with(fixed));
        let common = common.map(|fixed| fixed.iter().count()).max().unwrap_or_default();
        let folders = || path.match_indices('/').skip(common).map(|(end, _)| &path[..end]);
        let folder_name =
            |folder: &'_ str| folder.rsplit('/').next().unwrap_or_default().to_owned();

        let is_folder_of = |application: &str, folder: &str| {
            let mut templates =
                search.templates().filter(|template| template.contains("{application}"));
            templates.any(|template| {
                SearchPaths::matches(&fill(template, application, "*", "*"), folder)
            })
        };
        if let Some(folder) = folders().find(|folder| is_folder_of("*", folder)) {
            let granted =
                parent.split('/').filter(|&name| name == SHARED || caller.may(ReadConfig, name));
            let mut own = granted.chain(selector.applications());
            if own.any(|name| folders().any(|folder| is_folder_of(name, folder))) {
                return Ok(());
            }
            return caller
                .require(ReadConfig, &folder_name(folder))
                .and(caller.require_all(ReadConfig));
        }

        let (stem, is_properties) = stem(name);
        let is_loadable = is_properties && search.could_search(parent);
        let has_namesake =
            |stem: &str| prefixes(stem).any(|name| namesakes.iter().any(|known| known == name));
        if !is_loadable {
            folders()
                .map(folder_name)
                .try_for_each(|name| self.check_name(caller, &name, has_namesake(&name)))?;
        }
        self.check_name(caller, stem, is_loadable || has_namesake(stem))
    }

    /// `pay-api` may be an application, or the profile `api` of `pay`. A name that is not `always_owned` is
    /// everyone's, unless some user's grant names it.
    fn check_name(&self, caller: &Caller, stem: &str, always_owned: bool) -> Result<(), Denied> {
        let shortest_first = || prefixes(stem);
        if shortest_first().next() == Some(SHARED) {
            return Ok(());
        }
        let own = shortest_first().rfind(|name| caller.may(ReadConfig, name));
        let (holders, _) = self.users.holders();
        let is_anothers = |name: &&str| {
            let claims = |user: &Caller| {
                !user.may_all(ReadConfig)
                    && user.may(ReadConfig, name)
                    && own.is_none_or(|own| !user.may(ReadConfig, own))
            };
            own.is_none_or(|own| name.len() > own.len()) && holders.iter().any(claims)
        };
        match shortest_first().find(is_anothers) {
            Some(name) => caller.require(ReadConfig, name),
            None if own.is_none() && always_owned => caller.require(ReadConfig, stem),
            None => Ok(()),
        }
    }
}

/// Each application that a path could be named after.
pub(crate) fn names_in(path: &str) -> impl Iterator<Item = &str> {
    let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
    parent.split('/').chain([stem(name).0]).flat_map(prefixes).filter(|name| !name.is_empty())
}

/// `pay` and `pay-api`, for `pay-api`.
fn prefixes(stem: &str) -> impl DoubleEndedIterator<Item = &str> {
    stem.match_indices('-').map(|(end, _)| &stem[..end]).chain([stem])
}

/// A file's name without its extension, and whether it is a property file. An editor's `.shop.yml.swp` counts as one.
fn stem(name: &str) -> (&str, bool) {
    let lower = name.to_ascii_lowercase();
    let extension = lower.rmatch_indices('.').map(|(dot, _)| dot).find(|&dot| {
        Format::EXTENSIONS.iter().any(|(extension, _)| lower[dot + 1..].starts_with(extension))
    });
    let end = extension.or_else(|| name.rfind('.').filter(|&dot| dot > 0)).unwrap_or(name.len());
    (name[..end].trim_start_matches('.'), extension.is_some())
}
