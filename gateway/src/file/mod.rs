//! Reading a table from Spring Cloud Gateway's and Zuul's keys. It does not depend on, or change, a running gateway.

mod definition;
mod factories;
mod filters;
mod keys;
mod policies;
mod predicates;
mod proxies;
mod spring;
mod uri;
mod values;
mod zuul;

use std::path::{Path, PathBuf};

use anyhow::ensure;
use muster_properties::Reader;
use muster_server_kit::ServerSettings;

pub use self::factories::{Arguments, Factories};
use self::{spring::Spring, zuul::Zuul};
use crate::{
    Settings,
    filter::{Filter, edits},
    predicate::Condition,
    table::{Route, Table},
    target::{Folder, Target},
};

type Filters = Vec<Box<dyn Filter>>;

/// What reading routes needs to know besides the keys.
#[derive(Default)]
pub(crate) struct Surroundings {
    factories: Factories,
    /// They say which keys may be ignored.
    server: ServerSettings,
    /// What relative folders start from.
    base: PathBuf,
    /// Files that may hold secrets, and so must not be in a folder that is served.
    private: Vec<PathBuf>,
    /// Whether it runs on a platform that puts a proxy in front of it.
    is_on_platform: bool,
    service_routes: bool,
    /// The folder of pages that the Spring application served.
    pages: Option<PathBuf>,
}

impl Surroundings {
    pub(crate) fn of(settings: &Settings, factories: Factories) -> anyhow::Result<Self> {
        let Settings { server, own } = settings;
        let spring = server.spring.as_ref().map(|spring| spring.file());
        let file = own.routes.as_deref().or(spring).map(std::path::absolute).transpose()?;
        let keys = [&own.routes, &server.tls.key, &server.client_tls.key].into_iter().flatten();
        let private = server.files.iter().chain(keys).filter_map(|path| path.canonicalize().ok());
        Ok(Self {
            factories,
            server: server.clone(),
            base: file.as_deref().and_then(Path::parent).unwrap_or(Path::new("")).to_owned(),
            private: private.collect(),
            is_on_platform: proxies::is_on_platform(),
            service_routes: own.service_routes,
            pages: spring.map(|file| file.with_file_name("static")).filter(|it| it.is_dir()),
        })
    }
}

/// One reading of the keys.
struct Reading<'a, 'r> {
    reader: &'a Reader<'r>,
    surroundings: &'a Surroundings,
    table: Table,
}

/// The whole table, or the first fault in it.
pub(crate) fn read(reader: &Reader<'_>, surroundings: &Surroundings) -> anyhow::Result<Table> {
    let mut reading = Reading { reader, surroundings, table: Table::default() };
    let (spring, zuul) = (Spring::read(&mut reading)?, Zuul::read(&mut reading)?);
    reading.table.sampling = sampling(reader)?;

    let mut routes = spring.routes(&mut reading)?;
    let mut for_services = Vec::new();
    if let Some(zuul) = &zuul {
        routes.extend(zuul.routes(&mut reading)?);
        for_services.extend(zuul.service_routes(reader)?);
    }
    for_services.extend(spring.service_route(&mut reading, zuul.is_some())?);
    routes.sort_by_key(|route| route.order);
    let place = place_of_service_routes(&routes, &for_services);
    routes.splice(place..place, for_services);

    keys::check_unread(&mut reading)?;
    ensure!(
        !routes.is_empty() || spring.lists_routes(),
        "there are no routes. List them under spring.cloud.gateway.routes or zuul.routes, in --routes, \
         --spring-config or --config-server, or pass --service-routes. For Zuul's default routes, one for each \
         service, set any key under `zuul`, for example with the variable ZUUL_STRIPPREFIX=true"
    );
    if let Some(root) = surroundings.pages.clone() {
        let target = Target::Folder(Folder { root, fallback_file: None });
        let filters: Filters = vec![Box::new(edits::strip(0..reading.table.base.len()))];
        let mut route = Route::new("static", vec![Condition::path("/**")?], filters, target);
        route.is_last_resort = true;
        routes.push(route);
    }
    reading.table.set_routes(routes);
    Ok(reading.table)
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
