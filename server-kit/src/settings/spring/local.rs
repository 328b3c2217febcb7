//! Reads the files and variables that a Spring server would have read, in Spring's order of precedence.

use std::{
    env,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use muster_net::local_ip;
use muster_properties::{Charset, Disk, Environment, Fault, File, Files, Format, Layer, Request};

pub(super) struct LocalFiles {
    pub(super) folder: PathBuf,
    /// The files that were read and are the server's alone.
    pub(super) paths: Vec<PathBuf>,
    pub(super) profiles: Vec<String>,
    pub(super) foreign_imports: Vec<String>,
    pub(super) variables: Layer,
    /// `SPRING_APPLICATION_JSON`, which outranks the variables.
    inline: Vec<Layer>,
    pub(super) documents: Vec<Layer>,
    runtime: Layer,
    /// For a check, values for the placeholders that have none.
    pub(super) made_up: Layer,
}

impl LocalFiles {
    pub(super) async fn read(file: &Path, profiles: &[String]) -> anyhow::Result<Self> {
        let runtime = runtime_properties().await;
        let (file, profiles) = (std::path::absolute(file)?, profiles.to_vec());
        // Reading waits for a file that is still being written.
        tokio::task::spawn_blocking(move || Self::load(file, &profiles, runtime)).await?
    }

    fn load(file: PathBuf, profiles: &[String], runtime: Layer) -> anyhow::Result<Self> {
        let folder = file.parent().unwrap_or(&file).to_owned();
        ensure!(file.is_file(), "--spring-config: there is no file {}", file.display());
        let (locations, named_profile) =
            locations(&file).context("--spring-config: the path is not Unicode")?;
        let profiles = if profiles.is_empty() { named_profile.as_slice() } else { profiles };

        let (variables, inline) = (Layer::process_variables(), inline_json()?);
        let lookup = |key: &str| {
            inline
                .iter()
                .chain([&variables, &runtime])
                .find_map(|layer| layer.text(key))
                .map(str::to_owned)
        };
        let mut found = RecordingDisk::default();
        let names = ["bootstrap", "application"].map(str::to_owned);
        let request =
            Request { names: &names, ..Request::application(profiles, &locations, &lookup) };
        let loaded = muster_properties::load(&mut found, &request)?;
        // Spring reads `config/` for itself, but it is also where a config server keeps what it serves.
        found.0.retain(|path| !path.starts_with(folder.join("config")));
        Ok(Self {
            folder,
            paths: found.0,
            profiles: loaded.profiles,
            foreign_imports: loaded.foreign_imports,
            variables,
            inline,
            documents: loaded.sources.into_iter().map(Layer::from).collect(),
            runtime,
            made_up: Layer::variables([]),
        })
    }

    /// Everything in Spring's order, with what a config server gave between the variables and the files.
    pub(super) fn environment(&self, imported: Vec<Layer>) -> Environment {
        Environment::new(self.layers(imported))
    }

    pub(super) fn layers(&self, imported: Vec<Layer>) -> impl Iterator<Item = Layer> {
        let upper = self.inline.iter().chain([&self.variables]).cloned();
        upper
            .chain(imported)
            .chain(self.documents.iter().chain([&self.runtime, &self.made_up]).cloned())
    }
}

/// Where to look, and the profile in the file's name. A file with one of Spring's names stands for its whole folder.
fn locations(file: &Path) -> Option<(Vec<String>, Option<String>)> {
    let path = file.to_str()?.replace(std::path::MAIN_SEPARATOR, "/");
    let stem = file.file_stem()?.to_str()?;
    let (name, profile) =
        stem.split_once('-').map_or((stem, None), |(name, profile)| (name, Some(profile)));
    let usual = matches!(name, "application" | "bootstrap")
        && matches!(path.rsplit('.').next()?, "yml" | "yaml" | "properties" | "xml");
    if !usual {
        return Some((vec![path], None));
    }
    let (folder, _) = path.rsplit_once('/')?;
    Some((vec![format!("{folder}/"), format!("{folder}/config/")], profile.map(str::to_owned)))
}

fn inline_json() -> anyhow::Result<Vec<Layer>> {
    const VARIABLE: &str = "SPRING_APPLICATION_JSON";
    let json = env::var(VARIABLE).unwrap_or_default();
    let parsed = File::parse(json.as_bytes(), Format::Yaml, Charset::Utf8).context(VARIABLE)?;
    Ok(parsed.documents().map(|document| Layer::new(VARIABLE, document.clone())).collect())
}

/// What the JVM and Spring Cloud define, and files often refer to.
async fn runtime_properties() -> Layer {
    let path = |path: PathBuf| path.display().to_string();
    let properties = [
        ("user.home", env::home_dir().map(path)),
        ("user.dir", env::current_dir().ok().map(path)),
        ("java.io.tmpdir", Some(path(env::temp_dir()))),
        ("spring.cloud.client.hostname", gethostname::gethostname().into_string().ok()),
        ("spring.cloud.client.ip-address", Some(local_ip(None).await.to_string())),
    ];
    Layer::variables(
        properties.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))),
    )
}

/// Reads from the disk, and notes the files that exist.
#[derive(Default)]
struct RecordingDisk(Vec<PathBuf>);

impl Files for RecordingDisk {
    fn read(&mut self, path: &str, format: Format) -> Result<Option<Arc<File>>, Fault> {
        Ok(Disk.read(path, format)?.inspect(|_| self.0.push(path.into())))
    }
}
