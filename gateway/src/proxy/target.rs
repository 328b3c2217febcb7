//! Where a route ends.

use std::fmt;

use axum::response::Response;

use super::{Exchange, Folder, Reply, Scope, Upstream};
use crate::resources::Resources;

pub(crate) enum Target {
    Upstream(Upstream),
    /// Another route: the one for this path, or else for the request's own.
    Forward(Option<String>),
    Folder(Folder),
    /// Spring's `no://op`, for a route whose filters answer.
    Nothing,
}

impl Target {
    pub(crate) fn prepare(&self, resources: &Resources) {
        if let Self::Upstream(upstream) = self {
            upstream.prepare(resources);
        }
    }

    pub(crate) async fn answer(&self, scope: Scope<'_>, exchange: &mut Exchange) -> Reply {
        match self {
            Self::Upstream(upstream) => {
                scope.via.write(&mut exchange.headers);
                upstream.proxy(scope, exchange).await
            }
            Self::Forward(path) => {
                if let Some(path) = path {
                    exchange.target = exchange.with_path(path)?;
                }
                scope.forward(exchange).await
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
