//! The documents loaded so far, each under the one that imported it.
//!
//! Loading takes two passes, because plain files decide the profiles and profiles decide the other files.

mod import;

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexSet;

use super::{Files, Loaded, Request, Role, Source};
use crate::document::{Directive, Document, ON_PLATFORM};
use crate::error::within;
use crate::{LoadError, ParseError, Placeholders, Problem, Unknown, expression};

/// Files looked for, items of directives, and documents visited for the sake of placeholders.
const MAX_STEPS: usize = 1_000_000;

#[derive(Clone)]
pub(super) struct Tree<'a> {
    pub(super) request: &'a Request<'a>,
    /// Empty during the first pass.
    pub(super) profiles: IndexSet<String>,
    names: Vec<&'a str>,
    /// In the order of loading. The links between nodes are indexes into this.
    nodes: Vec<Node>,
    root: Children,
    loaded: HashSet<String>,
    foreign_imports: IndexSet<String>,
    steps: Cell<usize>,
}

#[derive(Clone)]
pub(super) struct Node {
    pub(super) document: Arc<Document>,
    /// Whether its file's name ends in a profile.
    pub(super) for_profile: bool,
    source: Source,
    /// The document that imported its file.
    importer: Option<usize>,
    active: bool,
    /// Whether it was moved up beside its importer, which happens at most once.
    lifted: bool,
    children: Children,
}

/// What one document, or the request, brought in. Each list is highest first.
#[derive(Clone, Default)]
struct Children {
    first_pass: Vec<usize>,
    /// These outrank the first pass's.
    second_pass: Vec<usize>,
}

impl Node {
    pub(super) fn error(&self, error: ParseError) -> LoadError {
        LoadError::new(&self.source.path, error)
    }
}

impl<'a> Tree<'a> {
    /// The first pass: plain files, and what their unconditional documents import.
    pub(super) fn before_profiles(
        files: &mut dyn Files,
        request: &'a Request<'a>,
    ) -> Result<Self, LoadError> {
        let shared =
            (request.role == Role::Server || request.names.is_empty()).then_some("application");
        let names: IndexSet<_> =
            shared.into_iter().chain(request.names.iter().map(String::as_str)).collect();
        let mut tree = Self {
            request,
            profiles: IndexSet::new(),
            names: names.into_iter().collect(),
            nodes: Vec::new(),
            root: Children::default(),
            loaded: HashSet::new(),
            foreign_imports: IndexSet::new(),
            steps: Cell::new(0),
        };
        tree.first_pass(files, None, 0)?;
        Ok(tree)
    }

    /// The second pass, on a copy.
    pub(super) fn with_profiles(
        &mut self,
        files: &mut dyn Files,
        profiles: IndexSet<String>,
    ) -> Result<Self, LoadError> {
        let mut tree = Self { profiles, ..self.clone() };
        tree.second_pass(files, None, 0)?;
        self.steps = tree.steps.clone();
        Ok(tree)
    }

    pub(super) fn finish(self) -> Loaded {
        let sources = self
            .nodes()
            .into_iter()
            .filter(|node| node.active)
            .map(|node| node.source.clone())
            .collect();
        let foreign_imports = self.foreign_imports.into_iter().collect();
        Loaded { sources, profiles: self.profiles.into_iter().collect(), foreign_imports }
    }

    fn first_pass(
        &mut self,
        files: &mut dyn Files,
        parent: Option<usize>,
        depth: usize,
    ) -> Result<(), LoadError> {
        let children = self.import(files, parent, depth)?;
        self.children_mut(parent).first_pass.clone_from(&children);
        for &child in &children {
            self.nodes[child].active = self.applies(&self.nodes[child], None)?;
        }
        for child in children {
            if self.nodes[child].active {
                self.first_pass(files, Some(child), depth + 1)?;
            }
        }
        Ok(())
    }

