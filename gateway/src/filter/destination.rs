//! `SetRequestUri` and `RequestHeaderToRequestUri`, which send a request to a URL of its own in place of the route's.

use std::sync::{Arc, OnceLock};

use http::{HeaderName, StatusCode, Uri};
use percent_encoding::utf8_percent_encode;
use quick_cache::sync::Cache;

use super::{Filter, Flow, Next};
use crate::{
    client::{Backend, ClientPlan, Retry, Transport},
    exchange::Exchange,
    path,
    pattern::Variable,
    refusal::Refusal,
    resources::Resources,
    services::Subscription,
    target::Upstream,
    template::Template,
};

/// The hosts whose clients, and so whose connections, a route keeps.
const MAX_BACKENDS: usize = 256;

pub(crate) enum UrlSource {
    Template(Template),
    Header(HeaderName),
}

/// It stands last on its route. A request that gives no valid URL goes on to the route's own target, as in Spring.
pub(crate) struct Destination {
    source: UrlSource,
    transport: Transport,
    retry: Option<Retry>,
    upstreams: Cache<Backend, Arc<Upstream>>,
    services: OnceLock<Subscription>,
}

impl UrlSource {
    fn fill(template: &Template, variables: &[Variable]) -> String {
        template.fill(variables, |variable| match &variable.encoded {
            Some(encoded) => encoded.into(),
            // So encoded, it cannot end the host or the parameter that it stands in.
            None => utf8_percent_encode(&variable.text, path::COMPONENT).into(),
        })
    }

    /// Only the route's file may lead to a service, and never a client's header.
    fn names_services(&self) -> bool {
        matches!(self, Self::Template(template) if Self::fill(template, &[]).starts_with("lb:"))
    }

    fn url(&self, exchange: &Exchange) -> Option<Uri> {
        match self {
            Self::Template(template) => Self::fill(template, &exchange.variables).parse().ok(),
            Self::Header(name) => exchange.headers.get(name)?.as_bytes().try_into().ok(),
        }
    }
}

impl Destination {
    pub(crate) fn new(source: UrlSource, transport: Transport, retry: Option<Retry>) -> Self {
        let (upstreams, services) = (Cache::new(MAX_BACKENDS), Default::default());
        Self { source, transport, retry, upstreams, services }
    }

    fn backend(&self, url: &Uri) -> Option<Backend> {
        match url.scheme_str()? {
            "lb" if self.source.names_services() => Some(Backend::Captured),
            scheme @ ("http" | "https" | "ws" | "wss") => {
                let address = format!("{}://{}", scheme.replace("ws", "http"), url.authority()?);
                Some(Backend::Addresses(vec![address.parse().ok()?]))
            }
            _ => None,
        }
    }

    fn upstream(&self, backend: Backend, resources: &Resources) -> Arc<Upstream> {
        self.upstreams.get(&backend).unwrap_or_else(|| {
            let (transport, retry) = (self.transport.clone(), self.retry.clone());
            let upstream = Upstream::new(ClientPlan { backend: backend.clone(), transport, retry });
            let upstream = Arc::new(upstream);
            self.upstreams.insert(backend, upstream.clone());
            // Otherwise each host that was ever named would leave an entry until the next reload.
            resources.tidy();
            upstream
        })
    }
}

impl Filter for Destination {
    fn request<'a>(
        &'a self,
        exchange: &'a mut Exchange,
        next: Next<'a>,
    ) -> Result<Flow<'a>, Refusal> {
        let url = self.source.url(exchange);
        let Some((backend, url)) = url.and_then(|url| Some((self.backend(&url)?, url))) else {
            return Ok(Flow::Continue);
        };
        if backend == Backend::Captured {
            let service = Variable::for_service(url.host().unwrap_or_default());
            if !service.service.as_ref().is_some_and(|it| next.resources().services.contain(it)) {
                return Err(Refusal::Status(StatusCode::SERVICE_UNAVAILABLE));
            }
            exchange.variables.push(service);
        }
        exchange.set_query(url.query().unwrap_or_default())?;
        exchange.set_path(url.path())?;
        let upstream = self.upstream(backend, next.resources());
        Ok(Flow::Await(Box::pin(async move { upstream.proxy(next.scope, exchange).await })))
    }

    fn prepare(&self, resources: &Resources) {
        if self.source.names_services() {
            self.services.get_or_init(|| resources.services.subscribe());
        }
    }
}
