//! `--spring-config`: Spring Cloud Config Server's keys, mapped onto ours.

mod jdbc;
mod vault;

use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indexmap::{IndexMap, IndexSet};
use muster_server_kit::SpringFile;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use url::Url;

use crate::tree::fixed_part;

const SERVER: &str = "spring.cloud.config.server";

/// The profiles that switch on a backend that we lack.
const MISSING_BACKENDS: [&str; 10] = [
    "awsparamstore",
    "awss3",
    "awssecretsmanager",
    "credhub",
    "gcs",
    "mongodb",
    "redis",
    "secret-manager",
    "subversion",
    "svn",
];

pub(crate) fn map(spring: &mut SpringFile<'_>) -> Result<()> {
    for step in [map_sources, map_encryption, map_webhook_secret] {
        spring.attempt(step);
    }
    // The server's own file often has the password that its clients share, beside a login in Java code.
    const CLIENTS_PASSWORD: &str = "spring.cloud.config.password";
    if spring.get::<String>(CLIENTS_PASSWORD)?.is_some() {
        spring.shows_login(CLIENTS_PASSWORD, "its clients' password");
    }
    if let Some(servlet) = spring.get::<String>("spring.mvc.servlet.path")? {
        let context = spring.get::<String>("server.servlet.context-path")?.unwrap_or_default();
        spring.set("path_prefix", format!("{}{servlet}", context.trim_end_matches('/')));
    }
    let key = |key| format!("{SERVER}.{key}");
    spring.copy::<IndexMap<String, String>>(&key("overrides"), "overrides")?;
    spring.copy::<String>(&key("prefix"), "http.prefix")?;
    for (theirs, ours) in [
        ("accept-empty", "http.accept_empty"),
        ("strip-document-from-yaml", "http.unwrap_document"),
        ("ignore-unresolvable-nested-placeholders", "http.keep_nested_placeholders"),
        ("reverse-location-order", "http.last_folder_first"),
        ("encrypt.plain-text-encrypt", "encrypt.decrypt_files"),
    ] {
        spring.copy::<bool>(&key(theirs), ours)?;
    }
    if spring.get(&key("encrypt.enabled"))? == Some(false) {
        spring.set("encrypt.pass_through", true);
    }
    Ok(())
}

fn map_sources(spring: &mut SpringFile<'_>) -> Result<()> {
    let is_active = |profile: &str| spring.profiles().iter().any(|active| active == profile);
    if let Some(missing) = MISSING_BACKENDS.into_iter().find(|profile| is_active(profile)) {
        bail!(lacks(missing));
    }
    // Each backend's type and key, in the order that Spring keeps among equals.
    let mut backends = Vec::new();
    if is_active("composite") {
        let list: Vec<IgnoredAny> = spring
            .get(&format!("{SERVER}.composite"))?
            .context("the profile `composite` needs its list")?;
        for key in (0..list.len()).map(|index| format!("{SERVER}.composite[{index}]")) {
            let kind: Option<String> = spring.get(&format!("{key}.type"))?;
            backends.push((kind.unwrap_or_default().to_lowercase(), key));
        }
    } else {
        let has_jdbc = spring.get(&format!("{SERVER}.jdbc.enabled"))? != Some(false);
        let mut kinds = vec!["jdbc", "vault", "native", "git"];
        kinds.retain(|&kind| is_active(kind) && (kind != "jdbc" || has_jdbc));
        kinds.extend(kinds.is_empty().then_some("git"));
        backends
            .extend(kinds.into_iter().map(|kind| (kind.to_owned(), format!("{SERVER}.{kind}"))));
    }
    let label: Option<String> = spring.get(&format!("{SERVER}.default-label"))?;
    let mut sources = Vec::new();
    for (kind, key) in backends {
        // Spring puts a database before all others that have no order.
        let usual = if kind == "jdbc" { i32::MAX - 10 } else { i32::MAX };
        let order = spring.get(&format!("{key}.order"))?.unwrap_or(usual);
        let (kind, source) = match &*kind {
            "git" => ("git", Backend::read(spring, key)?.git(label.as_ref(), spring)?),
            "native" => ("folder", Backend::read(spring, key)?.folder(label.as_ref(), spring)?),
            "vault" => ("vault", without_nulls(vault::map(spring, &key)?)),
            "jdbc" => ("sql", without_nulls(jdbc::map(spring, &key)?)),
            other => bail!(lacks(other)),
        };
        sources.push((order, kind, source));
    }
    sources.sort_by_key(|(order, ..)| *order);
    let rank = |kind| ["vault", "sql"].iter().position(|&first| first == kind).unwrap_or(2);
    if sources.is_sorted_by(|one, next| rank(one.1) < rank(next.1)) {
        // Under their own names, so that a flag or variable can change a part of one.
        sources.into_iter().for_each(|(_, kind, source)| spring.set(kind, source));
    } else {
        let list = sources.into_iter().map(|(_, kind, source)| json!({ kind: source }));
        spring.set("sources", Value::from_iter(list));
    }
    Ok(())
}

