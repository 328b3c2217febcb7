//! Relative links between pages. A page keeps all its state in its query, so every view can be bookmarked.

use std::{collections::BTreeMap, fmt};

use super::Search;

/// A link to a page, relative to any other. All of a view's state is in its parameters.
#[derive(Clone)]
pub(crate) struct Href {
    page: &'static str,
    parameters: BTreeMap<String, String>,
}

impl Href {
    pub(crate) fn new(page: &'static str) -> Self {
        Self { page, parameters: BTreeMap::new() }
    }

    pub(crate) fn parse(page: &'static str, query: Option<&str>) -> Self {
        let pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
        pairs.fold(Self::new(page), |href, (name, value)| href.with(&name, value))
    }

    pub(crate) fn service(name: &str) -> Self {
        Self::new("service").with("name", name)
    }

    pub(crate) fn link(caller: &str, callee: &str) -> Self {
        Self::new("calls").with("service", caller).with("callee", callee)
    }

    pub(crate) fn instance(service: &str, id: &str) -> Self {
        Self::new("instance").with("service", service).with("id", id)
    }

    pub(crate) fn application(name: &str) -> Self {
        Self::new("application").with("name", name)
    }

    /// Empty if it is not set.
    pub(crate) fn get(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    /// A copy with one parameter changed, or removed if `value` is empty.
    pub(crate) fn with(&self, name: &str, value: impl ToString) -> Self {
        let (mut copy, value) = (self.clone(), value.to_string());
        match value.is_empty() {
            true => copy.parameters.remove(name),
            false => copy.parameters.insert(name.to_owned(), value),
        };
        copy
    }

    /// What is in the search box.
    pub(crate) fn search(&self) -> Search {
        Search::new(self.get("q"))
    }
}

impl fmt::Display for Href {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut query = form_urlencoded::Serializer::new(String::new());
        let query = query.extend_pairs(&self.parameters).finish();
        write!(f, "{}{}{query}", self.page, if query.is_empty() { "" } else { "?" })
    }
}
