//! The filters and predicates that a route file can name, each with the function that builds it from its arguments.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::anyhow;
use serde::de::DeserializeOwned;

use super::{
    access, definition::RawArguments, filters, policies::Policies, predicates, spring::Options,
};
use crate::{
    client::Retry,
    filter::{Filter, cache::Store, destination::UrlSource, json_to_grpc::JsonToGrpc},
    predicate::{Condition, Predicate},
};

type Factory<T> = Arc<dyn Fn(&mut Arguments<'_>) -> anyhow::Result<T> + Send + Sync>;

/// The filters and predicates that route files can name. The default has the built-in ones.
///
/// A factory runs for each use of its name, whenever the routes are read. Its error rejects all of the routes. It must
/// have no side effects, since another's error may reject them too.
///
/// ```no_run
/// use muster_gateway::{Factories, Refusal, on_request};
///
/// #[derive(serde::Deserialize)]
/// struct Required {
///     name: String,
/// }
///
/// fn main() -> std::process::ExitCode {
///     // A route can now have the filter `RequireHeader=X-Tenant`.
///     let factories = Factories::default().filter("RequireHeader", |arguments| {
///         let Required { name } = arguments.bind(&["name"])?;
///         Ok(on_request(move |exchange| match exchange.headers.contains_key(&name) {
///             true => Ok(()),
///             false => Err(Refusal::Status(http::StatusCode::BAD_REQUEST)),
///         }))
///     });
///     muster_server_kit::run_main(async |settings| muster_gateway::start_with(settings, factories).await)
/// }
/// ```
#[expect(missing_debug_implementations, reason = "closures have none")]
pub struct Factories {
    pub(super) filters: Named<FilterEntry>,
    pub(super) predicates: Named<Condition>,
}

pub(super) struct Named<T>(BTreeMap<String, Factory<T>>);

/// What an entry in a route's list of filters becomes.
pub(super) enum FilterEntry {
    Filter(Box<dyn Filter>),
    /// It belongs to the route's client, wherever it stands in the list.
    Retry(Retry),
    /// These three stand last, wherever they are in the list.
    Cache(Arc<Store>),
    Transcoder(JsonToGrpc),
    Destination(UrlSource),
    /// What it does in Spring is not needed here.
    Nothing,
}

/// What a route file gives to one use of a filter or predicate.
#[expect(missing_debug_implementations, reason = "arguments may be secret")]
pub struct Arguments<'a> {
    /// The id of the route.
    pub route: &'a str,
    pub(super) raw: RawArguments,
    pub(super) warnings: Vec<String>,
    /// The route's conditions, for the variables that they capture.
    pub(super) conditions: &'a [Condition],
    pub(super) policies: &'a Policies,
    pub(super) options: &'a Options,
    /// The text of any key in the configuration.
    pub(super) value_of: &'a dyn Fn(&str) -> Option<String>,
}

impl Arguments<'_> {
    /// Binds them as Spring would. `order` names the positional ones, and a last name that ends in `[]` takes all the
    /// rest. Further positional ones are dropped with a warning, and an unknown named one is an error.
    pub fn bind<T: DeserializeOwned>(&mut self, order: &[&str]) -> anyhow::Result<T> {
        self.raw.bind(order, &mut self.warnings)
    }
}

impl Default for Factories {
    fn default() -> Self {
        let none = Self { filters: Named(BTreeMap::new()), predicates: Named(BTreeMap::new()) };
        predicates::add_to(filters::add_to(none)).filter("TokenRelay", access::token_relay)
    }
}

impl Factories {
    /// Adds a filter, in place of any that has this name.
    #[must_use]
    pub fn filter<F: Filter>(
        mut self,
        name: &str,
        factory: impl Fn(&mut Arguments<'_>) -> anyhow::Result<F> + Send + Sync + 'static,
    ) -> Self {
        self.filters.add(name, move |given| Ok(FilterEntry::Filter(Box::new(factory(given)?))));
        self
    }

    /// Adds a predicate, in place of any that has this name.
    #[must_use]
    pub fn predicate<P: Predicate>(
        mut self,
        name: &str,
        factory: impl Fn(&mut Arguments<'_>) -> anyhow::Result<P> + Send + Sync + 'static,
    ) -> Self {
        self.predicates.add(name, move |given| Ok(Condition::Predicate(Box::new(factory(given)?))));
        self
    }
}

impl<T> Clone for Named<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Named<T> {
    pub(super) fn add(
        &mut self,
        name: &str,
        factory: impl Fn(&mut Arguments<'_>) -> anyhow::Result<T> + Send + Sync + 'static,
    ) {
        self.0.insert(name.to_owned(), Arc::new(factory));
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(super) fn build(&self, name: &str, given: &mut Arguments<'_>) -> anyhow::Result<T> {
        if let Some(factory) = self.0.get(name) {
            return factory(given);
        }
        let known: Vec<_> = self.0.keys().map(String::as_str).collect();
        let distance = |other: &&&str| {
            strsim::damerau_levenshtein(&other.to_lowercase(), &name.to_lowercase())
        };
        Err(match known.iter().min_by_key(distance).filter(|nearest| distance(nearest) <= 2) {
            Some(nearest) => anyhow!("there is none of that name (did you mean {nearest}?)"),
            None => anyhow!("there is none of that name; there are {}", known.join(", ")),
        })
    }
}
