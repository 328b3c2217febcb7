//! Reading a table from Spring Cloud Gateway's and Zuul's keys. It does not depend on, or change, a running gateway.

mod access;
mod classpath;
mod compression;
mod definition;
mod factories;
mod filters;
mod keys;
mod policies;
mod predicates;
mod problems;
mod proxies;
mod spring;
mod stand_ins;
mod uri;
mod values;
mod zuul;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use muster_oauth::SessionKeys;
use muster_properties::{Environment, Reader, Setting};
use muster_server_kit::ServerSettings;

pub use self::factories::{Arguments, Factories};
use self::{classpath::Classpath, problems::Problems, spring::Spring, zuul::Zuul};
use crate::{
    Settings,
    filter::{Filter, edits},
    predicate::Condition,
    table::{Route, Table},
    target::{Folder, Target},
};

type Filters = Vec<Box<dyn Filter>>;

const NO_ROUTES: &str = "there are no routes. List them under spring.cloud.gateway.routes or zuul.routes, in --routes, \
    --spring-config or --config-server, or pass --service-routes. For Zuul's default routes, one for each service, \
    set any key under `zuul`, for example with the variable ZUUL_STRIPPREFIX=true";

/// What reading routes needs to know besides the keys.
#[derive(Default)]
pub(crate) struct Surroundings {
    factories: Factories,
    /// They say which keys may be ignored.
    server: ServerSettings,
    /// What relative folders start from.
    base: PathBuf,
    classpath: Classpath,
    /// Files that may hold secrets, and so must not be in a folder that is served.
    private: Vec<PathBuf>,
    /// Whether it runs on a platform that puts a proxy in front of it.
    is_on_platform: bool,
    service_routes: bool,
    /// The folder of pages that the Spring application served.
    pages: Option<PathBuf>,
    session_keys: Arc<SessionKeys>,
    /// Whether they are from the settings, and not this process's own.
    shares_session_keys: bool,
}

impl Surroundings {
    pub(crate) fn of(settings: &Settings, factories: Factories) -> anyhow::Result<Self> {
        let Settings { server, own } = settings;
        let spring = server.spring.as_ref().map(|spring| spring.file());
        let file = own.routes.as_deref().or(spring).map(std::path::absolute).transpose()?;
        let keys = [&own.routes, &server.tls.key, &server.client_tls.key].into_iter().flatten();
        let private = server.files.iter().chain(keys).filter_map(|path| path.canonicalize().ok());
        let base = file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        Ok(Self {
            factories,
            server: server.clone(),
            base: base.to_owned(),
            classpath: Classpath(spring.and_then(Path::parent).unwrap_or(base).to_owned()),
            private: private.collect(),
            is_on_platform: proxies::is_on_platform(),
            service_routes: own.service_routes,
            session_keys: Arc::new(SessionKeys::new(&own.session_keys).context("session_keys")?),
            shares_session_keys: !own.session_keys.is_empty(),
            pages: spring.map(|file| file.with_file_name("static")).filter(|it| it.is_dir()),
        })
    }
}

/// What a gateway makes of a configuration. See [`check`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Checked {
    /// The ids of the routes that have no problem, in the order in which they are tried.
    pub routes: Vec<String>,
    /// Whether `muster.gateway.access` says who may pass.
    pub has_access_rules: bool,
    /// The keys that are ignored, and that do not stop the start.
    pub harmless: Vec<Setting>,
    /// What a gateway would start with, but warn of.
    pub warnings: Vec<String>,
    /// What stops the start. The first line of each says why, and any others are YAML to add.
    pub problems: Vec<String>,
}

/// Reads the routes in `environment` as a gateway with these settings would, but starts and contacts nothing.
pub fn check(settings: &Settings, environment: &Environment) -> Checked {
    let surroundings = match Surroundings::of(settings, Factories::default()) {
        Ok(surroundings) => surroundings,
        Err(error) => {
            return Checked { problems: vec![format!("{error:#}")], ..Checked::default() };
        }
    };
    let reader = environment.reader();
    let Reading { table, problems, .. } = Reading::of(&reader, &surroundings);
    let ids = table.routes().iter().map(|route| route.id.to_string());
    Checked {
        routes: ids.filter(|id| !problems.concern(id)).collect(),
        has_access_rules: access::is_stated(&reader),
        harmless: table.ignored,
        warnings: table.warnings,
        problems: problems.messages(),
    }
}

