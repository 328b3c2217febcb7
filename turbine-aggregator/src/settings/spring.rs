//! The `turbine.*` keys of Spring Cloud Netflix.

use anyhow::{Context, bail};
use muster_server_kit::SpringFile;
use serde_json::{Value, json};

const USUAL_SUFFIX: &str = "actuator/hystrix.stream";

pub(super) fn map(spring: &mut SpringFile<'_>) -> anyhow::Result<()> {
    spring.attempt(map_registry);
    let services: Vec<String> = spring.get("turbine.app-config")?.unwrap_or_default();
    let clusters: Vec<String> =
        spring.get("turbine.aggregator.cluster-config")?.unwrap_or_default();
    let expression = spring.get::<String>("turbine.cluster-name-expression")?;
    let naming = Naming::parse(expression.as_deref().unwrap_or("appName"))
        .context("turbine.clusterNameExpression")?;
    // Instances on one host are always told apart.
    spring.get::<bool>("turbine.combine-host-port")?;

    let general = spring.get::<String>("turbine.instance-url-suffix")?;
    let (mut rules, mut sources) = (Vec::new(), Vec::new());
    for cluster in clusters.iter().map(String::as_str).chain(["default"]) {
        let hosts = format!("turbine.ConfigPropertyBasedDiscovery.{cluster}.instances");
        let hosts: Vec<String> = spring.get(&hosts)?.unwrap_or_default();
        let pattern = naming.services_of(cluster);
        if hosts.is_empty() && pattern.is_none() {
            continue;
        }
        let own = spring.get::<String>(&format!("turbine.instance-url-suffix.{cluster}"))?;
        let suffix = own.as_deref().or(general.as_deref()).unwrap_or(USUAL_SUFFIX);
        // A suffix may begin with the port, as in `:8080/hystrix.stream`.
        let tail = if suffix.starts_with(':') { suffix.to_owned() } else { path(suffix) };
        for host in &hosts {
            sources.push(json!({ "service": cluster, "url": format!("http://{host}{tail}") }));
        }
        rules.extend(pattern.zip(own).map(|(service, suffix)| rule(service, &suffix)));
    }
    rules.extend(general.map(|suffix| rule("*", &suffix)));

    match naming {
        Naming::Service => {}
        Naming::Fixed(name) => spring.set("clusters.name", name),
        Naming::Metadata(key) => spring.set("clusters.metadata", key),
    }
    if !services.is_empty() {
        spring.set("services", services);
    }
    spring.set("clusters.expected", clusters);
    spring.set("rules", rules);
    spring.set("sources", sources);
    Ok(())
}

/// Turbine read the registry even when it did not list itself there.
fn map_registry(spring: &mut SpringFile<'_>) -> anyhow::Result<()> {
    for switch in ["eureka.client.enabled", "spring.cloud.discovery.enabled"] {
        if spring.get(switch)? == Some(false) {
            return Ok(());
        }
    }
    let mut urls = spring.eureka_urls()?;
    if urls.is_empty() {
        urls.push("http://localhost:8761".to_owned());
    }
    spring.set("registry", urls);
    Ok(())
}

fn rule(service: &str, suffix: &str) -> Value {
    json!({ "service": service, "stream_path": path(suffix) })
}

/// The port of a registered instance comes from the registry.
fn path(suffix: &str) -> String {
    let after_port = suffix.strip_prefix(':').map(|rest| rest.trim_start_matches(char::is_numeric));
    format!("/{}", after_port.unwrap_or(suffix).trim_start_matches('/'))
}

/// The forms of `turbine.clusterNameExpression` that need no evaluator of Spring's expression language.
#[derive(Debug, PartialEq)]
enum Naming {
    Service,
    Fixed(String),
    Metadata(String),
}

impl Naming {
    fn parse(expression: &str) -> anyhow::Result<Self> {
        let expression = expression.trim();
        let between = |open, close| expression.strip_prefix(open)?.strip_suffix(close);
        let key = between("metadata[", "]").or_else(|| between("metadata.get(", ")"));
        if matches!(expression, "appName" | "serviceId") {
            Ok(Self::Service)
        } else if let Some(name) = literal(between("new String(", ")").unwrap_or(expression)) {
            Ok(Self::Fixed(name))
        } else if let Some(key) = key.and_then(literal) {
            Ok(Self::Metadata(key))
        } else {
            bail!(
                "Muster reads only appName, 'NAME', new String('NAME') and metadata['KEY']. For any other grouping, \
                 remove the key and give `rules` with a `cluster` in --settings"
            )
        }
    }

    /// The pattern of the services in `cluster`, where their names decide it.
    fn services_of<'a>(&self, cluster: &'a str) -> Option<&'a str> {
        match self {
            Self::Service => Some(cluster),
            Self::Fixed(name) if name.eq_ignore_ascii_case(cluster) => Some("*"),
            Self::Fixed(_) | Self::Metadata(_) => None,
        }
    }
}

fn literal(text: &str) -> Option<String> {
    let unquoted = |quote| {
        text.trim().strip_prefix(quote)?.strip_suffix(quote).filter(|inner| !inner.contains(quote))
    };
    ['\'', '"'].into_iter().find_map(unquoted).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_cluster_expressions() {
        for fixed in ["'default'", "new String(\"default\")", " new String('default') "] {
            assert_eq!(Naming::parse(fixed).unwrap(), Naming::Fixed("default".into()));
        }
        assert_eq!(Naming::parse("appName").unwrap(), Naming::Service);
        assert_eq!(Naming::parse("metadata['team']").unwrap(), Naming::Metadata("team".into()));
        for other in ["aSGName", "'a' + 'b'", "metadata['a'] ?: 'b'", ""] {
            assert!(Naming::parse(other).is_err(), "{other}");
        }
    }
}
