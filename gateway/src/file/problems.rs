//! What is wrong with a file. Reading goes on past each problem, so that one refusal can list them all.

use indexmap::{IndexMap, IndexSet};

/// A default filter's problem is one of every route, and a few of their names are enough.
const MAX_NAMED_ROUTES: usize = 5;

/// Each message, with the routes that it is about.
#[derive(Default)]
pub(super) struct Problems(IndexMap<String, IndexSet<String>>);

impl Problems {
    pub(super) fn add(&mut self, message: String, route: Option<&str>) {
        self.0.entry(message).or_default().extend(route.map(str::to_owned));
    }

    pub(super) fn concern(&self, route: &str) -> bool {
        self.0.values().any(|routes| routes.contains(route))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first line of each says what is wrong. Any others are YAML to add.
    pub(super) fn messages(&self) -> Vec<String> {
        let describe = |(message, routes): (&String, &IndexSet<String>)| {
            let named = routes.iter().take(MAX_NAMED_ROUTES).map(|id| format!("`{id}`"));
            let named = named.collect::<Vec<_>>().join(", ");
            match routes.len() {
                0 => message.clone(),
                1 => format!("route {named}: {message}"),
                2..=MAX_NAMED_ROUTES => format!("routes {named}: {message}"),
                all => format!("routes {named} and {} more: {message}", all - MAX_NAMED_ROUTES),
            }
        };
        self.0.iter().map(describe).collect()
    }

    /// Fails with all of them, if there are any.
    pub(super) fn refuse(&self) -> anyhow::Result<()> {
        muster_server_kit::SpringFile::refuse(&self.messages())
    }
}