    fn second_pass(
        &mut self,
        files: &mut dyn Files,
        parent: Option<usize>,
        depth: usize,
    ) -> Result<(), LoadError> {
        let earlier = self.children_mut(parent).first_pass.clone();
        self.descend(files, &earlier, depth)?;
        // The profile files of a child's imports outrank the parent's own profile files.
        let mut lifted = Vec::new();
        for child in earlier {
            let imports = std::mem::take(&mut self.nodes[child].children.second_pass);
            let (up, stay) = imports
                .into_iter()
                .partition(|&at| self.nodes[at].for_profile && !self.nodes[at].lifted);
            self.nodes[child].children.second_pass = stay;
            lifted.extend::<Vec<_>>(up);
        }
        lifted.iter().for_each(|&at| self.nodes[at].lifted = true);
        let later = self.import(files, parent, depth)?;
        self.children_mut(parent).second_pass = [&lifted[..], &later].concat();
        self.descend(files, &later, depth)
    }

    fn descend(
        &mut self,
        files: &mut dyn Files,
        children: &[usize],
        depth: usize,
    ) -> Result<(), LoadError> {
        for &child in children {
            self.nodes[child].active = self.applies(&self.nodes[child], Some(&self.profiles))?;
        }
        for &child in children {
            if self.nodes[child].active {
                self.second_pass(files, Some(child), depth + 1)?;
            }
        }
        Ok(())
    }

    fn children_mut(&mut self, parent: Option<usize>) -> &mut Children {
        parent.map_or(&mut self.root, |parent| &mut self.nodes[parent].children)
    }

    fn charge(&self, steps: usize) -> Result<(), Problem> {
        self.steps.set(self.steps.get() + steps);
        within(self.steps.get(), MAX_STEPS, "files and documents to search")
    }

    /// Every document, active or not, highest first.
    pub(super) fn nodes(&self) -> Vec<&Node> {
        fn visit<'n>(children: &Children, nodes: &'n [Node], ranked: &mut Vec<&'n Node>) {
            for &child in children.second_pass.iter().chain(&children.first_pass) {
                visit(&nodes[child].children, nodes, ranked);
                ranked.push(&nodes[child]);
            }
        }
        let mut ranked = Vec::with_capacity(self.nodes.len());
        visit(&self.root, &self.nodes, &mut ranked);
        ranked
    }

    /// Each use of `key` in an active document, highest first.
    pub(super) fn directives(
        &self,
        key: &'static str,
    ) -> impl Iterator<Item = (&Node, &Directive)> {
        let active = self.nodes().into_iter().filter(|node| node.active);
        active.filter_map(move |node| Some((node, node.document.directive(key)?)))
    }

    /// Whether a document's conditions hold. While the profiles are unknown, none about profiles does.
    pub(super) fn applies(
        &self,
        node: &Node,
        profiles: Option<&IndexSet<String>>,
    ) -> Result<bool, LoadError> {
        let platform = self.request.platform.unwrap_or("none");
        let wanted = node.document.directive(ON_PLATFORM);
        let mut applies =
            wanted.is_none_or(|wanted| crate::name::same(&wanted.values[0], platform));
        for condition in node.document.conditions() {
            let Some(profiles) = profiles else { return Ok(false) };
            let mut any = false;
            for alternative in self.list(node, condition)? {
                any |= expression::matches(&alternative, &|profile| profiles.contains(profile))
                    .map_err(|reason| node.error(condition.misuse(reason)))?;
            }
            applies &= any;
        }
        Ok(applies)
    }

    /// A directive's items, with placeholders resolved from the variables and the documents that are active so far.
    pub(super) fn list(
        &self,
        node: &Node,
        directive: &Directive,
    ) -> Result<Vec<String>, LoadError> {
        let lookup = |key: &str| {
            (self.request.variables)(key).map(Cow::Owned).or_else(|| {
                self.charge(self.nodes.len()).ok()?;
                let mut active = self.nodes().into_iter().filter(|node| node.active);
                active.find_map(|node| {
                    Some(Cow::Borrowed(node.document.properties.get(key)?.value.written()))
                })
            })
        };
        let mut placeholders = Placeholders::new(lookup, Unknown::Keep);
        let mut items = Vec::new();
        for value in &directive.values {
            let resolved = placeholders.resolve(value).map_err(Problem::Placeholder);
            let resolved = resolved.and_then(|text| {
                self.charge(text.len() / 16 + text.matches(',').count()).map(|()| text)
            });
            items.extend(split_commas(
                &resolved.map_err(|problem| node.error(directive.error(problem)))?,
            ));
        }
        Ok(items)
    }
}

pub(super) fn split_commas(list: &str) -> impl Iterator<Item = String> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned)
}
