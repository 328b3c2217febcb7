//! Registries and configuration stores that Muster does not speak to. A server that used one would start and look
//! well, but find no service, be found by none, or miss some of its settings.

use anyhow::ensure;
use muster_properties::Setting;

use super::{SpringFile, list};
use crate::ServerSettings;

const PREFIXES: [&str; 5] = [
    "spring.cloud.consul",
    "spring.cloud.kubernetes",
    "spring.cloud.nacos",
    "spring.cloud.polaris",
    "spring.cloud.zookeeper",
];

/// Their keys, except where the file switches that use off.
pub(super) fn in_use(spring: &SpringFile<'_>) -> anyhow::Result<Vec<Setting>> {
    let is_on =
        |section: &str| anyhow::Ok(spring.get(&format!("{section}.enabled"))? != Some(false));
    let (unread, mut used) = (spring.unread_with_variables(), Vec::new());
    for prefix in PREFIXES {
        for setting in unread.iter().filter(|setting| setting.is_under(prefix)) {
            let config = format!("{prefix}.config");
            let is_used = if setting.is_under(&config) {
                is_on(&config)?
            } else {
                is_on(&format!("{prefix}.discovery"))? && is_on("spring.cloud.discovery")?
            };
            if is_used && is_on(prefix)? {
                used.push(setting.clone());
            }
        }
    }
    Ok(used)
}

pub(super) fn refuse(mut used: Vec<Setting>, settings: &ServerSettings) -> anyhow::Result<()> {
    used.retain(|setting| !settings.ignores(setting));
    ensure!(
        used.is_empty(),
        "these settings are for a registry or configuration store that Muster does not speak to: {}. First register the \
         services with Muster's registry and give its URL in --registry, and copy any settings that the store held into \
         the file. Then name the keys' prefix in --ignore-spring-keys",
        list(&used)
    );
    Ok(())
}
