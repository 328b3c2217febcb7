//! The documents that Eureka servers replicate with. Neither they nor the instances inside have a root wrapper.
//!
//! An Eureka server fails on any field that it does not know, so nothing may be added here.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::eureka::record::{NATIVE_SID, describe};
use crate::eureka::wire::{Action, Format, Writer};
use crate::model::{Listing, ServiceName};

/// The most items that Eureka puts in one batch by default.
pub(super) const MAX_ITEMS: usize = 250;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Batch {
    pub(super) replication_list: Vec<Item>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Item {
    pub(super) app_name: String,
    pub(super) id: String,
    pub(super) action: Verb,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) last_dirty_timestamp: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) overridden_status: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) status: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) instance_info: Option<Box<RawValue>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Verb {
    Register,
    Heartbeat,
    Cancel,
    StatusUpdate,
    DeleteStatusOverride,
}

/// Answers a [`Batch`], item by item.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Answers {
    #[serde(default)]
    pub(super) response_list: Vec<Answer>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Answer {
    pub(super) status_code: u16,
    /// With a 409, the newer record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) response_entity: Option<Box<RawValue>>,
}

/// Writes an instance for an item or an answer.
pub(super) fn instance_json(service: &ServiceName, listing: &Listing) -> Box<RawValue> {
    let mut instance = describe(service, listing, Action::Added);
    if listing.record.is_native() {
        instance.details.sid = Some(NATIVE_SID.into());
    }
    let mut writer = Writer::new(Format::Json);
    writer.instance(&instance);
    RawValue::from_string(writer.finish()).expect("the writer writes JSON")
}
