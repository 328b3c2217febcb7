//! The pages. Each is a function from a [`Context`] to its content, and shows a bounded number of rows.

mod account;
mod breakers;
mod config;
mod events;
mod fleet;
mod map;
mod shell;

use maud::Markup;
pub(crate) use shell::{document, logo, shell};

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

pub(crate) const HOME: Page = Page::new("/fleet", "Fleet", fleet::overview);
const MAP: Page = Page::new("/map", "Map", map::page);
const BREAKERS: Page = Page::new("/breakers", "Breakers", breakers::tiles);
const CONFIG: Page = Page::new("/config", "Config", config::overview);
const EVENTS: Page = Page::new("/events", "Events", events::page);

const SECTIONS: &[Page] = &[HOME, MAP, BREAKERS, CONFIG, EVENTS];

pub(crate) const ALL: &[Page] = &[
    HOME,
    Page::new("/instance", "Instance", fleet::instance).under(&HOME),
    Page::new("/changes", "Changes", fleet::changes).under(&HOME),
    Page::new("/nodes", "Registry nodes", fleet::nodes).under(&HOME),
    MAP,
    BREAKERS,
    Page::new("/breaker", "Breaker", breakers::breaker).under(&BREAKERS),
    Page::new("/sources", "Sources", breakers::sources).under(&BREAKERS),
    CONFIG,
    Page::new("/application", "Config", config::application).under(&CONFIG),
    EVENTS,
];
