//! An instance as Eureka describes it. Both formats are read into these types and written from them.

use std::borrow::Cow;
use std::collections::BTreeMap;

pub(crate) use crate::model::Status;

impl Status {
    /// The statuses that Eureka's clients know, in the order of their names, which the registry's hash depends on.
    pub(crate) const EUREKA: [Self; 5] =
        [Self::Down, Self::OutOfService, Self::Starting, Self::Unknown, Self::Up];

    /// A status that they do not know would fail Spring clients' whole fetch.
    pub(crate) fn for_eureka(self) -> Self {
        if self == Self::Draining { Self::OutOfService } else { self }
    }

    /// Eureka has no separate word for "no override".
    pub(crate) fn as_override(self) -> Option<Self> {
        (self != Self::Unknown).then_some(self)
    }

    pub(crate) fn from_eureka(name: &str) -> Result<Self, &'static str> {
        let known =
            Self::EUREKA.into_iter().find(|status| status.name().eq_ignore_ascii_case(name));
        known.ok_or("must be UP, DOWN, STARTING, OUT_OF_SERVICE or UNKNOWN")
    }
}

/// What last happened to an instance, which tells a client how to apply a delta.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Action {
    #[default]
    Added,
    Modified,
    Deleted,
}

impl Action {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Added => "ADDED",
            Self::Modified => "MODIFIED",
            Self::Deleted => "DELETED",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Port {
    pub(crate) number: u16,
    pub(crate) enabled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub(crate) enum DataCenter {
    MyOwn = 0,
    Amazon = 1,
    Netflix = 2,
}

impl DataCenter {
    pub(crate) const ALL: [Self; 3] = [Self::MyOwn, Self::Amazon, Self::Netflix];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::MyOwn => "MyOwn",
            Self::Amazon => "Amazon",
            Self::Netflix => "Netflix",
        }
    }
}

/// What only Eureka's clients care about.
///
/// The registry stores and replicates this in its protobuf encoding, so a tag must never change its meaning.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub(crate) struct Details {
    /// The client's own clock when it last changed its record. Heartbeats repeat it.
    #[prost(uint64, optional, tag = "1")]
    pub(crate) last_dirty: Option<u64>,
    #[prost(string, optional, tag = "2")]
    pub(crate) vip: Option<String>,
    #[prost(string, optional, tag = "3")]
    pub(crate) secure_vip: Option<String>,
    #[prost(uint32, optional, tag = "4")]
    pub(crate) renewal_seconds: Option<u32>,
    #[prost(uint32, optional, tag = "5")]
    pub(crate) lease_seconds: Option<u32>,
    #[prost(enumeration = "DataCenter", tag = "6")]
    pub(crate) data_center: i32,
    #[prost(btree_map = "string, string", tag = "7")]
    pub(crate) amazon_metadata: BTreeMap<String, String>,
    #[prost(string, optional, tag = "8")]
    pub(crate) app_group: Option<String>,
    #[prost(string, optional, tag = "9")]
    pub(crate) home_page_url: Option<String>,
    #[prost(string, optional, tag = "10")]
    pub(crate) status_page_url: Option<String>,
    #[prost(string, optional, tag = "11")]
    pub(crate) health_check_url: Option<String>,
    #[prost(string, optional, tag = "12")]
    pub(crate) secure_health_check_url: Option<String>,
    #[prost(string, optional, tag = "13")]
    pub(crate) asg_name: Option<String>,
    #[prost(string, optional, tag = "14")]
    pub(crate) sid: Option<String>,
    #[prost(int32, optional, tag = "15")]
    pub(crate) country_id: Option<i32>,
}

impl Details {
    pub(crate) const DEFAULT_RENEWAL_SECONDS: u32 = 30;
    pub(crate) const DEFAULT_LEASE_SECONDS: u32 = 90;
}

/// The times that the server sets, in epoch milliseconds, or 0 for what has not happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Times {
    pub(crate) registered: u64,
    pub(crate) renewed: u64,
    pub(crate) up_since: u64,
    pub(crate) updated: u64,
}

/// Eureka's `instance` document.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct InstanceInfo<'a> {
    pub(crate) id: Cow<'a, str>,
    pub(crate) host: Cow<'a, str>,
    /// In upper case.
    pub(crate) app: Cow<'a, str>,
    pub(crate) ip: Cow<'a, str>,
    pub(crate) status: Status,
    pub(crate) overridden: Option<Status>,
    pub(crate) port: Port,
    pub(crate) secure_port: Port,
    pub(crate) metadata: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
    pub(crate) details: Details,
    /// Written, but never read from a client.
    pub(crate) times: Times,
    /// Written, but never read from a client.
    pub(crate) action: Action,
}
