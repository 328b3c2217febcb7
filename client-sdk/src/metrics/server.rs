//! The metrics of the calls that an application's server answers.

use std::{fmt, sync::Arc, time::Duration};

use prometheus_client::{collector::Collector, encoding::DescriptorEncoder};

use super::{
    Ending,
    recorder::{Limit, Recorders, Side, encode_durations},
};
use crate::route::Route;

#[derive(Debug)]
pub(crate) struct ServedMetrics {
    recorders: Recorders,
    limit: Arc<Limit>,
}

impl ServedMetrics {
    pub(crate) fn new(secure: bool) -> Self {
        let (limit, scheme) = (Arc::default(), if secure { "https" } else { "http" });
        Self { recorders: Recorders::new(Side::Server, scheme, &limit), limit }
    }

    /// A caller can make a gRPC method up, so a route gets series of its own only once a call shows that it `exists`.
    pub(crate) fn record(
        &self,
        route: Route<'_>,
        exists: impl FnOnce() -> bool,
        ending: Ending,
        took: Duration,
    ) {
        let new = || self.recorders.of(if exists() { route } else { route.other() });
        self.recorders.by_route.get(route).unwrap_or_else(new).record(ending, took);
    }
}

impl Collector for ServedMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        encode_durations(&mut encoder, Side::Server, &self.recorders.by_route.values(), &self.limit)
    }
}
