//! Which HTTP proxy to use, by git's rules, and how to get through it.

use std::net::IpAddr;

use anyhow::{Context, anyhow, ensure};
use http::StatusCode;
use ipnet::IpNet;
use muster_net::{Address, Credentials, Io};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use url::Url;

use super::{dial, tls};
use crate::{
    git::{
        error::FetchError,
        remote::{address_of, decode},
    },
    settings::GitSettings,
};

const MAX_HEAD: usize = 16 << 10;

#[derive(Debug)]
pub(super) struct Proxy {
    address: Address,
    pub(super) login: Option<Credentials>,
}

impl Proxy {
    /// The proxy for `target`: the one that is set, or else the one that the environment's `variable`s name.
    pub(super) fn choose(
        target: &Address,
        setting: Option<&str>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> anyhow::Result<Option<Self>> {
        let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_uppercase()));
        let url = setting.map(str::to_owned).or_else(|| {
            // Git does not read `HTTP_PROXY`, which a CGI program's caller can set.
            if target.is_secure() { either_case("https_proxy") } else { variable("http_proxy") }
        });
        // This one often names a SOCKS proxy that is meant for other programs.
        let url = url.or_else(|| either_case("all_proxy").filter(|url| !url.starts_with("socks")));
        let is_exempt = either_case("no_proxy").is_some_and(|list| exempts(&list, target));
        let url = url.filter(|url| !url.trim().is_empty() && !is_exempt);
        url.map(|url| Self::parse(url.trim())).transpose()
    }

    /// No message quotes the URL, which may hold a password.
    fn parse(url: &str) -> anyhow::Result<Self> {
        let scheme = if url.contains("://") { "" } else { "http://" };
        let url = Url::parse(&[scheme, url].concat()).context("the proxy's URL is malformed")?;
        ensure!(matches!(url.scheme(), "http" | "https"), "the proxy must be an HTTP proxy");
        let (user, password) = (url.username(), url.password().unwrap_or_default());
        let login = (!user.is_empty() || !password.is_empty())
            .then(|| Credentials::basic(&decode(user), &decode(password)));
        Ok(Self { address: address_of(&url), login })
    }

    pub(super) async fn connect(&self, settings: &GitSettings) -> anyhow::Result<Io> {
        let io = dial(&self.address, settings.timeout).await.context("cannot reach the proxy")?;
        if !self.address.is_secure() {
            return Ok(io);
        }
        tls::connect(io, &self.address, settings.skip_tls_verification).await
    }

    /// Has the proxy join `io` to `target`.
    pub(super) async fn tunnel(&self, io: &mut Io, target: &Address) -> Result<(), FetchError> {
        let status = self.ask_for_tunnel(io, target).await.context("the proxy opened no tunnel")?;
        if status.is_success() { Ok(()) } else { Err(Self::refusal(status)) }
    }

    async fn ask_for_tunnel(&self, io: &mut Io, target: &Address) -> anyhow::Result<StatusCode> {
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
        if let Some(login) = &self.login {
            request += &format!("Proxy-Authorization: {}\r\n", login.header().to_str()?);
        }
        io.write_all((request + "\r\n").as_bytes()).await?;
        io.flush().await?;
        // Byte by byte, since what follows the head belongs to the tunnel.
        let mut head = Vec::new();
        while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
            ensure!(head.len() < MAX_HEAD, "its response is too long");
            head.push(io.read_u8().await?);
        }
        let code = head.split(u8::is_ascii_whitespace).nth(1).unwrap_or_default();
        Ok(StatusCode::from_bytes(code)?)
    }

    pub(super) fn refusal(status: StatusCode) -> FetchError {
        let message = format!("the proxy answered {status}");
        match status {
            StatusCode::PROXY_AUTHENTICATION_REQUIRED | StatusCode::UNAUTHORIZED => {
                FetchError::Login(message)
            }
            _ => anyhow!(message).into(),
        }
    }
}

/// Whether a `no_proxy` list covers `target`. A name is never resolved, so it matches no range of addresses.
fn exempts(list: &str, target: &Address) -> bool {
    let host = target.host().trim_end_matches('.').to_ascii_lowercase();
    let port = format!(":{}", target.port());
    let mut entries = list.split([',', ' ', '\t']).filter(|entry| !entry.is_empty());
    entries.any(|entry| {
        let name = entry.strip_suffix(&port).unwrap_or(entry);
        if entry == "*" {
            true
        } else if let Ok(ip) = host.parse::<IpAddr>() {
            [entry, name.trim_matches(['[', ']'])].iter().any(|entry| entry.parse() == Ok(ip))
                || entry.parse::<IpNet>().is_ok_and(|range| range.contains(&ip))
        } else {
            let domain = name.trim_start_matches("*.").trim_matches('.').to_ascii_lowercase();
            host.strip_suffix(&domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_takes_domains_addresses_and_ranges() {
        for (list, host, expected) in [
            ("*", "git.test", true),
            ("a.test, git.test", "git.test", true),
            ("corp.test", "git.corp.test", true),
            (".Corp.Test.", "corp.test", true),
            ("*.corp.test", "git.corp.test", true),
            ("corp.test", "evilcorp.test", false),
            ("git.test:443", "git.test", true),
            ("git.test:8443", "git.test", false),
            (",., ", "git.test", false),
            ("10.0.0.0/8", "10.1.2.3", true),
            ("10.0.0.0/16", "10.1.2.3", false),
            ("2.3", "10.1.2.3", false),
            ("localhost,::1", "::1", true),
            ("[::1]:443", "::1", true),
            ("fd00::/8", "fd12::1", true),
        ] {
            assert_eq!(exempts(list, &Address::new(host, 443, true)), expected, "{list} {host}");
        }
    }

    #[test]
    fn the_proxy_is_the_one_that_git_would_use() {
        for (secure, setting, variables, expected) in [
            (true, None, "https_proxy=a:1 HTTPS_PROXY=b:1 http_proxy=c:1", Some("a:1")),
            (true, None, "HTTPS_PROXY=http://me:pw@b:1/", Some("b:1")),
            (true, None, "http_proxy=c:1", None),
            (false, None, "https_proxy=a:1 http_proxy=c:1", Some("c:1")),
            (false, None, "HTTP_PROXY=c:1", None),
            (false, None, "ALL_PROXY=d:1", Some("d:1")),
            (false, None, "all_proxy=socks5://d:1", None),
            (true, Some("http://e:1"), "https_proxy=a:1", Some("e:1")),
            (true, Some("http://e:1"), "NO_PROXY=git.test", None),
            (true, Some(""), "https_proxy=a:1 all_proxy=d:1", None),
        ] {
            let variable = |name: &str| {
                let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
                pairs.find(|(key, _)| *key == name).map(|(_, value)| value.to_owned())
            };
            let proxy = Proxy::choose(&Address::new("git.test", 1, secure), setting, variable);
            let address = proxy.unwrap().map(|proxy| proxy.address.to_string());
            assert_eq!(address.as_deref(), expected, "{variables}");
        }
    }
}
