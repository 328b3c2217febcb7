//! The gateway's address as a browser sees it, which a proxy in front may have changed.

use http::{HeaderName, header::FORWARDED};

use crate::{exchange::Exchange, headers::list_items};

/// Forwarding headers count, since a request still has them only if its peer is a trusted proxy.
pub(crate) struct Site {
    pub(crate) is_secure: bool,
    pub(crate) host: String,
    /// Empty, or like `:8443`.
    pub(crate) port: String,
    /// Empty, or the path that the gateway's own paths follow.
    pub(crate) path: String,
}

impl Site {
    /// `root` is the path that the gateway itself expects before its own.
    pub(super) fn of(exchange: &Exchange, root: &str) -> Self {
        let is_secure = Self::is_secure(exchange);
        let forwarded_host = forwarded(exchange, "host").or(first(exchange, "x-forwarded-host"));
        let authority = forwarded_host.or(first(exchange, "host")).unwrap_or_default();
        let with_port = authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
        let (host, port) = with_port.unwrap_or((authority, ""));
        let port = first(exchange, "x-forwarded-port").unwrap_or(port).parse::<u16>().ok();
        let port = port.filter(|port| *port != if is_secure { 443 } else { 80 });
        Self {
            is_secure,
            host: host.to_owned(),
            port: port.map(|port| format!(":{port}")).unwrap_or_default(),
            path: [Self::stripped_prefix(exchange), root].concat(),
        }
    }

    pub(super) fn is_secure(exchange: &Exchange) -> bool {
        let scheme = forwarded(exchange, "proto").or(first(exchange, "x-forwarded-proto"));
        let scheme = scheme.unwrap_or(exchange.scheme());
        scheme.eq_ignore_ascii_case("https") || scheme.eq_ignore_ascii_case("wss")
    }

    /// What a proxy has taken off the path. It goes into redirects, so one that could name another site is dropped.
    pub(super) fn stripped_prefix(exchange: &Exchange) -> &str {
        let is_plain = |prefix: &&str| {
            prefix.starts_with('/')
                && !prefix.contains("//")
                && prefix.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.~".contains(c))
        };
        first(exchange, "x-forwarded-prefix")
            .filter(is_plain)
            .unwrap_or_default()
            .trim_end_matches('/')
    }

    /// Fills the variables that Spring has for a `redirect-uri`.
    pub(crate) fn fill(&self, template: &str) -> String {
        template
            .replace("{baseUrl}", "{baseScheme}://{baseHost}{basePort}{basePath}")
            .replace("{baseScheme}", if self.is_secure { "https" } else { "http" })
            .replace("{basePort}", &self.port)
            .replace("{basePath}", &self.path)
            .replace("{baseHost}", &self.host)
    }
}

/// The first item is from the proxy that is nearest to the browser.
fn first<'a>(exchange: &'a Exchange, header: &'static str) -> Option<&'a str> {
    list_items(&exchange.headers, &HeaderName::from_static(header)).next()
}

fn forwarded<'a>(exchange: &'a Exchange, name: &str) -> Option<&'a str> {
    let pairs = list_items(&exchange.headers, &FORWARDED).next()?.split(';');
    let mut pairs = pairs.filter_map(|pair| pair.trim().split_once('='));
    pairs.find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim_matches('"'))
}
