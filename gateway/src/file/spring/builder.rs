//! Builds a route's predicates and filters from their definitions. It needs no keys by then, so the discovery locator
//! can also use it when a service appears.

use std::sync::Arc;

use anyhow::anyhow;

use super::Options;
use crate::{
    client::{Retry, Transport},
    file::{
        Filters,
        definition::Definition,
        factories::{Arguments, FilterEntry, Named},
        policies::Policies,
        stand_ins::StandIns,
    },
    filter::{
        cache::Store,
        destination::{Destination, UrlSource},
        json_to_grpc::JsonToGrpc,
    },
    predicate::Condition,
};

pub(super) struct Builder {
    pub(super) predicates: Named<Condition>,
    pub(super) filters: Named<FilterEntry>,
    pub(super) default_filters: Vec<Definition>,
    pub(super) stand_ins: StandIns,
    pub(super) policies: Policies,
    pub(super) options: Options,
}

/// One route while it is built. With a problem, what was built lacks parts and must not serve.
pub(super) struct Draft<'a> {
    builder: &'a Builder,
    pub(super) id: &'a str,
    /// The text of any key in the configuration.
    value_of: &'a dyn Fn(&str) -> Option<String>,
    pub(super) warnings: Vec<String>,
    pub(super) problems: Vec<anyhow::Error>,
}

/// A route's filters, and the entries in its list that have a place of their own.
#[derive(Default)]
pub(super) struct Chain {
    pub(super) filters: Filters,
    pub(super) retry: Option<Retry>,
    cache: Option<Arc<Store>>,
    transcoder: Option<JsonToGrpc>,
    destination: Option<UrlSource>,
}

impl Builder {
    pub(super) fn draft<'a>(
        &'a self,
        id: &'a str,
        value_of: &'a dyn Fn(&str) -> Option<String>,
    ) -> Draft<'a> {
        Draft { builder: self, id, value_of, warnings: Vec::new(), problems: Vec::new() }
    }

    /// The chain's filters, followed by those that stand next to a backend.
    pub(super) fn finish(&self, chain: Chain, transport: &Transport, has_backend: bool) -> Filters {
        let Chain { mut filters, retry, cache, transcoder, destination } = chain;
        if has_backend || destination.is_some() {
            filters.extend(self.options.before_backend());
        }
        // A cache must not answer for the guards behind a `forward:`, or keep what a client's own URL gave.
        let may_cache = has_backend && !matches!(destination, Some(UrlSource::Header(_)));
        if let Some(store) = cache.or(self.options.global_cache.clone()).filter(|_| may_cache) {
            store.add_to(&mut filters);
        }
        if let Some(transcoder) = transcoder {
            filters.push(Box::new(transcoder));
        }
        if let Some(source) = destination {
            filters.push(Box::new(Destination::new(source, transport.clone(), retry)));
        }
        filters
    }
}

impl Draft<'_> {
    pub(super) fn conditions(&mut self, definitions: &[Definition]) -> Vec<Condition> {
        let named = &self.builder.predicates;
        definitions.iter().filter_map(|it| self.build(named, "predicate", it, &[])).collect()
    }

    /// The default filters and the route's own take turns, since Spring numbers each list from 1 and sorts by that.
    pub(super) fn chain(&mut self, conditions: &[Condition], own: &[Definition]) -> Chain {
        let Builder { filters: named, default_filters, stand_ins, .. } = self.builder;
        // A route's own Retry or cache replaces a default one, wherever they stand.
        let is_replaced = |default: &Definition| {
            matches!(&*default.name, "Retry" | "LocalResponseCache")
                && own.iter().any(|it| it.name == default.name)
        };
        let defaults = default_filters.iter().enumerate().filter(|(_, it)| !is_replaced(it));
        let mut numbered: Vec<_> = defaults.chain(own.iter().enumerate()).collect();
        numbered.sort_by_key(|(number, _)| *number);
        let mut chain = Chain::default();
        for definition in numbered.into_iter().flat_map(|(_, filter)| stand_ins.of(filter)) {
            match self.build(named, "filter", definition, conditions) {
                Some(FilterEntry::Filter(filter)) => chain.filters.push(filter),
                Some(FilterEntry::Retry(retry)) => chain.retry = Some(retry),
                Some(FilterEntry::Cache(store)) => chain.cache = Some(store),
                Some(FilterEntry::Transcoder(it)) => chain.transcoder = Some(it),
                Some(FilterEntry::Destination(source)) => chain.destination = Some(source),
                Some(FilterEntry::Nothing) | None => {}
            }
        }
        chain
    }

    /// Builds a predicate or filter, and names it in its problem and warnings.
    fn build<T>(
        &mut self,
        factories: &Named<T>,
        kind: &str,
        definition: &Definition,
        conditions: &[Condition],
    ) -> Option<T> {
        let (Builder { policies, options, .. }, route, value_of) =
            (self.builder, self.id, self.value_of);
        let (raw, warnings) = (definition.arguments.clone(), Vec::new());
        let mut given = Arguments { route, raw, warnings, conditions, policies, options, value_of };
        let name = definition.label();
        let built = factories.build(&definition.name, &mut given);
        let named = |warning| format!("route `{route}`: {kind} `{name}`: {warning}");
        self.warnings.extend(given.warnings.into_iter().map(named));
        let built =
            built.map_err(|error| match kind == "filter" && !factories.has(&definition.name) {
                true => anyhow!("{error:#}. {}", StandIns::advice(name)),
                false => error,
            });
        built.map_err(|error| self.problems.push(error.context(format!("{kind} `{name}`")))).ok()
    }
}
