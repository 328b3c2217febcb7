//! Spring's property model: what a set of YAML and `.properties` files means.
//!
//! 1. [`File::parse`] turns one file into documents of flat [`Properties`].
//! 2. [`load`] picks the files and documents that apply to some names and profiles, and ranks them.
//! 3. [`merge`] and [`Placeholders`] give the views that a config server serves; an [`Environment`] binds to serde
//!    types as an application does.
//!
//! Everything is synchronous, and only [`Disk`] and [`saved`] do I/O. Input is untrusted: each step has a limit on its
//! work, and errors name the file, line or key but never quote a value.
//!
//! ```
//! use std::time::Duration;
//! use muster_properties::{Charset, Environment, File, Format, Layer};
//!
//! #[derive(serde::Deserialize)]
//! struct Pool {
//!     max_size: u32,
//!     idle: Duration,
//! }
//!
//! let file = File::parse(b"pool: {maxSize: 8, idle: '${IDLE:90s}'}", Format::Yaml, Charset::Utf8)?;
//! let layers = file.documents().rev().map(|document| Layer::new("pool.yml", document.clone()));
//! let pool: Pool = Environment::new(layers).bind("pool")?;
//! assert_eq!((pool.max_size, pool.idle), (8, Duration::from_secs(90)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bind;
mod document;
mod error;
mod expression;
mod load;
mod merge;
mod name;
mod parse;
mod placeholder;
pub mod saved;
mod secrets;
mod value;

pub use bind::{BindError, DataSize, Environment, Layer, Reader, Reading, Setting};
pub use error::{Fault, LoadError, ParseError, Problem};
pub use load::{Disk, Files, Loaded, Request, Role, Source, is_profile_name, load};
pub use merge::merge;
pub use name::{canonical as canonical_key, list_of};
pub use parse::{Charset, File, Format, MAX_FILE_BYTES};
pub use placeholder::{PlaceholderError, Placeholders, Unknown};
pub use secrets::{MASK, is_secret, mask_event};
pub use value::{Position, Properties, Property, Typed, Value};
