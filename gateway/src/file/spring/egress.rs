//! Reads `httpclient.proxy` and `httpclient.ssl`, which say how routes reach their backends.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use muster_net::{Address, ClientTls, Secret};
use muster_properties::Reader;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::setting;
use crate::{
    egress::{Egress, OutboundProxy, Protocol},
    file::Surroundings,
};

/// Reads keys, and keeps a digest of all that it has read.
struct Keys<'a, 'r> {
    reader: &'a Reader<'r>,
    surroundings: &'a Surroundings,
    digest: Sha256,
}

pub(super) fn read(
    reader: &Reader<'_>,
    surroundings: &Surroundings,
) -> anyhow::Result<Option<Arc<Egress>>> {
    let mut keys = Keys { reader, surroundings, digest: Sha256::new() };
    let proxy = keys.proxy().context("httpclient.proxy")?.map(Arc::new);
    let tls = keys.tls().context("httpclient.ssl")?;
    let (identity, is_stated) = (keys.digest.finalize().into(), tls.is_some() || proxy.is_some());
    Ok(is_stated.then(|| Arc::new(Egress { identity, tls, proxy })))
}

impl Keys<'_, '_> {
    fn proxy(&mut self) -> anyhow::Result<Option<OutboundProxy>> {
        let protocol = self.get::<Protocol>("proxy.type")?.unwrap_or_default();
        let (host, port) = (self.text("proxy.host")?, self.get::<u16>("proxy.port")?);
        let (user, password) = (self.text("proxy.username")?, self.text("proxy.password")?);
        let bypassed = self.text("proxy.non-proxy-hosts-pattern")?;
        let Some(host) = host else { return Ok(None) };
        let address = Address::new(&host, port.context("it has a host, but no port")?, false);
        ensure!(
            user.is_none() || !matches!(protocol, Protocol::Socks4),
            "SOCKS4 cannot log in; remove the username, or use SOCKS5"
        );
        Ok(Some(OutboundProxy {
            protocol,
            url: format!("http://{address}").parse().context("its host is malformed")?,
            login: user.map(|user| (user, password.unwrap_or_default().into())),
            bypassed: bypassed.map(|it| format!("(?i){it}").parse()).transpose()?,
        }))
    }

    /// What the keys leave open is taken from `client_tls`.
    fn tls(&mut self) -> anyhow::Result<Option<ClientTls>> {
        let mut tls = self.surroundings.server.client_tls.clone();
        let trusted = self.get::<Vec<String>>("ssl.trusted-x509-certificates")?.unwrap_or_default();
        let store = self.text("ssl.key-store")?;
        let password = self.text("ssl.key-store-password")?.map(Secret::from);
        let key_password = self.text("ssl.key-password")?.map(Secret::from);
        let bundle = self.text("ssl.ssl-bundle")?;
        if let Some(name) = &bundle {
            let mut text = |keys: &[&str]| self.in_bundle(name, keys);
            let ca = text(&["truststore.certificate", "truststore.location"])?;
            let cert = text(&["keystore.certificate", "keystore.location"])?;
            ensure!(ca.is_some() || cert.is_some(), "there is no bundle `{name}`");
            let key = text(&["keystore.private-key", "keystore.location"])?;
            if ca.is_some() {
                tls.ca_password = text(&["truststore.password"])?.map(Secret::from);
            }
            if cert.is_some() {
                tls.password = text(&["keystore.password"])?.map(Secret::from);
                tls.key_password =
                    text(&["keystore.private-key-password", "key.password"])?.map(Secret::from);
                tls.alias = text(&["key.alias"])?;
                (tls.cert, tls.key) = (self.file(cert)?, self.file(key)?);
            }
            tls.ca = self.file(ca)?.or(tls.ca);
        } else if let Some(store) = self.file(store)? {
            (tls.cert, tls.key, tls.alias) = (Some(store.clone()), Some(store), None);
            (tls.password, tls.key_password) = (password, key_password);
        } else if trusted.is_empty() {
            return Ok(None);
        }
        let trusted = trusted.into_iter().filter_map(|it| self.file(Some(it)).transpose());
        let trusted: Vec<_> = trusted.collect::<anyhow::Result<_>>()?;
        if trusted.is_empty() { tls.load() } else { tls.load_trusting(&trusted) }.map(Some)
    }

    fn get<T: DeserializeOwned + std::fmt::Debug>(
        &mut self,
        key: &str,
    ) -> anyhow::Result<Option<T>> {
        let value = setting(self.reader, &format!("httpclient.{key}"))?;
        self.digest.update(format!("{value:?}"));
        Ok(value)
    }

    fn text(&mut self, key: &str) -> anyhow::Result<Option<String>> {
        Ok(self.get::<String>(key)?.filter(|text| !text.is_empty()))
    }

    /// The first of `keys` that has a value. A PEM bundle and a JKS bundle name their parts differently.
    fn in_bundle(&mut self, name: &str, keys: &[&str]) -> anyhow::Result<Option<String>> {
        let mut found = None;
        for kind in ["pem", "jks"] {
            for key in keys {
                let key = format!("spring.ssl.bundle.{kind}[{name}].{key}");
                found = found.or(self.reader.get::<String>(&key)?);
            }
        }
        self.digest.update(format!("{found:?}"));
        Ok(found)
    }

    fn file(&self, location: Option<String>) -> anyhow::Result<Option<PathBuf>> {
        let Some(location) = location else { return Ok(None) };
        // An error would quote it as a path, and it may be a private key.
        ensure!(
            !location.contains("-----") && !location.starts_with("base64:"),
            "a key or certificate for backends must be in a file, and not written out"
        );
        Ok(Some(self.surroundings.classpath.locate(&location)))
    }
}
