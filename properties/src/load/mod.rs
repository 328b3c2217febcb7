//! Which files and documents apply, and in what order.

mod disk;
mod location;
mod profiles;
mod tree;

use std::fmt;
use std::sync::Arc;

pub use self::disk::Disk;
pub use self::profiles::is_profile_name;
use self::tree::Tree;
use crate::{Fault, File, Format, LoadError, Properties};

/// Where [`load`] gets files from: a git tree, a folder or a test's map. An implementation may cache them.
pub trait Files {
    /// The file at `path`, or `None` if there is none.
    ///
    /// The path has `/` between its steps and no needless `.` or `..`. In [`Role::Server`] it is relative and never
    /// leads above the root.
    fn read(&mut self, path: &str, format: Format) -> Result<Option<Arc<File>>, Fault>;
}

/// Whose rules to follow. The two differ in Spring, and so they do here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A config server. Only the request chooses profiles, and included ones outrank them.
    /// Imports that are missing or lie outside the root are passed over.
    Server,
    /// An application reading its own files. `spring.profiles.active` counts unless the request has profiles, and
    /// outranks included ones. A file that is named must exist, unless its import is `optional:`.
    Application,
}

/// What to load.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// Whose rules to follow.
    pub role: Role,
    /// The names of the files to look for in each folder, lowest precedence first. `application` is the
    /// default, and a server always puts it first.
    pub names: &'a [String],
    /// Lowest precedence first.
    pub profiles: &'a [String],
    /// Lowest precedence first. A folder is empty or ends in `/`; anything else is a file.
    pub locations: &'a [String],
    /// What `spring.config.activate.on-cloud-platform` is compared with, such as `kubernetes`.
    pub platform: Option<&'a str>,
    /// Values that outrank the files, for placeholders in imports and profiles, and for `spring.profiles.*`.
    pub variables: &'a dyn Fn(&str) -> Option<String>,
}

impl<'a> Request<'a> {
    /// A config server's request, on no platform and with no variables.
    pub fn server(names: &'a [String], profiles: &'a [String], locations: &'a [String]) -> Self {
        Self {
            role: Role::Server,
            names,
            profiles,
            locations,
            platform: None,
            variables: &|_| None,
        }
    }

    /// An application's request for the files at `locations`. Its platform is told from its variables.
    pub fn application(
        profiles: &'a [String],
        locations: &'a [String],
        variables: &'a dyn Fn(&str) -> Option<String>,
    ) -> Self {
        let platform = variables("KUBERNETES_SERVICE_HOST").map(|_| "kubernetes");
        Self { role: Role::Application, names: &[], profiles, locations, platform, variables }
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("role", &self.role)
            .field("names", &self.names)
            .field("profiles", &self.profiles)
            .field("locations", &self.locations)
            .finish_non_exhaustive()
    }
}

/// What [`load`] found.
#[derive(Clone, Debug)]
pub struct Loaded {
    /// The documents that apply, highest precedence first.
    pub sources: Vec<Source>,
    /// The profiles with includes and groups expanded, lowest precedence first.
    pub profiles: Vec<String>,
    /// Imports that are not files, such as `optional:configserver:http://config`, for the caller to follow or refuse.
    pub foreign_imports: Vec<String>,
}

/// One document that applies.
#[derive(Clone, Debug)]
pub struct Source {
    /// Its file.
    pub path: String,
    /// Its number, from 0, if the file has several documents.
    pub document: Option<usize>,
    /// Its content, without the legacy selector `spring.profiles`.
    pub properties: Arc<Properties>,
}

/// Loads the documents that apply to a request, in Spring Boot's order.
///
/// Any profile's file outranks any plain file. After that the later profile wins, then the later location, the later
/// name, the extension (`properties`, `xml`, `yml`, `yaml`), and the later document. An import ranks just above the
/// document that asks for it. No file is loaded twice, and a circle of imports is an error.
pub fn load(files: &mut impl Files, request: &Request<'_>) -> Result<Loaded, LoadError> {
    let mut plain = Tree::before_profiles(files, request)?;
    // Before Spring Boot 2.4 a profile's document could include more profiles, which may bring more documents.
    let mut late_includes = Vec::new();
    loop {
        let profiles = profiles::choose(&plain, &late_includes)?;
        let tree = plain.with_profiles(files, profiles)?;
        let more = profiles::late_includes(&tree)?;
        if more.is_empty() {
            return Ok(tree.finish());
        }
        late_includes.extend(more);
    }
}
