//! Loads an application's files at one label, from the last good commit if need be.

use std::{collections::HashMap, sync::Arc};

use git2::Oid;
use muster_properties::{
    self as properties, Charset, File, Format, LoadError, ParseError, Problem, Request,
};

use crate::{
    cache::{self, Cache, Weigh},
    environment::{Source, weigh},
    error::{Fault, ReadError},
    selector::{SHARED, Selector},
    store::{Checkout, Layout},
    tree::{ContentId, Footprint, Stamps, Tree, TreeError},
};

/// How far back a commit that loads, or one that brought a fault, is looked for.
pub(crate) const MAX_ANCESTORS: usize = 10_000;

/// An application's files at one label of one store.
#[derive(Debug)]
pub(crate) struct Layer {
    pub(crate) origin: Origin,
    /// Highest precedence first.
    pub(crate) sources: Vec<Source>,
    /// `None` for files on disk.
    pub(crate) footprint: Option<Footprint>,
}

/// Where a layer was read.
#[derive(Debug)]
pub(crate) struct Origin {
    pub(crate) layout: Arc<Layout>,
    pub(crate) label: String,
    /// `None` for files on disk.
    pub(crate) commit: Option<Oid>,
    pub(crate) version: Option<String>,
    /// Why `commit` is not the label's newest.
    pub(crate) fault: Option<Arc<Fault>>,
}

/// Parses each distinct file once, whichever commits and applications share it.
#[derive(Debug)]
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
        256 + self
            .0
            .iter()
            .flat_map(|file| file.documents())
            .map(|document| weigh(document))
            .sum::<usize>()
    }
}

impl Loader {
    pub(crate) fn new(charset: Charset) -> Self {
        let on_kubernetes = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        Self {
            charset,
            platform: on_kubernetes.then_some("kubernetes"),
            parsed: cache::holding(32 << 20),
        }
    }

    /// Loads a label's newest files or, if they are at fault and the label is a branch, the last good ones.
    ///
    /// A fault names the oldest commit that has had it since the files last loaded.
    pub(crate) fn newest_good(
        &self,
        layout: &Arc<Layout>,
        checkout: &Checkout<'_>,
        selector: &Selector,
        stamps: &mut Stamps,
    ) -> Result<Layer, ReadError> {
        let mut fault = match self.at(layout, checkout, checkout.newest(), selector, stamps) {
            Err(ReadError::Broken(fault)) => Arc::unwrap_or_clone(fault),
            other => return other,
        };
        for commit in checkout.ancestry().take(MAX_ANCESTORS) {
            let commit = commit?;
            // Before the file was added, its application ran on the shared files alone, if at all.
            if matches!(checkout.tree(Some(commit), stamps)?.find(&fault.file), Ok(None)) {
                break;
            }
            match self.at(layout, checkout, Some(commit), selector, stamps) {
                Ok(mut layer) if checkout.is_branch => {
                    layer.origin.fault = Some(Arc::new(fault));
                    return Ok(layer);
                }
                Ok(_) => break,
                Err(ReadError::Broken(older)) => {
                    if (&older.file, &older.message) == (&fault.file, &fault.message) {
                        fault.commit.clone_from(&older.commit);
                    }
                }
                Err(error) => return Err(error),
            }
        }
        Err(fault.into())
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

    /// Loads exactly the files of `commit` or, for `None`, those on disk.
    pub(crate) fn at(
        &self,
        layout: &Arc<Layout>,
        checkout: &Checkout<'_>,
        commit: Option<Oid>,
        selector: &Selector,
        stamps: &mut Stamps,
    ) -> Result<Layer, ReadError> {
        let id = commit.map(|commit| commit.to_string());
        let mut tree = checkout.tree(commit, stamps)?;
        let names: Vec<_> = selector.applications().map(str::to_owned).collect();
        let stems = selector.applications().chain([SHARED]);
        let prefixes: Vec<_> = stems.flat_map(|it| [format!("{it}."), format!("{it}-")]).collect();
        let folders = layout.search_paths.expand(&mut *tree, selector, &checkout.label)?;
        let folders = folders.that_may_hold(&prefixes);
        let profiles: Vec<_> = selector.profiles().map(str::to_owned).collect();
        let request =
            Request { platform: self.platform, ..Request::server(&names, &profiles, &folders) };
        let mut files =
            TreeFiles { loader: self, tree: &mut *tree, real_paths: HashMap::new(), failure: None };
        let loaded = properties::load(&mut files, &request);
        if let Some(failure) = files.failure {
            return Err(failure);
        }
        let sources =
            loaded.map_err(|error| fault(error, id.clone()))?.sources.into_iter().map(|source| {
                let real_path = files.real_paths.get(&source.path).cloned();
                Source::of_file(layout, source, real_path)
            });
        let sources = sources.collect();
        let version = id.or_else(|| checkout.version.clone());
        Ok(Layer {
            origin: Origin {
                layout: Arc::clone(layout),
                label: checkout.label.clone(),
                commit,
                version,
                fault: None,
            },
            sources,
            footprint: tree.footprint(),
        })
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
            if let TreeError::Storage(failure) = &error {
                self.failure = Some(failure.clone());
            }
            properties::Fault::read(error)
        })?;
        Ok(parsed.map(|parsed| parsed.0.clone()).transpose()?)
    }
}
