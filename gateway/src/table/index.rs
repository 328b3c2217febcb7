//! Narrows the routes by host and path, so that a request costs the same however many there are.

use std::collections::HashMap;

use super::Route;
use crate::{
    pattern::Pattern,
    predicate::{Condition, RequestHead},
};

/// Patterns are indexed this deep, which bounds the recursion.
const MAX_DEPTH: usize = 32;

#[derive(Default)]
pub(super) struct Index {
    /// By the labels of the host, from the right. Each of its nodes has the paths of the routes that end there.
    hosts: Tree<Tree<Vec<usize>>>,
}

#[derive(Default)]
struct Tree<T> {
    here: T,
    named: HashMap<Box<str>, Self>,
    any: Option<Box<Self>>,
}

impl Index {
    pub(super) fn of(routes: &[Route]) -> Self {
        let mut index = Self::default();
        for (place, route) in routes.iter().enumerate() {
            let first = |patterns: fn(&Condition) -> Option<&[Pattern]>| {
                route.conditions.iter().find_map(patterns)
            };
            let paths = keys(first(Condition::path_patterns), Pattern::leading_steps);
            for host in keys(first(Condition::host_patterns), Pattern::trailing_steps) {
                let by_path = index.hosts.at(&host);
                for path in &paths {
                    let places = by_path.at(path);
                    if places.last() != Some(&place) {
                        places.push(place);
                    }
                }
            }
        }
        index
    }

    /// Calls `visit` with lists of routes, as rising indexes, which include every route that could match.
    pub(super) fn candidates(&self, request: &RequestHead<'_>, visit: &mut impl FnMut(&[usize])) {
        self.hosts.walk(request.host.rsplit('.'), &mut |by_path| {
            by_path.walk(request.path.iter().map(AsRef::as_ref), &mut |places| visit(places));
        });
    }
}

type Steps<'a> = Vec<Option<&'a str>>;

/// A route without such a predicate sits at the root.
fn keys<'a>(patterns: Option<&'a [Pattern]>, steps: fn(&Pattern) -> Steps<'_>) -> Vec<Steps<'a>> {
    patterns.map_or_else(|| vec![Vec::new()], |patterns| patterns.iter().map(steps).collect())
}

impl<T: Default> Tree<T> {
    fn at(&mut self, steps: &[Option<&str>]) -> &mut T {
        let node = steps.iter().take(MAX_DEPTH).fold(self, |node, step| match step {
            Some(name) => node.named.entry((*name).into()).or_default(),
            None => node.any.get_or_insert_default(),
        });
        &mut node.here
    }

    fn walk<'a>(
        &self,
        mut steps: impl Iterator<Item = &'a str> + Clone,
        visit: &mut impl FnMut(&T),
    ) {
        visit(&self.here);
        if self.named.is_empty() && self.any.is_none() {
            return;
        }
        let Some(step) = steps.next() else { return };
        for child in [self.named.get(step), self.any.as_deref()].into_iter().flatten() {
            child.walk(steps.clone(), visit);
        }
    }
}
