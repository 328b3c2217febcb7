//! `RemoveJsonAttributesResponseBody`. A response that it cannot read is refused, so that no attribute slips through.

use axum::{
    body::{Body, to_bytes},
    response::Response,
};
use http::{
    Method, StatusCode,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, RANGE},
};
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{Filter, Flow, Next};
use crate::{
    exchange::Exchange,
    headers::{list_items, media_type},
    refusal::Refusal,
};

/// Each level is read by itself, so this bounds the time as well as the stack.
const MAX_DEPTH: usize = 64;

pub(crate) struct RemoveAttributes {
    pub(crate) names: Vec<String>,
    pub(crate) is_recursive: bool,
    pub(crate) max_size: usize,
}

/// Values stay as they were written, so that no number loses digits.
#[derive(Serialize)]
#[serde(untagged)]
enum Json<'a> {
    Object(IndexMap<String, Json<'a>>),
    Array(Vec<Json<'a>>),
    Untouched(&'a RawValue),
}

impl Filter for RemoveAttributes {
    fn request<'a>(
        &'a self,
        exchange: &'a mut Exchange,
        next: Next<'a>,
    ) -> Result<Flow<'a>, Refusal> {
        // Neither a compressed body nor a part of one could be read.
        exchange.headers.remove(ACCEPT_ENCODING);
        exchange.headers.remove(RANGE);
        Ok(Flow::Await(Box::pin(async move {
            let mut response = next.run(exchange).await?;
            if media_type(response.headers()).is_none_or(|it| it != "application/json") {
                return Ok(response);
            }
            response.headers_mut().remove(CONTENT_LENGTH);
            if exchange.method == Method::HEAD {
                return Ok(response);
            }
            self.edit(response).await.map_err(|error| {
                tracing::warn!(
                    limit = self.max_size,
                    "cannot remove attributes from a response's JSON: {error}"
                );
                Refusal::Status(StatusCode::BAD_GATEWAY)
            })
        })))
    }
}

impl RemoveAttributes {
    async fn edit(&self, response: Response) -> anyhow::Result<Response> {
        let is_plain = list_items(response.headers(), &CONTENT_ENCODING).all(|it| it == "identity");
        anyhow::ensure!(is_plain, "the backend compressed it without being asked to");
        let (head, body) = response.into_parts();
        let text = to_bytes(body, self.max_size).await?;
        let body = match text.is_empty() {
            true => Body::empty(),
            false => serde_json::to_vec(&self.without(serde_json::from_slice(&text)?, 0)?)?.into(),
        };
        Ok(Response::from_parts(head, body))
    }

    fn without<'a>(&self, value: &'a RawValue, depth: usize) -> anyhow::Result<Json<'a>> {
        anyhow::ensure!(depth <= MAX_DEPTH, "it is nested more than {MAX_DEPTH} deep");
        let inner = |value| match self.is_recursive {
            true => self.without(value, depth + 1),
            false => Ok(Json::Untouched(value)),
        };
        Ok(match value.get().as_bytes().first() {
            Some(b'{') => {
                let all: IndexMap<String, &RawValue> = serde_json::from_str(value.get())?;
                let kept = all.into_iter().filter(|(name, _)| !self.names.contains(name));
                let kept = kept.map(|(name, value)| Ok((name, inner(value)?)));
                Json::Object(kept.collect::<anyhow::Result<_>>()?)
            }
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(value.get())?;
                Json::Array(items.into_iter().map(inner).collect::<anyhow::Result<_>>()?)
            }
            _ => Json::Untouched(value),
        })
    }
}
