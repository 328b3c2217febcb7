//! The value of `muster.client.NAME.discovery`, which says where a service's instances are found.

use std::{
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use serde::Deserialize;

const FORMS: &str = "expected registry, kubernetes, kubernetes://SERVICE.NAMESPACE:PORT, \
    dns://NAME:PORT or srv://NAME";

/// In a name, `*` stands for the name of the service that is looked up.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum Target {
    /// The application's own discovery.
    Registry,
    Kubernetes(KubernetesTarget),
    Dns(DnsTarget),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KubernetesTarget {
    pub(super) service: String,
    pub(super) namespace: Option<String>,
    /// The name of one of the Service's ports.
    pub(super) port: Option<String>,
    pub(super) tls: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DnsTarget {
    pub(super) name: String,
    /// `None` means SRV records, which have ports of their own.
    pub(super) port: Option<u16>,
    pub(super) tls: bool,
    /// In place of the system's.
    pub(super) server: Option<SocketAddr>,
}

impl TryFrom<String> for Target {
    type Error = &'static str;

    /// Also refuses a source that the program was built without.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.parse()? {
            Self::Kubernetes(_) if !cfg!(feature = "kubernetes") => {
                Err("this program was built without the cargo feature `kubernetes`")
            }
            Self::Dns(_) if !cfg!(feature = "dns") => {
                Err("this program was built without the cargo feature `dns`")
            }
            target => Ok(target),
        }
    }
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let (text, query) = text.split_once('?').unwrap_or((&text, ""));
        let (scheme, place) = text.split_once("://").unwrap_or((text, "*"));
        // gRPC's own clients write `dns:///name:port`.
        let place = place.trim_matches('/');
        let (name, port) = place.split_once(':').map_or((place, None), |(a, b)| (a, Some(b)));
        let (tls, server) = options(query)?;
        let labels = || name.strip_suffix('.').unwrap_or(name).split('.');
        let is_name = labels().all(|label| is_label(&label.replace('*', "x")));
        match (scheme, port) {
            ("registry", _) if text == scheme && query.is_empty() => Ok(Self::Registry),
            ("kubernetes" | "dns" | "srv", _) if !is_name => {
                Err("a name has letters, digits, `-`, `_` and `*` between its dots")
            }
            ("kubernetes", _) if server.is_some() => Err("only dns and srv take a server"),
            ("kubernetes", Some(port)) if port.parse::<u32>().is_ok() || !is_label(port) => {
                Err("give the name of the Service's port: its pods may listen on other numbers")
            }
            ("kubernetes", _) => {
                let mut labels = labels().map(str::to_owned);
                let (service, namespace) = (labels.next().unwrap_or_default(), labels.next());
                // The rest of a Service's name in the cluster's DNS adds nothing.
                if labels.next().is_some_and(|label| label != "svc") {
                    return Err(FORMS);
                }
                let port = port.map(str::to_owned);
                Ok(Self::Kubernetes(KubernetesTarget { service, namespace, port, tls }))
            }
            ("dns", _) => {
                let port = port.and_then(|port| port.parse().ok()).filter(|port| *port != 0);
                let port = Some(port.ok_or("dns://NAME:PORT needs a port from 1 to 65535")?);
                Ok(Self::Dns(DnsTarget { name: name.to_owned(), port, tls, server }))
            }
            ("srv", Some(_)) => Err("srv://NAME takes no port, since the records have theirs"),
            ("srv", None) => {
                Ok(Self::Dns(DnsTarget { name: name.to_owned(), port: None, tls, server }))
            }
            _ => Err(FORMS),
        }
    }
}

fn options(query: &str) -> Result<(bool, Option<SocketAddr>), &'static str> {
    let (mut tls, mut server) = (false, None);
    for option in query.split('&').filter(|option| !option.is_empty()) {
        match option.split_once('=').unwrap_or((option, "true")) {
            ("tls", value) => tls = value.parse().map_err(|_| "tls is true or false")?,
            ("server", value) => {
                let bare = |_| value.parse::<IpAddr>().map(|ip| SocketAddr::new(ip, 53));
                let address = value.parse().or_else(bare);
                server =
                    Some(address.map_err(|_| "server is an IP address, with or without a port")?);
            }
            _ => return Err("the options are tls and server"),
        }
    }
    Ok((tls, server))
}

fn is_label(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (1..=63).contains(&text.len()) && text.bytes().all(is_allowed)
}

/// Puts `service` in the place of each `*`. A gateway takes service names from others, so one cannot add a label, and
/// thus reach into another namespace or domain.
#[cfg(any(feature = "dns", feature = "kubernetes"))]
pub(super) fn fill(pattern: &str, service: &str) -> Result<String, super::Problem> {
    if pattern.contains('*') && !is_label(service) {
        let reason = format!("`{service}` cannot stand for the * in {pattern}: it is no DNS label");
        return Err(super::Problem::Failed(reason));
    }
    Ok(pattern.replace('*', service))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form() {
        let kubernetes = |service: &str, namespace: Option<&str>, port: Option<&str>, tls| {
            let (namespace, port) = (namespace.map(Into::into), port.map(Into::into));
            Target::Kubernetes(KubernetesTarget { service: service.into(), namespace, port, tls })
        };
        let dns = |name: &str, port, tls, server: Option<&str>| {
            let server = server.map(|it| it.parse().unwrap());
            Target::Dns(DnsTarget { name: name.into(), port, tls, server })
        };
        for (text, target) in [
            (" Registry\r", Target::Registry),
            ("kubernetes", kubernetes("*", None, None, false)),
            ("kubernetes?tls", kubernetes("*", None, None, true)),
            ("kubernetes://*.shop:grpc", kubernetes("*", Some("shop"), Some("grpc"), false)),
            ("kubernetes:///A.b.svc.cluster.local/", kubernetes("a", Some("b"), None, false)),
            ("dns:///stock.test.:81", dns("stock.test.", Some(81), false, None)),
            ("srv://_a._tcp.*?server=::1&tls=true", dns("_a._tcp.*", None, true, Some("[::1]:53"))),
        ] {
            assert_eq!(text.parse(), Ok(target), "{text}");
        }
    }

    #[test]
    fn says_what_is_wrong() {
        for (text, words) in [
            ("k8s", "expected registry"),
            ("registry://a", "expected registry"),
            ("kubernetes://a.b.c", "expected registry"),
            ("kubernetes://a:8080", "the name of the Service's port"),
            ("kubernetes://a,b=c", "a name has"),
            ("kubernetes://", "a name has"),
            ("dns://a", "needs a port"),
            ("dns://a:65536", "needs a port"),
            ("dns://a..b:1", "a name has"),
            ("srv://a:1", "takes no port"),
            ("srv://a?ssl", "the options are"),
            ("srv://a?server=consul", "an IP address"),
        ] {
            let error = text.parse::<Target>().unwrap_err();
            assert!(error.contains(words), "{text}: {error}");
        }
    }

    #[cfg(any(feature = "dns", feature = "kubernetes"))]
    #[test]
    fn a_services_name_stays_within_its_label() {
        assert_eq!(fill("*.shop", "stock").as_deref(), Ok("stock.shop"));
        assert!(fill("*.shop", "stock.other").is_err() && fill("*", "a,b=c").is_err());
        assert!(fill("stock", "any.name").is_ok());
    }
}
