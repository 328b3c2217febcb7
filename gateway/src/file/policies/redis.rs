//! Spring's keys for its connection to Redis.

use std::time::Duration;

use anyhow::{Context, ensure};
use muster_net::{Address, Dialer};
use muster_properties::Reader;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use crate::filter::rate_limit::RedisPlan;

/// Spring Boot 3's, and then the one before.
const PREFIXES: [&str; 2] = ["spring.data.redis", "spring.redis"];
const DEFAULT_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Keys {
    url: Option<String>,
    host: Option<String>,
    port: Option<u16>,
    database: Option<u16>,
    username: Option<String>,
    password: Option<String>,
    timeout: Option<Duration>,
    cluster: Group,
    sentinel: Group,
    masterreplica: Group,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Group {
    nodes: Vec<String>,
    master: Option<String>,
    username: Option<String>,
    password: Option<String>,
}

/// The Redis that the keys name, if any of them is set.
pub(super) fn read(reader: &Reader<'_>) -> anyhow::Result<Option<RedisPlan>> {
    for prefix in PREFIXES {
        let keys: Keys = reader.bind(prefix)?;
        if keys != Keys::default() {
            return keys.plan(is_secure(reader, prefix)?).context(prefix).map(Some);
        }
    }
    Ok(None)
}

fn is_secure(reader: &Reader<'_>, prefix: &str) -> anyhow::Result<bool> {
    let enabled = reader.get(&format!("{prefix}.ssl.enabled"))?;
    let has_bundle = reader.get::<String>(&format!("{prefix}.ssl.bundle"))?.is_some();
    // Before Spring Boot 3.1, `ssl` itself was the switch.
    let switch = || reader.get(&format!("{prefix}.ssl"));
    Ok(if enabled.is_some() || has_bundle {
        enabled != Some(false)
    } else {
        switch()? == Some(true)
    })
}

impl Keys {
    fn plan(self, is_secure: bool) -> anyhow::Result<RedisPlan> {
        ensure!(
            self.masterreplica.nodes.is_empty(),
            "`masterreplica` is not supported; name the primary in `host`, or use `sentinel`"
        );
        let encode = |text: &Option<String>| {
            utf8_percent_encode(text.as_deref().unwrap_or_default(), NON_ALPHANUMERIC).to_string()
        };
        let scheme = if is_secure { "rediss" } else { "redis" };
        let login = format!("{}:{}", encode(&self.username), encode(&self.password));
        let (database, sentinel) = (self.database.unwrap_or(0), &self.sentinel);
        let url = if !sentinel.nodes.is_empty() {
            ensure!(sentinel.master.is_some(), "`sentinel.nodes` needs `sentinel.master`");
            format!(
                "{scheme}+sentinel://{login}@{}/{}/{database}?sentinel_user={}&sentinel_password={}",
                sentinel.nodes.join(","),
                encode(&sentinel.master),
                encode(&sentinel.username),
                encode(&sentinel.password),
            )
        } else if !self.cluster.nodes.is_empty() {
            format!("{scheme}://{login}@{}", self.cluster.nodes.join(","))
        } else if let Some(url) = self.url {
            url.replacen("redis://", &format!("{scheme}://"), 1)
        } else {
            let host = self.host.as_deref().unwrap_or("localhost").trim();
            let address = Address::new(host, self.port.unwrap_or(6379), is_secure);
            format!("{scheme}://{login}@{address}/{database}")
        };
        let timeout = self.timeout.filter(|it| !it.is_zero()).unwrap_or(DEFAULT_TIMEOUT);
        let plan = RedisPlan { url, timeout };
        plan.build(Dialer::default())?;
        Ok(plan)
    }
}

#[cfg(test)]
mod tests {
    use muster_properties::{Charset, Environment, File, Format, Layer};

    use super::*;

    fn url(yaml: &str) -> anyhow::Result<Option<String>> {
        let file = File::parse(yaml.as_bytes(), Format::Yaml, Charset::Utf8)?;
        let keys = Environment::new(file.documents().map(|keys| Layer::new("a.yml", keys.clone())));
        Ok(read(&keys.reader())?.map(|plan| plan.url))
    }

    #[test]
    fn reads_each_way_in_which_spring_names_a_redis() {
        for (yaml, expected) in [
            ("spring.data.redis.port: 7000", "redis://:@localhost:7000/0"),
            (
                "spring.redis: {host: cache, ssl: true, password: 'p@/', database: 2}",
                "rediss://:p%40%2F@cache:6379/2",
            ),
            ("spring.data.redis: {url: 'redis://a:b@c/1', ssl.bundle: own}", "rediss://a:b@c/1"),
            (
                "spring.data.redis: {cluster.nodes: 'a:1, b:2', ssl.enabled: no}",
                "redis://:@a:1,b:2",
            ),
            (
                "spring.data.redis: {username: u, password: p, sentinel: {master: m, nodes: ['a:1'], password: s}}",
                "redis+sentinel://u:p@a:1/m/0?sentinel_user=&sentinel_password=s",
            ),
        ] {
            assert_eq!(url(yaml).unwrap().as_deref(), Some(expected), "{yaml}");
        }
        assert_eq!(url("spring.data.redis.repositories.enabled: false").unwrap(), None);
    }

    #[test]
    fn a_fault_names_the_keys_and_no_password() {
        let fault = format!("{:#}", url("spring.data.redis.url: 'tcp://:hunter2@c'").unwrap_err());
        assert!(fault.starts_with("spring.data.redis: ") && !fault.contains("hunter2"), "{fault}");
    }
}
