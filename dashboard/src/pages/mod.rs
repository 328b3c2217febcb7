//! The pages. Each is a function from a [`Context`] to its content, and shows a bounded number of rows.

mod account;
mod breakers;
mod calls;
mod config;
mod events;
mod fleet;
mod journal;
mod map;
mod problems;
mod service;
mod shell;

use maud::Markup;
pub(crate) use shell::{document, logo, not_found, shell};

use crate::view::Context;

pub(crate) struct Page {
    pub(crate) path: &'static str,
    title: &'static str,
    /// The title of the entry in [`SECTIONS`] that it belongs under.
    section: &'static str,
    pub(crate) render: fn(&Context<'_>) -> Markup,
}

impl Page {
    const fn new(
        path: &'static str,
        title: &'static str,
        render: fn(&Context<'_>) -> Markup,
    ) -> Self {
        Self { path, title, section: title, render }
    }

    const fn under(self, section: &Self) -> Self {
        Self { section: section.title, ..self }
    }

    /// Its relative URL.
    pub(crate) fn name(&self) -> &'static str {
        &self.path[1..]
    }
}

pub(crate) const HOME: Page = Page::new("/problems", "Problems", problems::page);
const FLEET: Page = Page::new("/fleet", "Fleet", fleet::overview);
const MAP: Page = Page::new("/map", "Map", map::page);
const BREAKERS: Page = Page::new("/breakers", "Breakers", breakers::tiles);
const CONFIG: Page = Page::new("/config", "Config", config::overview);
const JOURNAL: Page = Page::new("/journal", "Journal", journal::page);
const EVENTS: Page = Page::new("/events", "Events", events::page);

const SECTIONS: &[Page] = &[HOME, FLEET, MAP, BREAKERS, CONFIG, JOURNAL, EVENTS];

pub(crate) const ALL: &[Page] = &[
    HOME,
    FLEET,
    Page::new("/service", "Service", service::page).under(&FLEET),
    Page::new("/instance", "Instance", fleet::instance).under(&FLEET),
    Page::new("/nodes", "Registry nodes", fleet::nodes).under(&FLEET),
    MAP,
    Page::new("/calls", "Calls", calls::page).under(&MAP),
    BREAKERS,
    Page::new("/breaker", "Breaker", breakers::breaker).under(&BREAKERS),
    Page::new("/sources", "Sources", breakers::sources).under(&BREAKERS),
    CONFIG,
    Page::new("/application", "Config", config::application).under(&CONFIG),
    JOURNAL,
    EVENTS,
];
