//! The discovery locator with predicates, filters or an `include-expression` of its own. One route in the table stands
//! for all services, and holds what the expressions make of each. That is built when the service is first listed.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, ensure};
use muster_properties::Reader;
use parking_lot::RwLock;

use super::{
    builder::{Builder, Draft},
    expression::{Instance, Value, evaluate},
    setting, under_each,
};
use crate::{
    client::{Backend, ClientPlan, Transport, Unavailable},
    exchange::Exchange,
    file::{
        Filters,
        definition::{Definition, Written},
        uri::{self, Uri},
    },
    filter::{Filter, Flow, Next},
    pattern::Variable,
    predicate::{Condition, RequestHead},
    refusal::Refusal,
    resources::Resources,
    services::{Described, Services},
    table::Route,
    target::{Target, Upstream},
};

const DEFAULT_PREDICATE: &str = "Path='/' + serviceId + '/**'";
const DEFAULT_FILTER: &str =
    r"RewritePath='/' + serviceId + '/?(?<remaining>.*)', '/$\{remaining}'";

/// The expressions are tried on this when they are read, so that a fault stops the start.
const SAMPLE: Instance<'_> =
    Instance { service_id: "A-SAMPLE-SERVICE-WITH-A-LONG-NAME", metadata: None };

/// Every argument in it is an expression.
#[derive(Clone)]
pub(super) struct LocatorKeys {
    include: String,
    route: Definitions,
    /// Whether the `url-expression` is anything but the service itself.
    leads_elsewhere: bool,
}

#[derive(Clone, PartialEq)]
struct Definitions {
    predicates: Vec<Definition>,
    filters: Vec<Definition>,
}

struct Locator {
    keys: LocatorKeys,
    lower_case: bool,
    builder: Arc<Builder>,
    transport: Transport,
    is_guard: bool,
    listed: RwLock<Listed>,
}

#[derive(Default)]
struct Listed {
    /// Of the list of services that this was made from.
    revision: u64,
    /// By name, with the revision of each. A service that is left out has no route.
    services: BTreeMap<String, (u64, Option<Arc<ServiceRoute>>)>,
}

struct ServiceRoute {
    definitions: Definitions,
    conditions: Vec<Condition>,
    filters: Filters,
}

impl LocatorKeys {
    /// `None` if the keys leave the locator as it is by default.
    pub(super) fn read(reader: &Reader<'_>) -> anyhow::Result<Option<Self>> {
        let list = |name: &str| {
            let key = format!("discovery.locator.{name}");
            under_each(|key| reader.get_keeping_unknown(key), &key).map(|it| it.into_iter().next())
        };
        let (predicates, filters) = (list("predicates")?, list("filters")?);
        let url = setting::<String>(reader, "discovery.locator.url-expression")?;
        let leads_elsewhere = url.is_some_and(|url| {
            let url = evaluate(&url, SAMPLE).and_then(|url| uri::read(&url.to_string()));
            !matches!(url, Ok(Uri::Remote(Backend::Service(name), _)) if name.eq_ignore_ascii_case(SAMPLE.service_id))
        });
        let include = setting::<String>(reader, "discovery.locator.include-expression")?;
        let include = include.filter(|it| !it.eq_ignore_ascii_case("true"));
        if predicates.is_none() && filters.is_none() && include.is_none() && !leads_elsewhere {
            return Ok(None);
        }
        let default = |text: &str| vec![Written::Short(text.to_owned()).into()];
        let route = Definitions {
            predicates: predicates.unwrap_or_else(|| default(DEFAULT_PREDICATE)),
            filters: filters.unwrap_or_else(|| default(DEFAULT_FILTER)),
        };
        Ok(Some(Self { include: include.unwrap_or_else(|| "true".into()), route, leads_elsewhere }))
    }

    pub(super) fn filters(&self) -> &[Definition] {
        &self.route.filters
    }

    /// The route for all services. The problems of its predicates and filters are left in `draft`.
    pub(super) fn route(
        self,
        lower_case: bool,
        builder: &Arc<Builder>,
        transport: Transport,
        draft: &mut Draft<'_>,
    ) -> anyhow::Result<Route> {
        ensure!(
            !self.leads_elsewhere,
            "discovery.locator.url-expression can only be 'lb://' + serviceId"
        );
        evaluate(&self.include, SAMPLE).context("discovery.locator.include-expression")?;
        ensure!(!self.route.predicates.is_empty(), "discovery.locator.predicates is empty");
        for retry in self.route.filters.iter().filter(|it| it.name == "Retry") {
            let mut texts = retry.arguments.positional.iter().chain(retry.arguments.named.values());
            ensure!(
                !texts.any(|it| it.contains("erviceId") || it.contains("etadata")),
                "the locator's Retry must be the same for every service"
            );
        }
        let sample = self.definitions(SAMPLE, lower_case)?;
        let conditions = draft.conditions(&sample.predicates);
        ensure!(
            !conditions.iter().any(|it| matches!(it, Condition::Weight(_))),
            "the locator cannot have the predicate Weight"
        );
        let chain = draft.chain(&conditions, &sample.filters);
        let is_guard = chain.filters.iter().any(|filter| filter.is_guard());
        let (builder, listed) = (builder.clone(), RwLock::default());
        let locator = Arc::new(Locator {
            keys: self,
            lower_case,
            builder,
            transport: transport.clone(),
            is_guard,
            listed,
        });
        let filters: Filters = vec![Box::new(locator.clone())];
        let find = move |request: &RequestHead<'_>, variables: &mut Vec<_>| {
            locator.find(request, variables)
        };
        let plan = ClientPlan { backend: Backend::Captured, transport, retry: chain.retry };
        let target = Target::Upstream(Upstream::new(plan));
        Ok(Route::new(draft.id, vec![Condition::Capturing(Box::new(find))], filters, target))
    }

    fn definitions(&self, instance: Instance<'_>, lower_case: bool) -> anyhow::Result<Definitions> {
        let id = instance.service_id;
        let service_id = &if lower_case { id.to_lowercase() } else { id.to_owned() };
        let instance = Instance { service_id, ..instance };
        let each = |list: &[Definition]| -> anyhow::Result<Vec<_>> {
            list.iter()
                .map(|it| {
                    evaluated(it, instance)
                        .with_context(|| format!("the locator's `{}`", it.label()))
                })
                .collect()
        };
        Ok(Definitions {
            predicates: each(&self.route.predicates)?,
            filters: each(&self.route.filters)?,
        })
    }
}

