//! Where a route ends: at a backend, a folder or another route.

mod folder;
mod meters;
mod tunnel;
mod upstream;

use std::fmt;

use axum::response::Response;
use futures_util::future::BoxFuture;
use muster_sdk::meter::Meter;

pub(crate) use self::{folder::Folder, upstream::Upstream};
use crate::{
    exchange::{Exchange, Forwarding},
    refusal::Reply,
    resources::Resources,
};

/// What serves a request from start to end, whatever is reloaded meanwhile.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub(crate) router: &'a dyn Router,
    pub(crate) forwarding: &'a Forwarding,
    pub(crate) resources: &'a Resources,
}

/// The table of routes, as its own filters and targets see it.
pub(crate) trait Router: Sync {
    /// Routes the request again, as it is now.
    fn forward<'a>(
        &'a self,
        resources: &'a Resources,
        exchange: &'a mut Exchange,
    ) -> BoxFuture<'a, Reply>;
}

#[expect(clippy::large_enum_variant, reason = "nearly every route has the large one")]
pub(crate) enum Target {
    Upstream(Upstream),
    /// Another route: the one for this path, or else for the request's own.
    Forward(Option<String>),
    Folder(Folder),
    /// Spring's `no://op`, for a route whose filters answer.
    Nothing,
}

impl Target {
    /// Its calls are reported under the route's id.
    pub(crate) fn belong_to(&mut self, route: &str) {
        if let Self::Upstream(upstream) = self {
            upstream.meters.belong_to(route);
        }
    }

    /// Counts a request that an open breaker kept from it.
    pub(crate) fn count_short_circuit(&self, resources: &Resources, exchange: &Exchange) {
        if let Self::Upstream(upstream) = self {
            upstream.meters.with(resources, exchange, Meter::short_circuited);
        }
    }

    pub(crate) fn prepare(&self, resources: &Resources) {
        if let Self::Upstream(upstream) = self {
            upstream.prepare(resources);
        }
    }

    pub(crate) async fn answer(&self, scope: Scope<'_>, exchange: &mut Exchange) -> Reply {
        match self {
            Self::Upstream(upstream) => upstream.proxy(scope, exchange).await,
            Self::Forward(path) => {
                if let Some(path) = path {
                    exchange.set_path(path)?;
                }
                scope.router.forward(scope.resources, exchange).await
            }
            Self::Folder(folder) => Box::pin(folder.answer(exchange)).await,
            Self::Nothing => Ok(Response::default()),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Upstream(upstream) => upstream.fmt(f),
            Self::Forward(path) => write!(f, "forward:{}", path.as_deref().unwrap_or_default()),
            Self::Folder(folder) => write!(f, "file:{}", folder.root.display()),
            Self::Nothing => f.write_str("no://op"),
        }
    }
}
