//! Loads an application's files from one tree, by Spring's rules. Each distinct file is parsed only once.

use std::{collections::HashMap, sync::Arc};

use muster_properties::{
    self as properties, Charset, File, Format, LoadError, ParseError, Problem, Request,
};

use crate::{
    cache::{self, Cache, Weigh},
    environment::{PropertySource, weigh},
    error::{Fault, ReadError},
    selector::{SHARED, Selector},
    tree::{ContentId, Layout, Tree, TreeError},
};

pub(crate) struct Loader {
    charset: Charset,
    /// What `spring.config.activate.on-cloud-platform` is compared with.
    platform: Option<&'static str>,
    parsed: Cache<(ContentId, Format), Parsed>,
}

#[derive(Debug)]
struct Parsed(Result<Arc<File>, ParseError>);

impl Weigh for Parsed {
    fn weight(&self) -> usize {
        let documents = self.0.iter().flat_map(|file| file.documents());
        256 + documents.map(|document| weigh(document)).sum::<usize>()
    }
}

impl Loader {
    pub(crate) fn new(charset: Charset) -> Self {
        let on_kubernetes = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        Self {
            charset,
            platform: on_kubernetes.then_some("kubernetes"),
            parsed: cache::by_weight(32 << 20),
        }
    }

    /// Parses one file, whichever requests would reach it.
    pub(crate) fn file(
        &self,
        tree: &mut dyn Tree,
        path: &str,
        format: Format,
    ) -> Result<Option<Arc<File>>, Fault> {
        let mut files = TreeFiles { loader: self, tree, real_paths: HashMap::new(), failure: None };
        properties::Files::read(&mut files, path, format)
            .map_err(|cause| fault(LoadError { path: path.to_owned(), fault: cause }, None))
    }

    /// Loads the documents that apply, highest precedence first. `commit` is the one that `tree` belongs to.
    pub(crate) fn load(
        &self,
        tree: &mut dyn Tree,
        layout: &Arc<Layout>,
        selector: &Selector,
        label: &str,
        commit: Option<&str>,
    ) -> Result<Vec<PropertySource>, ReadError> {
        let names: Vec<_> = selector.applications().map(str::to_owned).collect();
        let stems = selector.applications().chain([SHARED]);
        let prefixes: Vec<_> = stems.flat_map(|it| [format!("{it}."), format!("{it}-")]).collect();
        let folders = layout.search_paths.expand(tree, selector, label)?;
        let folders = folders.that_may_hold(&prefixes);
        let profiles: Vec<_> = selector.profiles().map(str::to_owned).collect();
        let request =
            Request { platform: self.platform, ..Request::server(&names, &profiles, &folders) };
        let mut files = TreeFiles { loader: self, tree, real_paths: HashMap::new(), failure: None };
        let loaded = properties::load(&mut files, &request);
        if let Some(failure) = files.failure {
            return Err(failure);
        }
        let loaded = loaded.map_err(|error| fault(error, commit.map(str::to_owned)))?;
        let sources = loaded.sources.into_iter().map(|source| {
            let real_path = files.real_paths.get(&source.path).cloned();
            PropertySource::of_file(layout, source, real_path)
        });
        Ok(sources.collect())
    }
}

fn fault(error: LoadError, commit: Option<String>) -> Fault {
    let message = match &error.fault {
        properties::Fault::Parse(ParseError {
            problem: problem @ Problem::Undecodable, ..
        }) if Format::of_path(&error.path) == Some(Format::Properties) => {
            format!("{problem}, or set `properties_charset: latin-1`")
        }
        properties::Fault::Parse(error) => error.problem.to_string(),
        properties::Fault::Read(cause) => cause.to_string(),
    };
    Fault { commit, line: error.line(), file: error.path, message }
}

struct TreeFiles<'a> {
    loader: &'a Loader,
    tree: &'a mut dyn Tree,
    /// For the files that are links.
    real_paths: HashMap<String, String>,
    /// The storage failed, which is no fault of the files and must not bring an older commit.
    failure: Option<ReadError>,
}

impl TreeFiles<'_> {
    fn parse(&mut self, path: &str, format: Format) -> Result<Option<Arc<Parsed>>, TreeError> {
        let Some(entry) = self.tree.find(path)? else { return Ok(None) };
        if entry.real_path != path {
            self.real_paths.insert(path.to_owned(), entry.real_path.clone());
        }
        let parsed = self.loader.parsed.get_or_insert_with(&(entry.id, format), || {
            let bytes = self.tree.read(entry)?;
            Ok(Arc::new(Parsed(File::parse(&bytes, format, self.loader.charset).map(Arc::new))))
        });
        parsed.map(Some)
    }
}

impl properties::Files for TreeFiles<'_> {
    fn read(&mut self, path: &str, format: Format) -> Result<Option<Arc<File>>, properties::Fault> {
        let parsed = self.parse(path, format).map_err(|error| {
            let TreeError::Storage(failure) = error else { return properties::Fault::read(error) };
            properties::Fault::read(std::io::Error::other(
                self.failure.insert(failure).with_causes(),
            ))
        })?;
        Ok(parsed.map(|parsed| parsed.0.clone()).transpose()?)
    }
}
