//! The name of a gRPC method or an HTTP route, and a bounded map by such names. Breakers, metrics and hedging each keep
//! one, and every call looks in them.

use std::{fmt, sync::Arc};

use arc_swap::ArcSwap;
use http::Method;
use parking_lot::Mutex;

/// The most methods and routes of one service that are told apart.
const MAX_ROUTES: usize = 256;
const MAX_PATH_BYTES: usize = 256;
/// OpenTelemetry's word for a value that is not known to be one of few.
const OTHER: &str = "_OTHER";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Route<'a> {
    /// `shop.Stock/Get`, or `/items/{id}`. It is empty if an HTTP request's template is not known.
    pub(crate) path: &'a str,
    /// The HTTP method, or `None` for gRPC.
    pub(crate) method: Option<&'static str>,
}

impl<'a> Route<'a> {
    pub(crate) fn grpc(path: &'a str) -> Self {
        Self { path: path.strip_prefix('/').unwrap_or(path), method: None }
    }

    pub(crate) fn http(method: &Method, template: &'a str) -> Self {
        let known =
            ["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS", "TRACE", "CONNECT"];
        let method = known.into_iter().find(|known| *known == method.as_str());
        Self { path: template, method: method.or(Some(OTHER)) }
    }

    /// What stands for this route and all others that get no entry of their own.
    pub(crate) fn other(self) -> Route<'static> {
        Route { path: OTHER, method: self.method }
    }
}

impl fmt::Display for Route<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.method {
            Some(method) => write!(f, "{method} {}", self.path),
            None => f.write_str(self.path),
        }
    }
}

/// A value for each route. Reading takes no lock, and nothing is ever removed.
#[derive(Debug)]
pub(crate) struct ByRoute<T> {
    sorted: ArcSwap<Vec<Entry<T>>>,
    adding: Mutex<()>,
}

#[derive(Clone, Debug)]
struct Entry<T> {
    path: Arc<str>,
    method: Option<&'static str>,
    value: T,
}

impl<T> Entry<T> {
    fn route(&self) -> Route<'_> {
        Route { path: &self.path, method: self.method }
    }
}

impl<T> Default for ByRoute<T> {
    fn default() -> Self {
        Self { sorted: ArcSwap::default(), adding: Mutex::new(()) }
    }
}

impl<T: Clone> ByRoute<T> {
    pub(crate) fn get(&self, route: Route<'_>) -> Option<T> {
        let sorted = self.sorted.load();
        let index = sorted.binary_search_by(|entry| entry.route().cmp(&route)).ok()?;
        Some(sorted[index].value.clone())
    }

    /// `None` if there is no room. There always is for [`Route::other`].
    pub(crate) fn get_or_add(&self, route: Route<'_>, make: impl FnOnce() -> T) -> Option<T> {
        self.get(route).or_else(|| self.add(route, make))
    }

    #[cold]
    fn add(&self, route: Route<'_>, make: impl FnOnce() -> T) -> Option<T> {
        let _adding = self.adding.lock();
        let sorted = self.sorted.load_full();
        let index = match sorted.binary_search_by(|entry| entry.route().cmp(&route)) {
            Ok(index) => return Some(sorted[index].value.clone()),
            Err(index) => index,
        };
        let fits = sorted.len() < MAX_ROUTES && route.path.len() <= MAX_PATH_BYTES;
        let value = (fits || route.path == OTHER).then(make)?;
        let mut more = sorted.to_vec();
        let entry = Entry { path: route.path.into(), method: route.method, value: value.clone() };
        more.insert(index, entry);
        self.sorted.store(Arc::new(more));
        Some(value)
    }

    pub(crate) fn values(&self) -> Vec<T> {
        self.sorted.load().iter().map(|entry| entry.value.clone()).collect()
    }
}
