//! Reading a table from Spring Cloud Gateway's and Zuul's keys. It does not depend on, or change, a running gateway.

mod definition;
mod filters;
mod keys;
mod policies;
mod predicates;
mod spring;
mod uri;
mod values;
mod zuul;

use std::path::{Path, PathBuf};

use anyhow::ensure;
use muster_properties::Reader;

pub(crate) use self::keys::PREFIXES;
use self::{spring::Spring, zuul::Zuul};
use crate::{
    Settings,
    proxy::{Folder, Target},
    table::{Predicate, Route, Table},
};

/// What reading routes needs to know besides the keys.
#[derive(Default)]
pub(crate) struct Surroundings {
    /// What relative folders start from.
    base: PathBuf,
    /// Files that may hold secrets, and so must not be in a folder that is served.
    private: Vec<PathBuf>,
    /// A file was named for its routes, so one without any is a mistake.
    expects_routes: bool,
    service_routes: bool,
    /// The folder of pages that the Spring application served.
    pages: Option<PathBuf>,
}

impl Surroundings {
    pub(crate) fn of(settings: &Settings) -> anyhow::Result<Self> {
        let Settings { server, own } = settings;
        let spring = server.spring.as_ref().map(|spring| spring.file());
        let file = own.routes.as_deref().or(spring).map(std::path::absolute).transpose()?;
        let keys = [&own.routes, &server.tls.key, &server.client_tls.key].into_iter().flatten();
        let private = server.files.iter().chain(keys).filter_map(|path| path.canonicalize().ok());
        Ok(Self {
            base: file.as_deref().and_then(Path::parent).unwrap_or(Path::new("")).to_owned(),
            private: private.collect(),
            expects_routes: own.routes.is_some(),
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

    let mut routes = spring.routes(&mut reading)?;
    let mut for_services = Vec::new();
    if let Some(zuul) = &zuul {
        routes.extend(zuul.routes(&mut reading)?);
        for_services.push(zuul.service_route()?);
    }
    for_services.extend(spring.service_route(&mut reading, zuul.is_none())?);
    routes.sort_by_key(|route| route.order);
    // After the file's own, so that a service's route never leads past one that guards the same path.
    let place = routes.iter().position(|route| route.order > 0 || route.is_catch_all());
    let place = place.unwrap_or(routes.len());
    routes.splice(place..place, for_services);

    keys::judge_unread(&mut reading)?;
    ensure!(
        !surroundings.expects_routes || !routes.is_empty() || spring.lists_routes(),
        "there are no routes: they go under spring.cloud.gateway.routes or zuul.routes"
    );
    if let Some(root) = surroundings.pages.clone() {
        let target = Target::Folder(Folder { root, fallback_file: None });
        routes.push(Route::new("static", vec![Predicate::path("/**")?], Vec::new(), target));
    }
    reading.table.set_routes(routes);
    Ok(reading.table)
}

#[cfg(test)]
mod tests;
