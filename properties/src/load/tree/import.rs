//! Reading what one document, or the request, asks for.

use super::{Children, Node, Tree};
use crate::document::IMPORT;
use crate::error::within;
use crate::load::location::{self, Location, Target};
use crate::{Fault, Files, LoadError, Role, Source};

const MAX_IMPORT_DEPTH: usize = 64;

impl Tree<'_> {
    /// Loads what `parent`, or else the request, asks for and is not loaded yet. Returns it highest first.
    pub(super) fn import(
        &mut self,
        files: &mut dyn Files,
        parent: Option<usize>,
        depth: usize,
    ) -> Result<Vec<usize>, LoadError> {
        let groups = match parent {
            Some(parent) => self.imports_of(parent, depth)?,
            None => vec![self.requested_locations()?],
        };
        let first = self.nodes.len();
        for group in groups.iter().rev() {
            let variants: Vec<_> =
                self.profiles.iter().rev().cloned().map(Some).chain([None]).collect();
            for profile in &variants {
                for location in group.iter().rev() {
                    self.load_location(files, location, profile.as_deref(), parent)?;
                }
            }
        }
        Ok((first..self.nodes.len()).collect())
    }

    fn requested_locations(&self) -> Result<Vec<Location>, LoadError> {
        let required = self.request.role == Role::Application;
        let parse = |path: &String| {
            Location::new(path, required)
                .map_err(|reason| LoadError::new(path, Fault::read(format!("the path {reason}"))))
        };
        self.request.locations.iter().map(parse).collect()
    }

    /// A document's imports, lowest first. Locations joined by `;` form a group, searched profile by profile.
    fn imports_of(
        &mut self,
        importer: usize,
        depth: usize,
    ) -> Result<Vec<Vec<Location>>, LoadError> {
        let node = &self.nodes[importer];
        let Some(directive) = node.document.directive(IMPORT) else { return Ok(Vec::new()) };
        within(depth, MAX_IMPORT_DEPTH, "imports within imports")
            .map_err(|limit| node.error(directive.error(limit)))?;
        let anchor = self.request.locations.first().map_or("", String::as_str);
        let mut groups = Vec::new();
        for import in self.list(node, directive)? {
            let mut group = Vec::new();
            for part in import.split(';') {
                match location::target(part.trim(), &node.source.path, anchor, self.request.role) {
                    Ok(Target::Files(location)) => match self.circle(importer, &location) {
                        Some(circle) => {
                            return Err(
                                node.error(directive.misuse(format!("is circular: {circle}")))
                            );
                        }
                        None => group.push(location),
                    },
                    Ok(Target::Foreign) => self.foreign_imports.extend([part.trim().to_owned()]),
                    Ok(Target::Nothing) => {}
                    Err(reason) => return Err(node.error(directive.misuse(reason))),
                }
            }
            groups.extend((!group.is_empty()).then_some(group));
        }
        Ok(groups)
    }

    /// The chain of imports, if `location` names a file that led to `importer`. A folder may hold its own importer.
    fn circle(&self, importer: usize, location: &Location) -> Option<String> {
        let [(target, _)] = &location.candidates(&self.names, None)[..] else { return None };
        let target = location::normalise(target);
        let chain = std::iter::successors(Some(importer), |&at| self.nodes[at].importer);
        let mut chain: Vec<_> = chain.map(|at| self.nodes[at].source.path.as_str()).collect();
        chain.truncate(chain.iter().position(|path| *path == target)? + 1);
        chain.reverse();
        Some(format!("{} imports {target}", chain.join(" imports ")))
    }

    fn load_location(
        &mut self,
        files: &mut dyn Files,
        location: &Location,
        profile: Option<&str>,
        importer: Option<usize>,
    ) -> Result<(), LoadError> {
        for (path, format) in location.candidates(&self.names, profile).into_iter().rev() {
            let path = location::normalise(&path);
            self.charge(1).map_err(|limit| LoadError::new(&path, limit.at(None)))?;
            if self.loaded.contains(&path)
                || self.request.role == Role::Server && !location::is_under_root(&path)
            {
                continue;
            }
            let Some(file) =
                files.read(&path, format).map_err(|fault| LoadError::new(&path, fault))?
            else {
                if location.required && profile.is_none() {
                    return Err(LoadError::new(&path, Fault::read("no such file")));
                }
                self.loaded.insert(path);
                continue;
            };
            for (number, document) in file.documents.iter().enumerate().rev() {
                let source = Source {
                    path: path.clone(),
                    document: (file.documents.len() > 1).then_some(number),
                    properties: document.properties.clone(),
                };
                let (document, for_profile, children) =
                    (document.clone(), profile.is_some(), Children::default());
                self.nodes.push(Node {
                    document,
                    for_profile,
                    source,
                    importer,
                    active: false,
                    lifted: false,
                    children,
                });
            }
            self.loaded.insert(path);
        }
        Ok(())
    }
}
