//! Answers Eureka's HTTP requests: finds the route, and passes reads to the list caches and writes to `Writes`.

mod operator;
mod request;
mod route;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, USER_AGENT};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use muster_server_kit::{Caller, Grant, read_body};

use self::request::{Query, accepts_gzip, body_text, inflate, origin, reply_format};
use self::route::{Operation, Route};
use super::Eureka;
use super::lists::{Document, Encoding, List};
use super::peers::{MUSTER_NODE, SERVING, apply_batch};
use super::record::{describe, last_action, vips};
use super::refusal::Refusal;
use super::wire::{Format, InstanceInfo, Writer};
use super::writes::{Renewal, Writes};
use crate::edge::View;
use crate::model::{InstanceKey, Listing, ServiceName};
use crate::state::Origin;

/// Several times the largest record that the registry takes, which leaves room for markup and escapes.
const MAX_INSTANCE_BYTES: usize = 256 * 1024;

/// A full batch of the largest records.
const MAX_BATCH_BYTES: usize = 16 * 1024 * 1024;

type Reply = Result<Response, Refusal>;

pub(super) fn router(eureka: Arc<Eureka>) -> Router {
    Router::new()
        .route("/eureka/{*path}", any(answer))
        .route("/lastn", get(operator::latest))
        .with_state(eureka)
}

async fn answer(State(eureka): State<Arc<Eureka>>, request: Request) -> Reply {
    let (head, body) = request.into_parts();
    let call =
        Call { eureka: &eureka, caller: Caller::in_extensions(&head.extensions), head: &head };
    // The rare routes are boxed, or their futures would make every heartbeat's larger.
    match Route::parse(&head.method, head.uri.path())? {
        Route::List(list) => call.list(list).await,
        Route::Application(name) => call.application(name).await,
        Route::Register(name) => Box::pin(call.register(name, body)).await,
        Route::Instance(key, operation) => call.instance(key, operation).await,
        Route::InstanceById(id) => call.instance_by_id(&id),
        Route::Batch => Box::pin(call.batch(body)).await,
        Route::Status => call.status(),
        Route::Overrides => call.overrides(),
        Route::AutoScalingGroup => {
            Err(Refusal::Invalid("auto scaling groups are not supported".into()))
        }
    }
}

#[derive(Clone, Copy)]
struct Call<'a> {
    eureka: &'a Eureka,
    caller: &'a Caller,
    head: &'a Parts,
}

impl<'a> Call<'a> {
    async fn list(self, list: List) -> Reply {
        let gzip = !matches!(list, List::Vip(_)) && accepts_gzip(&self.head.headers);
        let encoding = Encoding { format: self.format(), gzip };
        let agent = self.head.headers.get(USER_AGENT).map_or(&[][..], HeaderValue::as_bytes);
        Ok(list_reply(encoding, self.eureka.lists.list(list, encoding, self.caller, agent).await?))
    }

    async fn application(self, name: ServiceName) -> Reply {
        let encoding = Encoding { format: self.format(), gzip: false };
        Ok(list_reply(encoding, self.eureka.lists.application(name, encoding, self.caller).await?))
    }

    async fn register(self, name: ServiceName, body: Body) -> Reply {
        let writes = self.writes(Grant::Register, &name)?;
        let body = read_body(body, MAX_INSTANCE_BYTES).await?;
        let (text, format) = body_text(&self.head.headers, &body)?;
        let instance = InstanceInfo::read(&text, format)?;
        let expected = name.to_uppercase();
        if instance.app != expected {
            return Err(Refusal::Invalid(format!(
                "Mismatched appName, expecting {expected} but was {}",
                instance.app
            )));
        }
        // Spring sends a service's traffic to whoever claims its name as a virtual address.
        for vip in vips(instance.details.vip.as_deref())
            .chain(vips(instance.details.secure_vip.as_deref()))
        {
            self.writes(Grant::Register, vip)?;
        }
        writes.register(instance).await?;
        Ok(StatusCode::NO_CONTENT.into_response())
    }