/// Leaves what Spring's file does not give to our defaults.
fn without_nulls(mut settings: Value) -> Value {
    settings.as_object_mut().into_iter().for_each(|all| all.retain(|_, value| !value.is_null()));
    settings
}

fn lacks(backend: &str) -> String {
    format!(
        "Muster has no `{backend}` backend, and applications would miss its values; it serves git, folders, Vault \
         and SQL"
    )
}

/// The keys of a git repository, of an entry in its `repos`, and of the native backend.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Backend {
    /// Where in the Spring file it is.
    #[serde(skip)]
    key: String,
    default_label: Option<String>,

    uri: Option<String>,
    search_paths: Vec<String>,
    refresh_rate: i64,
    timeout: u32,
    continue_on_multiple_label_failure: bool,
    clone_submodules: bool,
    /// Read one by one, as an entry may be only a URI.
    repos: IndexMap<String, IgnoredAny>,
    pattern: Vec<String>,

    username: Option<String>,
    password: Option<String>,
    skip_ssl_validation: bool,
    proxy: Proxies,
    ignore_local_ssh_settings: bool,
    private_key: Option<String>,
    passphrase: Option<String>,
    host_key: Option<String>,
    /// The key itself says this.
    #[serde(rename = "host_key_algorithm")]
    _host_key_algorithm: Option<String>,
    known_hosts_file: Option<String>,
    strict_host_key_checking: Option<bool>,

    search_locations: Vec<String>,
    add_label_locations: Option<bool>,
    version: Option<String>,
}

impl Backend {
    fn read(spring: &SpringFile<'_>, key: String) -> Result<Self> {
        let backend = spring.get(&key)?.unwrap_or_default();
        Ok(Self { key, ..backend })
    }

    fn git(self, server_label: Option<&String>, spring: &SpringFile<'_>) -> Result<Value> {
        let mut repos = Vec::new();
        for name in self.repos.into_keys() {
            let key = format!("{}.repos.{name}", self.key);
            let mut repo = match spring.get::<String>(&format!("{key}.uri"))? {
                Some(_) => Self::read(spring, key)?,
                None => Self { uri: spring.get(&key)?, ..Self::default() },
            };
            if repo.pattern.is_empty() {
                repo.pattern.push(name);
            }
            // Spring has one switch for all repositories, at the top.
            repo.ignore_local_ssh_settings |= self.ignore_local_ssh_settings;
            repos.push(repo.git(server_label, spring)?);
        }
        let mut ssh = json!({ "passphrase": self.passphrase, "skip_host_key_check": self.strict_host_key_checking == Some(false) });
        if self.ignore_local_ssh_settings {
            ssh["private_key"] = self.private_key.into();
            ssh["host_key"] = self.host_key.into();
            ssh["known_hosts_file"] = self.known_hosts_file.into();
        } else if self.private_key.or(self.host_key).or(self.known_hosts_file).is_some() {
            spring.warn(format!(
                "{}: as in Spring, the SSH keys in the file are not used unless ignore-local-ssh-settings is true",
                self.key
            ));
        }
        let mut git = json!({
            "uri": self.uri.unwrap_or_default(),
            // Spring's `main` stands for `master` too.
            "default_label": server_label.or(self.default_label.as_ref()).filter(|label| *label != "main"),
            "prefer_main": true,
            "skip_unknown_labels": self.continue_on_multiple_label_failure,
            "search_paths": self.search_paths,
            "refresh_rate": match self.refresh_rate {
                0 => None,
                ..0 => Some("100years".to_owned()),
                seconds => Some(format!("{seconds}s")),
            },
            "username": self.username,
            "password": self.password,
            "skip_tls_verification": self.skip_ssl_validation,
            "proxy": self.proxy.https.or(self.proxy.http).map(Proxy::url).transpose()?,
            "ssh": ssh,
            "submodules": self.clone_submodules,
            "repos": repos,
            "patterns": self.pattern,
        });
        if self.timeout > 0 {
            git["timeout"] = format!("{}s", self.timeout).into();
        }
        Ok(git)
    }

