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
use crate::eureka::wire::Writer;

/// As many as Eureka shows.
const LATEST_CHANGES: usize = 1000;

impl Call<'_> {
    pub(super) fn status(self) -> Reply {
        self.eureka.api.read(self.caller, None, |_| ())?;
        let mut writer = Writer::new(self.format());
        writer.status_document(env!("CARGO_PKG_VERSION"));
        Ok(document_reply(self.format(), writer.finish()))
    }

    pub(super) fn overrides(self) -> Reply {
        let overrides: Map<_, _> = self.eureka.api.read(self.caller, None, |view| {
            let listings = view.services().flat_map(|(_, service)| service.listings());
            let overrides = listings.filter_map(|listing| {
                let status = listing.status_override()?.for_eureka();
                Some((listing.id.to_string(), Value::from(status.name())))
            });
            overrides.collect()
        })?;
        Ok(Json(overrides).into_response())
    }
}

/// `/lastn`: what has come and gone lately.
pub(super) async fn latest(State(eureka): State<Arc<Eureka>>, caller: Caller) -> Reply {
    caller.require_any(Grant::Discover)?;
    let changes = eureka.api.find(&caller, |view| Some(view.recent_changes().changes))?;
    let mut changes = changes.unwrap_or_default();
    changes.sort_unstable_by_key(|change| Reverse(change.listing.record.stamp));
    let page = html! {
        (DOCTYPE) meta charset="utf-8"; title { "Latest changes" }
        h1 { "Changes in the last three minutes" }
        table {
            tr { th { "Service" } th { "Instance" } th { "Change" } }
            @for change in changes.iter().take(LATEST_CHANGES) {
                tr { td { (&*change.service) } td { (change.listing.id) } td { (change.kind.name()) } }
            }
        }
    };
    Ok(Html(page.into_string()).into_response())
}