/// An argument that comes to null is left out, as in Spring.
fn evaluated(definition: &Definition, instance: Instance<'_>) -> anyhow::Result<Definition> {
    let text = |expression: &str| {
        let value = evaluate(expression, instance)?;
        ensure!(value != Value::Failed, "an argument's expression fails");
        Ok((value != Value::Null).then(|| value.to_string()))
    };
    let mut done = Definition { name: definition.name.clone(), arguments: Default::default() };
    for expression in &definition.arguments.positional {
        done.arguments.positional.extend(text(expression)?);
    }
    for (name, expression) in &definition.arguments.named {
        done.arguments.named.extend(text(expression)?.map(|text| (name.clone(), text)));
    }
    Ok(done)
}

impl Locator {
    /// Finds the first service whose predicates match, and adds it as the last variable.
    fn find(&self, request: &RequestHead<'_>, variables: &mut Vec<Variable>) -> bool {
        // Without the list any request may be for a service, so it gets 503 and not another route.
        if !request.services.are_listed() {
            variables.push(Variable::for_service(""));
            return true;
        }
        if self.listed.read().revision != request.services.revision() {
            self.catch_up(request.services);
        }
        let listed = self.listed.read();
        let found = listed.services.iter().find(|(_, (_, route))| {
            variables.clear();
            route
                .as_ref()
                .is_some_and(|it| it.conditions.iter().all(|it| it.matches(request, variables)))
        });
        variables.extend(found.map(|(name, _)| Variable::for_service(name)));
        found.is_some()
    }

    fn catch_up(&self, services: &Services) {
        let (mut listed, revision) = (self.listed.write(), services.revision());
        if listed.revision == revision {
            return;
        }
        let mut before = std::mem::replace(&mut *listed, Listed { revision, ..Listed::default() });
        services.describe(|service| {
            let (name, (built_at, route)) = before
                .services
                .remove_entry(service.name)
                .unwrap_or_else(|| (service.name.to_owned(), (0, None)));
            // A service that has lost its instances keeps its route, and so answers 503.
            let route = match built_at == service.revision || service.metadata.is_empty() {
                true => route,
                false => self.route_of(&service, route).unwrap_or_else(|error| {
                    tracing::warn!(
                        service = name,
                        "the locator has no route for a service: {error:#}"
                    );
                    None
                }),
            };
            listed.services.insert(name, (service.revision, route));
        });
    }

    /// The route for the first of its instances that is included. The earlier one stays if it is the same, with its cache.
    fn route_of(
        &self,
        service: &Described<'_>,
        earlier: Option<Arc<ServiceRoute>>,
    ) -> anyhow::Result<Option<Arc<ServiceRoute>>> {
        // Eureka spells names in upper case.
        let service_id = &service.name.to_uppercase();
        let mut instances =
            service.metadata.values().map(|it| Instance { service_id, metadata: Some(it) });
        let is_included = |instance: &Instance<'_>| {
            evaluate(&self.keys.include, *instance).is_ok_and(|it| it.truth() == Some(true))
        };
        let Some(instance) = instances.find(is_included) else { return Ok(None) };
        let definitions = self.keys.definitions(instance, self.lower_case)?;
        if earlier.as_ref().is_some_and(|it| it.definitions == definitions) {
            return Ok(earlier);
        }
        let mut draft = self.builder.draft(service.name, &|_| None);
        let conditions = draft.conditions(&definitions.predicates);
        let chain = draft.chain(&conditions, &definitions.filters);
        draft.problems.pop().map_or(Ok(()), Err)?;
        let filters = self.builder.finish(chain, &self.transport, true);
        Ok(Some(Arc::new(ServiceRoute { definitions, conditions, filters })))
    }
}

/// Runs the filters of the service that was found.
impl Filter for Arc<Locator> {
    fn request<'a>(
        &'a self,
        exchange: &'a mut Exchange,
        next: Next<'a>,
    ) -> Result<Flow<'a>, Refusal> {
        let name = exchange.variables.last().map_or("", |variable| &variable.text);
        let route = self.listed.read().services.get(name).and_then(|(_, route)| route.clone());
        let route = route.ok_or_else(|| Unavailable::NotListed(name.into()))?;
        Ok(Flow::Await(Box::pin(async move {
            Next { filters: &route.filters, ..next }.run(exchange).await
        })))
    }

    fn prepare(&self, resources: &Resources) {
        resources.services.keep_metadata();
    }

    fn is_guard(&self) -> bool {
        self.is_guard
    }
}
