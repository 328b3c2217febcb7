//! The table of routes, which finds the route and the CORS rule for a request. A reload replaces it as a whole.

mod index;

use std::{
    collections::HashMap,
    ptr,
    sync::{Arc, OnceLock},
};

use http::StatusCode;
use muster_properties::Setting;
use prometheus_client::metrics::counter::Counter;

use self::index::Index;
use crate::{
    access::Access,
    cors::Cors,
    exchange::Forwarding,
    filter::Filter,
    pattern::{Pattern, Variable},
    predicate::{Condition, RequestHead, Weight},
    resources::Resources,
    target::Target,
};

pub(crate) struct Route {
    pub(crate) id: Arc<str>,
    pub(crate) order: i32,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) filters: Vec<Box<dyn Filter>>,
    pub(crate) target: Target,
    pub(crate) cors: Option<Cors>,
    /// Whether it only stands for the lack of a route, as the folder `static` does.
    pub(crate) is_last_resort: bool,
    /// For each class of status.
    counters: [OnceLock<Counter>; 5],
}

/// Everything that a reload replaces at once.
#[derive(Default)]
pub(crate) struct Table {
    /// In the order in which they are tried.
    routes: Vec<Route>,
    index: Index,
    /// The segments that every path begins with. Patterns match what follows them, but filters see the whole path.
    pub(crate) base: Vec<String>,
    /// Paths that no route serves.
    pub(crate) hidden: Vec<Pattern>,
    pub(crate) cors: Vec<(Pattern, Cors)>,
    /// Without rules, every request goes to its route.
    pub(crate) access: Option<Access>,
    pub(crate) forwarding: Forwarding,
    /// The share of new traces that are sampled, if the file names one.
    pub(crate) sampling: Option<f64>,
    pub(crate) warnings: Vec<String>,
    /// The keys that have no effect, and that are no reason to refuse the file.
    pub(crate) ignored: Vec<Setting>,
}

/// What a table says about a request.
#[derive(Default)]
pub(crate) struct Found<'a> {
    /// With the variables that its conditions captured.
    pub(crate) route: Option<(&'a Route, Vec<Variable>)>,
    pub(crate) cors: Option<&'a Cors>,
    is_hidden: bool,
}

impl Found<'_> {
    /// Whether another reading of the same request falls under a route or a rule that this one does not.
    pub(crate) fn bypasses(&self, other: &Self) -> bool {
        fn is_new<T>(own: Option<&T>, other: Option<&T>) -> bool {
            other.is_some_and(|other| own.is_none_or(|own| !ptr::eq(own, other)))
        }
        let [route, other_route] = [self, other].map(|found| {
            found.route.as_ref().map(|(route, _)| *route).filter(|route| !route.is_last_resort)
        });
        let has_own_cors = route.is_some_and(|route| route.cors.is_some());
        (other.is_hidden && !self.is_hidden)
            || is_new(route, other_route)
            || (!has_own_cors && is_new(self.cors, other.cors))
    }
}

impl Route {
    pub(crate) fn new(
        id: &str,
        conditions: Vec<Condition>,
        filters: Vec<Box<dyn Filter>>,
        mut target: Target,
    ) -> Self {
        target.belong_to(id);
        let (id, counters) = (id.into(), Default::default());
        Self {
            id,
            order: 0,
            conditions,
            filters,
            target,
            cors: None,
            is_last_resort: false,
            counters,
        }
    }

    pub(crate) fn paths(&self) -> Vec<&str> {
        let patterns = self.conditions.iter().filter_map(Condition::path_patterns);
        patterns.flatten().map(Pattern::as_str).collect()
    }

    /// Whether it takes every request that reaches it.
    pub(crate) fn is_catch_all(&self) -> bool {
        self.conditions.len() == 1 && self.paths().contains(&"/**")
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
        for condition in routes.iter_mut().flat_map(|route| &mut route.conditions) {
            if let Condition::Weight(weight) = condition {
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

    pub(crate) fn find(&self, mut request: RequestHead<'_>) -> Found<'_> {
        match request.path.split_at_checked(self.base.len()) {
            Some((base, rest)) if base == self.base => request.path = rest,
            _ => return Found::default(),
        }
        let applies = |pattern: &Pattern| {
            pattern.matches_path(request.path, true, &mut Vec::new(), request.budget)
        };
        let is_hidden = self.hidden.iter().any(applies);
        let route = if is_hidden { None } else { self.first_route(&request) };
        let own_cors = route.as_ref().and_then(|(route, _)| route.cors.as_ref());
        let global_cors = || self.cors.iter().find(|(it, _)| applies(it)).map(|(_, cors)| cors);
        Found { cors: own_cors.or_else(global_cors), route, is_hidden }
    }

    /// The first route whose conditions all match, and the variables that they captured.
    fn first_route(&self, request: &RequestHead<'_>) -> Option<(&Route, Vec<Variable>)> {
        let mut best: Option<(usize, Vec<Variable>)> = None;
        self.index.candidates(request, &mut |places| {
            let limit = best.as_ref().map_or(usize::MAX, |(place, _)| *place);
            let found = places.iter().take_while(|&&place| place < limit).find_map(|&place| {
                let mut variables = Vec::new();
                let mut conditions = self.routes[place].conditions.iter();
                conditions
                    .all(|condition| condition.matches(request, &mut variables))
                    .then_some((place, variables))
            });
            if found.is_some() {
                best = found;
            }
        });
        best.map(|(place, variables)| (&self.routes[place], variables))
    }

    /// Takes over the connections and counts of the table before it, which must still exist, and starts to follow the
    /// services that are new.
    pub(crate) fn activate(&self, resources: &Resources) {
        for route in &self.routes {
            route.target.prepare(resources);
            route.filters.iter().for_each(|filter| filter.prepare(resources));
        }
        self.access.iter().for_each(|access| access.prepare(resources));
        resources.tidy();
        if !self.ignored.is_empty() {
            tracing::info!("ignoring these keys: {}", list(&self.ignored));
        }
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        tracing::info!(routes = self.routes.len(), "the routes are in force");
    }
}

/// Each key with its place, and never its value.
pub(crate) fn list(settings: &[Setting]) -> String {
    let each = settings.iter().map(|Setting { key, origin }| format!("{key} ({origin})"));
    each.collect::<Vec<_>>().join(", ")
}
