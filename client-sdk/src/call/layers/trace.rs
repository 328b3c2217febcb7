use super::{Call, Reply, Step};
use crate::{call::Protocol, telemetry::Span};

/// Gives the call a span, under which each attempt has its own.
#[derive(Debug)]
pub(in crate::call) struct Trace<S> {
    pub(in crate::call) inner: S,
}

impl<S: Step> Step for Trace<S> {
    async fn call(&self, call: &mut Call<'_>) -> Reply {
        // An HTTP path may hold ids and secrets, so it is not part of the name.
        let mut span = Span::call(&call.context, || match call.protocol {
            Protocol::Grpc => call.path.path().trim_start_matches('/').to_owned(),
            Protocol::Http => format!("{} {}", call.method, call.trail.service),
        });
        if span.is_recording() {
            span.record("peer.service", call.trail.service.to_string());
        }
        call.span = Some(span);
        let mut reply = self.inner.call(call).await;
        match (&mut reply, call.span.take().filter(Span::is_recording)) {
            (Ok(response), span) => response.body_mut().holds.call_span = span.map(Box::new),
            (Err(kind), Some(mut span)) => span.fail(kind),
            (Err(_), None) => {}
        }
        reply
    }
}
