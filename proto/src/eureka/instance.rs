//! An instance as Eureka describes it. Both formats are read into these types and written from them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::Status;

/// The metadata keys that have a meaning on both sides.
pub mod keys {
    use super::Details;

    /// Spring Cloud LoadBalancer reads this and the weight from the metadata.
    pub const ZONE: &str = "zone";
    pub const WEIGHT: &str = "weight";
    /// The usual key for canaries.
    pub const VERSION: &str = "version";

    pub const VIP: &str = "eureka.vipAddress";
    pub const SECURE_VIP: &str = "eureka.secureVipAddress";
    /// An instance that is described in Muster's terms gives Eureka's own fields under these keys.
    pub const FIELDS: [(&str, Field); 6] = [
        (VIP, |it| &mut it.vip),
        (SECURE_VIP, |it| &mut it.secure_vip),
        ("eureka.homePageUrl", |it| &mut it.home_page_url),
        ("eureka.statusPageUrl", |it| &mut it.status_page_url),
        ("eureka.healthCheckUrl", |it| &mut it.health_check_url),
        ("eureka.secureHealthCheckUrl", |it| &mut it.secure_health_check_url),
    ];

    pub type Field = fn(&mut Details) -> &mut Option<String>;
}

/// What last happened to an instance, which tells a client how to apply a delta.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Action {
    #[default]
    Added,
    Modified,
    Deleted,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Added => "ADDED",
            Self::Modified => "MODIFIED",
            Self::Deleted => "DELETED",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Port {
    pub number: u16,
    pub enabled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum DataCenter {
    MyOwn = 0,
    Amazon = 1,
    Netflix = 2,
}

impl DataCenter {
    pub const ALL: [Self; 3] = [Self::MyOwn, Self::Amazon, Self::Netflix];

    pub fn name(self) -> &'static str {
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
pub struct Details {
    /// The client's own clock when it last changed its record. Heartbeats repeat it.
    #[prost(uint64, optional, tag = "1")]
    pub last_dirty: Option<u64>,
    #[prost(string, optional, tag = "2")]
    pub vip: Option<String>,
    #[prost(string, optional, tag = "3")]
    pub secure_vip: Option<String>,
    #[prost(uint32, optional, tag = "4")]
    pub renewal_seconds: Option<u32>,
    #[prost(uint32, optional, tag = "5")]
    pub lease_seconds: Option<u32>,
    #[prost(enumeration = "DataCenter", tag = "6")]
    pub data_center: i32,
    #[prost(btree_map = "string, string", tag = "7")]
    pub amazon_metadata: BTreeMap<String, String>,
    #[prost(string, optional, tag = "8")]
    pub app_group: Option<String>,
    #[prost(string, optional, tag = "9")]
    pub home_page_url: Option<String>,
    #[prost(string, optional, tag = "10")]
    pub status_page_url: Option<String>,
    #[prost(string, optional, tag = "11")]
    pub health_check_url: Option<String>,
    #[prost(string, optional, tag = "12")]
    pub secure_health_check_url: Option<String>,
    #[prost(string, optional, tag = "13")]
    pub asg_name: Option<String>,
    #[prost(string, optional, tag = "14")]
    pub sid: Option<String>,
    #[prost(int32, optional, tag = "15")]
    pub country_id: Option<i32>,
}

impl Details {
    pub const DEFAULT_RENEWAL_SECONDS: u32 = 30;
    pub const DEFAULT_LEASE_SECONDS: u32 = 90;

    /// The details of an instance of `service` that is described in Muster's terms, with this metadata.
    pub fn of_native<'a>(
        service: &str,
        metadata: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        // Spring finds a service by its VIP, and not by its name.
        let name = Some(service.to_owned());
        let mut details = Self { vip: name.clone(), secure_vip: name, ..Self::default() };
        for (key, value) in metadata {
            if let Some((_, field)) = keys::FIELDS.iter().find(|(name, _)| *name == key) {
                *field(&mut details) = Some(value.to_owned());
            }
        }
        details
    }
}

/// The times that the server sets, in epoch milliseconds, or 0 for what has not happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    pub registered: u64,
    pub renewed: u64,
    pub up_since: u64,
    pub updated: u64,
}

/// Eureka's `instance` document.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InstanceInfo<'a> {
    pub id: Cow<'a, str>,
    pub host: Cow<'a, str>,
    /// In upper case.
    pub app: Cow<'a, str>,
    pub ip: Cow<'a, str>,
    pub status: Status,
    pub overridden: Option<Status>,
    pub port: Port,
    pub secure_port: Port,
    pub metadata: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
    pub details: Details,
    /// Read from a server's list, but never from a client.
    pub times: Times,
    /// Read from a server's list, but never from a client.
    pub action: Action,
}

impl<'a> InstanceInfo<'a> {
    /// Empty if it has none.
    pub fn zone(&self) -> &str {
        let amazon = || self.details.amazon_metadata.get("availability-zone").map(String::as_str);
        self.metadata.get(keys::ZONE).map(AsRef::as_ref).or_else(amazon).unwrap_or_default()
    }

    /// Empty if it has none.
    pub fn version(&self) -> &str {
        self.metadata.get(keys::VERSION).map_or("", AsRef::as_ref)
    }

    pub fn weight(&self) -> Option<u32> {
        parse_weight(self.metadata.get(keys::WEIGHT)?)
    }

    /// Completes the metadata of an instance that is described in Muster's terms, where these are fields of their own.
    pub fn adapt_native_metadata(&mut self, zone: &'a str, version: &'a str) {
        self.metadata.retain(|key, _| keys::FIELDS.iter().all(|(name, _)| name != key));
        for (key, value) in [(keys::ZONE, zone), (keys::VERSION, version)] {
            if !value.is_empty() {
                self.metadata.entry(key.into()).or_insert(value.into());
            }
        }
    }
}

pub fn parse_weight(text: &str) -> Option<u32> {
    text.trim().parse().ok()
}
