//! Serves the breakers' figures as a Hystrix stream, so that the classic dashboard and Turbine can read a Rust service.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use http::Response;
use http_body::{Body, Frame};
use http_body_util::StreamBody;
use muster_proto::{
    hystrix::{PERCENTILES, Policy, Record, event_stream},
    turbine,
};

use super::{Breaker, Breakers, Counts, State};

const PERIOD: Duration = Duration::from_millis(500);

impl Breakers {
    /// The response for `/actuator/hystrix.stream`: every 500 ms, without end, one event for each
    /// breaker. Events are made as they are read, so a stalled reader costs nothing.
    pub fn hystrix_stream(
        &self,
    ) -> Response<impl Body<Data = Bytes, Error = Infallible> + Send + use<>> {
        let events =
            stream::unfold((self.clone(), Duration::ZERO), |(breakers, wait)| async move {
                tokio::time::sleep(wait).await;
                let mut text = String::from("ping: \n\n");
                text.extend(breakers.list().iter().map(event));
                Some((Ok(Frame::data(text.into())), (breakers, PERIOD)))
            });
        event_stream(StreamBody::new(events))
    }
}

fn event(breaker: &Breaker) -> String {
    let (stats, settings) = (breaker.stats(), breaker.0.settings.get());
    let bulkhead = breaker.0.bulkhead.as_ref();
    let record = Record {
        name: &stats.name,
        group: &stats.group,
        hosts: 1,
        breakers: 1,
        open: u32::from(!stats.state.is_closed()),
        forced_open: stats.state == State::ForcedOpen,
        forced_closed: stats.state == State::ForcedClosed,
        counts: stats.recent.into(),
        window: stats.window,
        in_flight: stats.in_flight,
        mean: stats.recent_latency.mean(),
        percentiles: PERCENTILES.map(|percent| stats.recent_latency.percentile(percent)),
        policy: Policy {
            min_calls: settings.min_calls,
            open_for_ms: settings.open_for.as_millis() as u32,
            failure_percent: settings.failure_percent.into(),
            timeout_ms: settings.timeout.as_millis() as u32,
            max_concurrent: bulkhead.map_or(0, |bulkhead| bulkhead.max_concurrent()),
            thread_pool: false,
        },
    };
    record.to_string()
}

impl From<Counts> for turbine::Counts {
    fn from(counts: Counts) -> Self {
        Self {
            success: counts.success,
            failure: counts.failure,
            timeout: counts.timeout,
            rejected: counts.rejected,
            short_circuited: counts.short_circuited,
            ignored: counts.ignored,
            fallback_success: counts.fallback_success,
            fallback_failure: counts.fallback_failure,
        }
    }
}
