//! The routes, and finding the one for a request.

mod index;
mod pattern;
mod predicate;
mod template;

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use http::StatusCode;
use prometheus_client::metrics::counter::Counter;

use self::index::Index;
pub(crate) use self::{
    pattern::{Pattern, Variable},
    predicate::{Facts, Predicate, ServiceNames, Weight, Whole},
    template::Template,
};
use crate::{
    cors::Cors,
    filter::Filter,
    proxy::{Forwarding, Target},
    resources::Resources,
};

pub(crate) struct Route {
    pub(crate) id: Arc<str>,
    pub(crate) order: i32,
    pub(crate) predicates: Vec<Predicate>,
    pub(crate) filters: Vec<Filter>,
    pub(crate) target: Target,
    pub(crate) cors: Option<Cors>,
    /// For each class of status.
    counters: [OnceLock<Counter>; 5],
}

/// Everything that a reload replaces at once.
#[derive(Default)]
pub(crate) struct Table {
    /// In the order in which they are tried.
    routes: Vec<Route>,
    index: Index,
    /// Paths that no route serves.
    pub(crate) hidden: Vec<Pattern>,
    pub(crate) cors: Vec<(Pattern, Cors)>,
    pub(crate) forwarding: Forwarding,
    pub(crate) warnings: Vec<String>,
}

impl Route {
    pub(crate) fn new(
        id: &str,
        predicates: Vec<Predicate>,
        filters: Vec<Filter>,
        target: Target,
    ) -> Self {
        let (id, counters) = (id.into(), Default::default());
        Self { id, order: 0, predicates, filters, target, cors: None, counters }
    }

    pub(crate) fn paths(&self) -> Vec<&str> {
        let patterns = self.predicates.iter().filter_map(Predicate::path_patterns);
        patterns.flatten().map(Pattern::as_str).collect()
    }

    /// Whether it takes every request that reaches it.
    pub(crate) fn is_catch_all(&self) -> bool {
        self.predicates.len() == 1 && self.paths().contains(&"/**")
    }

    pub(crate) fn count(&self, status: StatusCode, resources: &Resources) {
        let class = usize::from(status.as_u16() / 100).min(self.counters.len());
        let counter = self.counters[class - 1].get_or_init(|| {
            // The encoder writes a label's value as it is.
            let id = self.id.replace(['"', '\\', '\n'], "_");
            resources
                .requests
                .get_or_create_owned(&[("route", id), ("status", format!("{class}xx"))])
        });
        counter.inc();
    }
}

impl Table {
    pub(crate) fn set_routes(&mut self, mut routes: Vec<Route>) {
        let mut groups: HashMap<String, Vec<&mut Weight>> = HashMap::new();
        for predicate in routes.iter_mut().flat_map(|route| &mut route.predicates) {
            if let Predicate::Weight(weight) = predicate {
                groups.entry(weight.group.clone()).or_default().push(weight);
            }
        }
        groups.into_values().for_each(Weight::share_out);
        self.index = Index::of(&routes);
        self.routes = routes;
    }

    pub(crate) fn routes(&self) -> &[Route] {
        &self.routes
    }

    /// The first route whose predicates all hold, and the variables that they captured.
    pub(crate) fn find(&self, facts: &Facts<'_>) -> Option<(&Route, Vec<Variable>)> {
        if self.hidden.iter().any(|pattern| pattern.matches_path(facts.path, true, &mut Vec::new()))
        {
            return None;
        }
        let mut best: Option<(usize, Vec<Variable>)> = None;
        self.index.candidates(facts, &mut |places| {
            let limit = best.as_ref().map_or(usize::MAX, |(place, _)| *place);
            let found = places.iter().take_while(|&&place| place < limit).find_map(|&place| {
                let mut variables = Vec::new();
                let mut predicates = self.routes[place].predicates.iter();
                predicates
                    .all(|predicate| predicate.holds(facts, &mut variables))
                    .then_some((place, variables))
            });
            if found.is_some() {
                best = found;
            }
        });
        best.map(|(place, variables)| (&self.routes[place], variables))
    }

    pub(crate) fn cors_for(&self, facts: &Facts<'_>) -> Option<&Cors> {
        let applies = |pattern: &Pattern| pattern.matches_path(facts.path, true, &mut Vec::new());
        self.cors.iter().find(|(pattern, _)| applies(pattern)).map(|(_, cors)| cors)
    }

    /// Takes over the connections and counts of the table before it, which must still exist, and starts to follow the
    /// services that are new.
    pub(crate) fn adopt(&self, resources: &Resources) {
        for route in &self.routes {
            route.target.prepare(resources);
            route.filters.iter().for_each(|filter| filter.prepare(resources));
        }
        resources.tidy();
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        tracing::info!(routes = self.routes.len(), "the routes are in force");
    }
}