    async fn instance(self, key: InstanceKey, operation: Operation) -> Reply {
        let key = self.resolve(key);
        let query = Query::of(&self.head.uri);
        let writes = |grant| self.writes(grant, &key.service);
        match operation {
            Operation::Get => {
                // Go's client reads its own instance before and after it registers.
                if !self.caller.may(Grant::Register, &key.service) {
                    self.caller.require(Grant::Discover, &key.service)?;
                }
                return self.read(|_| Some(key.clone()));
            }
            Operation::Heartbeat => {
                if let Renewal::PeerIsBehind(listing) =
                    writes(Grant::Register)?.heartbeat(&key, query.last_dirty()?)?
                {
                    return Ok((StatusCode::CONFLICT, self.instance_reply(&key, &listing, None))
                        .into_response());
                }
            }
            Operation::Cancel => writes(Grant::Register)?.cancel(&key)?,
            Operation::SetStatus => {
                let writes = writes(Grant::Operate)?;
                let status = query
                    .status_value()?
                    .ok_or_else(|| Refusal::Invalid("Missing value".into()))?;
                Box::pin(writes.set_override(&key, Some(status))).await?;
            }
            Operation::ClearStatus => {
                Box::pin(writes(Grant::Operate)?.clear_override(&key, query.status_value()?))
                    .await?
            }
            Operation::EditMetadata => {
                Box::pin(writes(Grant::Operate)?.edit_metadata(&key, query.entries())).await?
            }
        }
        Ok(StatusCode::OK.into_response())
    }

    /// Steeltoe encodes a space in an id as `+`, which for everyone else stands for itself.
    fn resolve(self, key: InstanceKey) -> InstanceKey {
        if !key.id.contains('+') {
            return key;
        }
        let spaced = InstanceKey { id: key.id.replace('+', " ").into(), ..key.clone() };
        let is_spaced =
            |view: View<'_>| view.listing(&key).is_none() && view.listing(&spaced).is_some();
        if self.eureka.api.inspect(is_spaced) { spaced } else { key }
    }

    fn instance_by_id(self, id: &str) -> Reply {
        self.caller.require_any(Grant::Discover)?;
        self.read(|view| {
            let (name, _) = view.services().find(|(_, service)| service.listing(id).is_some())?;
            Some(InstanceKey::of(name, &id.into()))
        })
    }

    fn read(self, find: impl FnOnce(View<'_>) -> Option<InstanceKey>) -> Reply {
        let found = self.eureka.api.find(self.caller, |view| {
            let key = find(view)?;
            Some((view.listing(&key)?.clone(), view.lease_info(&key), key))
        })?;
        let (listing, lease, key) = found.ok_or(Refusal::NotFound)?;
        Ok(self.instance_reply(&key, &listing, lease.map(|lease| lease.renewed_at)))
    }

    fn instance_reply(
        self,
        key: &InstanceKey,
        listing: &Listing,
        renewed_at: Option<u64>,
    ) -> Response {
        let mut instance = describe(&key.service, listing, last_action(listing));
        instance.times.renewed = instance.times.renewed.max(renewed_at.unwrap_or_default());
        let mut writer = Writer::new(self.format());
        writer.instance_document(&instance);
        document_reply(self.format(), writer.finish())
    }

    async fn batch(self, body: Body) -> Reply {
        let permit = self.eureka.api.peer_permit(self.caller)?;
        let body =
            inflate(&self.head.headers, read_body(body, MAX_BATCH_BYTES).await?, MAX_BATCH_BYTES)?;
        if self.head.headers.contains_key(MUSTER_NODE) {
            let state = if self.eureka.api.check_ready().is_ok() { SERVING } else { "starting" };
            return Ok([(MUSTER_NODE, state)].into_response());
        }
        let (json, _) = body_text(&self.head.headers, &body)?;
        let writes = Writes { permit, relay: &self.eureka.relay };
        Ok(document_reply(Format::Json, apply_batch(writes, &json).await?))
    }

    /// Checks that the caller may write to `name`, or is a peer if it says so.
    fn writes(self, grant: Grant, name: &str) -> Result<Writes<'a>, Refusal> {
        let permit = match origin(&self.head.headers) {
            Origin::Direct => self.eureka.api.permit(self.caller, grant, name)?,
            Origin::Relayed => self.eureka.api.peer_permit(self.caller)?,
        };
        Ok(Writes { permit, relay: &self.eureka.relay })
    }

    fn format(self) -> Format {
        reply_format(&self.head.headers)
    }
}

fn list_reply(encoding: Encoding, document: Document) -> Response {
    let length = document.length;
    let mut response = document_reply(encoding.format, document.into_body());
    response.headers_mut().insert(CONTENT_LENGTH, length.into());
    if encoding.gzip {
        response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    response
}

fn document_reply(format: Format, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(format.media_type()));
    response
}