/// The whole table, or an error that lists every problem in it.
pub(crate) fn read(reader: &Reader<'_>, surroundings: &Surroundings) -> anyhow::Result<Table> {
    let Reading { mut table, problems, .. } = Reading::of(reader, surroundings);
    for setting in surroundings.server.spring.iter().flat_map(|spring| spring.harmless()) {
        if !table.ignored.contains(setting) {
            table.ignored.push(setting.clone());
        }
    }
    problems.refuse().map(|()| table)
}

/// One reading of the keys. Once it has a problem, its table lacks parts and must not serve.
struct Reading<'a, 'r> {
    reader: &'a Reader<'r>,
    surroundings: &'a Surroundings,
    table: Table,
    problems: Problems,
}

impl<'a, 'r> Reading<'a, 'r> {
    fn of(reader: &'a Reader<'r>, surroundings: &'a Surroundings) -> Self {
        let (table, problems) = Default::default();
        let mut reading = Self { reader, surroundings, table, problems };
        let spring = Spring::read(&mut reading);
        let zuul = Zuul::read(&mut reading);
        let access = access::read(&mut reading);
        let is_whole = spring.is_ok() && zuul.is_ok() && access.is_ok();
        let (spring, zuul) = (reading.note(spring), reading.note(zuul).flatten());
        reading.table.access = reading.note(access).flatten();
        reading.table.sampling = reading.note(sampling(reader)).flatten();

        let mut routes = spring.as_ref().map(|it| it.routes(&mut reading)).unwrap_or_default();
        let mut for_services = Vec::new();
        if let Some(zuul) = &zuul {
            routes.extend(zuul.routes(&mut reading));
            for_services.extend(reading.note(zuul.service_routes(reader)).into_iter().flatten());
        }
        if let Some(spring) = &spring {
            let route = spring.service_route(&mut reading, zuul.is_some());
            for_services.extend(reading.note(route).flatten());
        }
        routes.sort_by_key(|route| route.order);
        let place = place_of_service_routes(&routes, &for_services);
        routes.splice(place..place, for_services);

        let lacks_routes = routes.is_empty() && spring.is_some_and(|it| !it.lists_routes());
        if lacks_routes && reading.problems.is_empty() {
            reading.problems.add(NO_ROUTES.to_owned(), None);
        }
        keys::check_unread(&mut reading, is_whole);
        routes.extend(reading.note(reading.static_route()).flatten());
        reading.note(compression::add_to(&mut routes, reader));
        reading.table.set_routes(routes);
        reading
    }

    /// Records the problem, if there is one.
    fn note<T>(&mut self, outcome: anyhow::Result<T>) -> Option<T> {
        outcome.map_err(|error| self.problems.add(format!("{error:#}"), None)).ok()
    }

    /// Records the problem of a route, if there is one.
    fn note_in<T>(&mut self, route: &str, outcome: anyhow::Result<T>) -> Option<T> {
        outcome.map_err(|error| self.problems.add(format!("{error:#}"), Some(route))).ok()
    }

    fn static_route(&self) -> anyhow::Result<Option<Route>> {
        let Some(root) = self.surroundings.pages.clone() else { return Ok(None) };
        let target = Target::Folder(Folder { root, fallback_file: None });
        let filters: Filters = vec![Box::new(edits::strip(0..self.table.base.len()))];
        let mut route = Route::new("static", vec![Condition::path("/**")?], filters, target);
        route.is_last_resort = true;
        Ok(Some(route))
    }
}

/// They have order 0, as in Spring, but must not bypass a later route that has a guard, such as `ForwardAuth`, of its own.
fn place_of_service_routes(routes: &[Route], for_services: &[Route]) -> usize {
    let guards = |route: &Route| route.filters.iter().filter(|it| it.is_guard()).count();
    let by_default = for_services.iter().map(guards).min().unwrap_or_default();
    let before_catch_all = routes.iter().take_while(|route| !route.is_catch_all()).count();
    let comes_first = |route: &Route| route.order <= 0 || guards(route) > by_default;
    routes[..before_catch_all].iter().rposition(comes_first).map_or(0, |last| last + 1)
}

fn sampling(reader: &Reader<'_>) -> anyhow::Result<Option<f64>> {
    for key in ["management.tracing.sampling.probability", "spring.sleuth.sampler.probability"] {
        if let Some(probability) = reader.get(key)? {
            ensure!((0.0..=1.0).contains(&probability), "{key} must be from 0 to 1");
            return Ok(Some(probability));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests;