    /// Spring's locations may lie anywhere. They become search paths below the folder that they have in common.
    fn folder(self, server_label: Option<&String>, spring: &SpringFile<'_>) -> Result<Value> {
        let resolve = |location: &str| {
            path::absolute(spring.path(location.trim().trim_start_matches("optional:")))
        };
        let mut locations = self
            .search_locations
            .iter()
            .map(|location| resolve(location))
            .collect::<Result<IndexSet<_>, _>>()?;
        if locations.is_empty() {
            // Spring would also search the server's own folder, which is no place to serve files from.
            let usual = [resolve("classpath:/config")?, resolve("config")?];
            locations.extend(usual.into_iter().filter(|folder| folder.is_dir()));
            ensure!(
                !locations.is_empty(),
                "the profile `native` needs {SERVER}.native.search-locations, or a folder called config"
            );
        }
        let locations: IndexSet<_> =
            locations.iter().map(|location| without_dots(location)).collect();
        let fixed: Vec<_> = locations
            .iter()
            .map(|location| Path::new("/").join(fixed_part(&location.to_string_lossy())))
            .collect();
        let root =
            fixed[0].ancestors().find(|root| fixed.iter().all(|folder| folder.starts_with(root)));
        let root = root.unwrap_or(Path::new("/"));
        Ok(json!({
            "path": root,
            "search_root": false,
            "search_paths": Vec::from_iter(locations.iter().flat_map(|location| location.strip_prefix(root))),
            "label_folders": self.add_label_locations.unwrap_or(true),
            "default_label": server_label.or(self.default_label.as_ref()).map_or("master", String::as_str),
            "version": self.version,
        }))
    }
}

fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        if part == path::Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
        plain
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Proxies {
    http: Option<Proxy>,
    https: Option<Proxy>,
}

#[derive(Deserialize)]
struct Proxy {
    host: String,
    port: u16,
    username: Option<String>,
    password: Option<String>,
}

impl Proxy {
    fn url(self) -> Result<String> {
        let url = Url::parse(&format!("http://{}", self.host)).context("the proxy's host")?;
        let encode = |text: &str| {
            percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC)
                .to_string()
        };
        let password = encode(&self.password.unwrap_or_default());
        let login =
            self.username.map(|name| format!("{}:{password}@", encode(&name))).unwrap_or_default();
        Ok(format!("http://{login}{}:{}", url.host_str().unwrap_or_default(), self.port))
    }
}

fn map_encryption(spring: &mut SpringFile<'_>) -> Result<()> {
    spring.copy::<String>("encrypt.key", "encrypt.key")?;
    spring.copy::<String>("encrypt.salt", "encrypt.salt")?;
    // Without a key store Spring pays no heed to `encrypt.rsa`, even for an RSA key.
    let Some(location) = spring.get::<String>("encrypt.key-store.location")? else { return Ok(()) };
    spring.set("encrypt.key_store.path", spring.path(&location).to_string_lossy());
    for name in ["password", "alias", "secret"] {
        spring.copy::<String>(
            &format!("encrypt.key-store.{name}"),
            &format!("encrypt.key_store.{name}"),
        )?;
    }
    // The file itself says this.
    spring.get::<String>("encrypt.key-store.type")?;
    spring.copy::<String>("encrypt.rsa.salt", "encrypt.rsa.salt")?;
    spring.copy::<bool>("encrypt.rsa.strong", "encrypt.rsa.strong")?;
    if let Some(algorithm) = spring.get::<String>("encrypt.rsa.algorithm")? {
        spring.set("encrypt.rsa.algorithm", algorithm.to_lowercase());
    }
    Ok(())
}

fn map_webhook_secret(spring: &mut SpringFile<'_>) -> Result<()> {
    let mut secrets = IndexSet::new();
    for host in ["bitbucket", "gitea", "gitee", "github", "gitlab", "gogs"] {
        secrets.extend(spring.get::<String>(&format!("{SERVER}.monitor.{host}.webhook-secret"))?);
    }
    ensure!(
        secrets.len() <= 1,
        "Muster has one webhook secret for all git hosts, but {SERVER}.monitor has several"
    );
    spring.set("webhook_secret", secrets.pop());
    Ok(())
}
