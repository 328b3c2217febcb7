//! A route's `uri`. Errors never quote it, since it may hold a password.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use muster_net::Address;

use super::Surroundings;
use crate::{client::Backend, path};

pub(super) enum Uri {
    /// With whatever follows the host.
    Remote(Backend, String),
    /// With its path as it is written.
    Forward(String),
    Folder(String),
    Nothing,
}

pub(super) fn read(text: &str) -> anyhow::Result<Uri> {
    const FORMS: &str =
        "a uri must begin with lb://, http://, https://, ws://, wss://, forward:, file: or no://op";
    ensure!(!text.contains("${"), "a placeholder in the uri has no value");
    let (scheme, rest) = text.trim().split_once(':').context(FORMS)?;
    let remote = |rest: &str| -> anyhow::Result<(String, String)> {
        let rest = rest.strip_prefix("//").context(FORMS)?;
        let (host, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        Ok((host.to_owned(), path.to_owned()))
    };
    Ok(match &*scheme.to_ascii_lowercase() {
        "lb" => {
            ensure!(
                !rest.starts_with("wss:") && !rest.starts_with("https:"),
                "TLS is used with each instance that registers as secure, so write lb://NAME"
            );
            let (name, path) = remote(rest.trim_start_matches("ws:").trim_start_matches("http:"))?;
            // As in Spring, each instance's own port is used.
            let with_port = name.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
            Uri::Remote(service(with_port.map_or(&name, |(name, _)| name))?, path)
        }
        scheme @ ("http" | "https" | "ws" | "wss") => {
            let (host, path) = remote(rest)?;
            let address: Address = format!("{}://{host}", scheme.replace("ws", "http")).parse()?;
            Uri::Remote(Backend::Addresses(vec![address]), path)
        }
        "forward" => {
            let written = rest.strip_prefix("//").unwrap_or(rest);
            ensure!(
                path::clean(&path::encode_written(written)).is_ok(),
                "the path after forward: has a dot segment or a broken escape"
            );
            Uri::Forward(written.to_owned())
        }
        "file" => Uri::Folder(rest.strip_prefix("//").unwrap_or(rest).to_owned()),
        "no" => Uri::Nothing,
        _ => bail!(FORMS),
    })
}

pub(super) fn service(name: &str) -> anyhow::Result<Backend> {
    let plain = name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    ensure!(plain && !name.is_empty(), "a service's name has only letters, digits and - _ .");
    Ok(Backend::Service(name.into()))
}

impl Surroundings {
    /// Links in the result are left as they are, so that a deploy can swap one.
    pub(super) fn folder(&self, written: &str) -> anyhow::Result<PathBuf> {
        let root = self.base.join(written);
        let real = root.canonicalize().ok().filter(|real| real.is_dir());
        let real = real.with_context(|| format!("there is no folder {}", root.display()))?;
        if let Some(file) = self.private.iter().find(|file| file.starts_with(&real)) {
            bail!("the folder holds {}, which must not be served", file.display());
        }
        Ok(root)
    }
}
