//! The pages that Eureka's operators and their scripts look at.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::{Html, IntoResponse};
use maud::{DOCTYPE, html};
use muster_server_kit::{Caller, Grant};
use serde_json::{Map, Value};

use super::{Call, Reply, document_reply};
use crate::eureka::Eureka;
use crate::eureka::refusal::Refusal;
use crate::eureka::wire::{Status, Writer};

/// As many as Eureka shows.
const LATEST_CHANGES: usize = 1000;

impl Call<'_> {
    pub(super) fn status(self) -> Reply {
        self.caller.require_any(Grant::Discover)?;
        if !self.eureka.registry.with(|state| state.is_serving()) {
            return Err(Refusal::Starting);
        }
        let mut writer = Writer::new(self.format());
        writer.status_document(env!("CARGO_PKG_VERSION"));
        Ok(document_reply(self.format(), writer.finish()))
    }

    pub(super) fn overrides(self) -> Reply {
        self.caller.require_any(Grant::Discover)?;
        let overrides = self.eureka.registry.with(|state| {
            let services =
                state.services().filter(|(name, _)| self.caller.may(Grant::Discover, name));
            let overrides =
                services.flat_map(|(_, service)| service.listings()).filter_map(|listing| {
                    Some((
                        listing.id.to_string(),
                        Value::from(Status::from(listing.status_override()?).name()),
                    ))
                });
            state.is_serving().then(|| overrides.collect::<Map<_, _>>())
        });
        Ok(Json(overrides.ok_or(Refusal::Starting)?).into_response())
    }
}

/// `/lastn`: what has come and gone lately.
pub(super) async fn latest(State(eureka): State<Arc<Eureka>>, caller: Caller) -> Reply {
    caller.require_any(Grant::Discover)?;
    let mut changes = eureka.registry.with(|state| state.recent_changes()).changes;
    changes.retain(|change| caller.may(Grant::Discover, &change.service));
    changes.sort_unstable_by_key(|change| Reverse(change.listing.record.stamp));
    let page = html! {
        (DOCTYPE) meta charset="utf-8"; title { "Latest changes" }
        h1 { "Changes in the last three minutes" }
        table {
            tr { th { "Service" } th { "Instance" } th { "Change" } }
            @for change in changes.iter().take(LATEST_CHANGES) {
                tr { td { (change.service) } td { (change.listing.id) } td { (change.kind.name()) } }
            }
        }
    };
    Ok(Html(page.into_string()).into_response())
}
