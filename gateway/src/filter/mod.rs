//! What a route does to a request on its way in, in order, and to the response on its way out, in reverse.

mod auth;
mod breaker;
mod kept_body;
mod rate_limit;
mod redirect;
mod request;
mod response;

use std::time::Duration;

use axum::{body::Body, response::Response};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header::CONTENT_TYPE};

pub(crate) use self::{
    auth::ForwardAuth,
    breaker::{BreakerTuning, CircuitBreaker},
    rate_limit::{Allowance, LimitKey, RateLimit},
    redirect::Redirect,
    request::RequestEdit,
    response::{Keep, ResponseEdit},
};
use crate::{
    proxy::{Exchange, Refusal, Reply, Scope, Target},
    resources::Resources,
    table::{Template, Variable},
};

pub(crate) enum Filter {
    Request(RequestEdit),
    Response(ResponseEdit),
    /// Answers in place of the filters after it and the target.
    Reply {
        status: StatusCode,
        content_type: HeaderValue,
        body: Bytes,
    },
    Redirect(Redirect),
    RateLimit(RateLimit),
    Auth(ForwardAuth),
    /// Guards the filters after it and the target.
    Breaker(CircuitBreaker),
    /// How long the filters after it and the target may take, retries included, until the response's head.
    TimeLimit(Duration),
}

/// A header's value.
pub(crate) enum Text {
    Fixed(HeaderValue),
    Filled(Template),
}

pub(crate) enum HeaderEdit {
    Add(HeaderName, Text),
    /// Adds it unless the header has a value that is not blank.
    AddIfMissing(HeaderName, Text),
    Set(HeaderName, Text),
    Remove(HeaderName),
}

impl Filter {
    pub(crate) fn prepare(&self, resources: &Resources) {
        match self {
            Self::RateLimit(limit) => _ = limit.limiter(resources),
            Self::Auth(auth) => auth.service.prepare(resources),
            Self::Breaker(breaker) => _ = breaker.breaker(resources),
            Self::Request(_)
            | Self::Response(_)
            | Self::Reply { .. }
            | Self::Redirect(_)
            | Self::TimeLimit(_) => {}
        }
    }
}

pub(crate) async fn run(
    scope: Scope<'_>,
    filters: &[Filter],
    target: &Target,
    exchange: &mut Exchange,
) -> Reply {
    let mut passed = 0;
    let mut response = loop {
        let Some(filter) = filters.get(passed) else { break target.answer(scope, exchange).await? };
        passed += 1;
        match filter {
            Filter::Request(edit) => edit.apply(exchange)?,
            Filter::Response(_) => {}
            Filter::RateLimit(limit) => limit.admit(scope.resources, exchange)?,
            Filter::Reply { status, content_type, body } => {
                let mut response = Response::new(Body::from(body.clone()));
                *response.status_mut() = *status;
                response.headers_mut().insert(CONTENT_TYPE, content_type.clone());
                break response;
            }
            Filter::Redirect(redirect) => break redirect.answer(exchange)?,
            Filter::TimeLimit(limit) => {
                break run_within(*limit, scope, &filters[passed..], target, exchange).await?;
            }
            Filter::Auth(auth) => {
                if let Some(refusal) = Box::pin(auth.ask(scope, exchange)).await? {
                    break refusal;
                }
            }
            // A default filter is on the fallback's route too, where it would refuse the fallback.
            Filter::Breaker(breaker) if exchange.tripped.contains(&breaker.name) => {}
            Filter::Breaker(breaker) => {
                break breaker.guard(scope, &filters[passed..], target, exchange).await?;
            }
        }
    };
    for filter in filters[..passed].iter().rev() {
        if let Filter::Response(edit) = filter {
            edit.apply(&mut response, &exchange.variables)?;
        }
    }
    Ok(response)
}

fn run_within<'a>(
    limit: Duration,
    scope: Scope<'a>,
    filters: &'a [Filter],
    target: &'a Target,
    exchange: &'a mut Exchange,
) -> BoxFuture<'a, Reply> {
    Box::pin(async move {
        let reply = tokio::time::timeout(limit, run(scope, filters, target, exchange)).await;
        reply.unwrap_or_else(|_| {
            tracing::warn!(%target, ?limit, "no response came within Hystrix's time limit");
            Err(Refusal::Status(StatusCode::GATEWAY_TIMEOUT))
        })
    })
}

impl Text {
    pub(crate) fn new(template: Template) -> anyhow::Result<Self> {
        let fixed = HeaderValue::try_from(template.fill(&[], |_| "".into()).into_bytes())?;
        Ok(if template.as_literal().is_some() {
            Self::Fixed(fixed)
        } else {
            Self::Filled(template)
        })
    }

    /// A variable with a line break in it is refused.
    fn fill(&self, variables: &[Variable]) -> Result<HeaderValue, Refusal> {
        match self {
            Self::Fixed(value) => Ok(value.clone()),
            Self::Filled(template) => {
                let text = template.fill(variables, |variable| variable.text.as_str().into());
                text.into_bytes().try_into().map_err(|_| Refusal::BAD_REQUEST)
            }
        }
    }
}

impl HeaderEdit {
    fn apply(&self, headers: &mut HeaderMap, variables: &[Variable]) -> Result<(), Refusal> {
        match self {
            Self::Add(name, value) => _ = headers.append(name, value.fill(variables)?),
            Self::AddIfMissing(name, value) => {
                if headers.get_all(name).iter().all(|line| line.as_bytes().trim_ascii().is_empty())
                {
                    headers.append(name, value.fill(variables)?);
                }
            }
            Self::Set(name, value) => _ = headers.insert(name, value.fill(variables)?),
            Self::Remove(name) => _ = headers.remove(name),
        }
        Ok(())
    }
}
