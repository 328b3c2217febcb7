//! The way out to a webhook, where the environment names an HTTP proxy.

use std::{io, sync::Arc};

use futures_util::future::BoxFuture;
use http::Uri;
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::{Intercept, Matcher},
};
use muster_net::{Address, Dialer, Proxy, cause::WithCauses};
use tokio::net::TcpStream;
use tower::ServiceExt;

#[derive(Debug)]
struct HttpProxy {
    proxy: Intercept,
    webhook: Uri,
}

/// `dialer`, made to reach `webhook` through `https_proxy` unless `no_proxy` covers it.
///
/// A webhook without TLS is inside the network, as an Alertmanager is, and is always dialled directly.
pub(super) fn for_webhook(dialer: Dialer, webhook: &Address) -> anyhow::Result<Dialer> {
    let uri = format!("https://{webhook}").parse()?;
    Ok(match Matcher::from_env().intercept(&uri).filter(|_| webhook.is_secure()) {
        Some(proxy) if proxy.uri().scheme_str() == Some("http") => {
            dialer.through(Arc::new(HttpProxy { proxy, webhook: uri }))
        }
        Some(_) => {
            tracing::warn!(%webhook, "the proxy's URL does not start with http://, so alerts do not use it");
            dialer
        }
        None => dialer,
    })
}

impl Proxy for HttpProxy {
    fn tunnel<'a>(&'a self, _: &'a Address) -> Option<BoxFuture<'a, io::Result<TcpStream>>> {
        let url = self.proxy.uri();
        let mut tunnel = Tunnel::new(url.clone(), HttpConnector::new());
        if let Some(login) = self.proxy.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        Some(Box::pin(async move {
            let socket = tunnel.oneshot(self.webhook.clone()).await.map_err(|error| {
                io::Error::other(format!(
                    "the proxy {url} opened no tunnel: {}",
                    WithCauses(&error)
                ))
            })?;
            Ok(socket.into_inner())
        }))
    }
}
